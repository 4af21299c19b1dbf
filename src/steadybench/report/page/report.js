// Unpacks the libraries and the data. The page is whole without them, so a part that fails leaves its plain form.
function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Laying out every table and chart at once would stall a long page.
function whenNear(target, action) {
  const watcher = new IntersectionObserver((entries) => entries.some((each) => each.isIntersecting) && run(), { rootMargin: "600px" });
  let done = false;
  const run = () => {
    if (done) return;
    done = true;
    watcher.disconnect();
    action();
  };
  watcher.observe(target);
  target.addEventListener("focusin", run);
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}
addEventListener("hashchange", openTarget);
openTarget();

for (const figure of document.querySelectorAll("figure")) {
  const link = figure.querySelector("a");
  link.href = figure.querySelector("img").src;
  link.prepend("Download ");
}

const bytes = Uint8Array.from(atob(document.getElementById("packed").textContent), (each) => each.charCodeAt(0));
const packed = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
await Promise.all([startTables(packed), startCharts(packed)]);
document.body.dataset.ready = "true";
