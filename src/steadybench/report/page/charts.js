// Hands each picture to Bokeh, with a box over each mark. So a chart is the very figure that a paper would get.
const MAX_TOOLTIPS = 8;
const TAP_REACH = 50; // pixels of the picture, as a finger is wider than a mark

function startCharts({ sources, plots }) {
  if (!sources.bokeh) return;
  document.head.append(element("script", sources.bokeh), element("script", sources.bokeh_api));
  document.getElementById("chart-help").hidden = false;
  for (const figure of document.querySelectorAll("figure")) {
    const panels = plots[figure.dataset.plot];
    if (!panels.length) continue;
    figure.querySelector("select").hidden = false;
    whenNear(figure, () => enhanceChart(figure, panels));
  }
}

function tooltip({ name, values }) {
  const box = element("div");
  box.style = "max-width: min(340px, 70vw); margin: 3px 0; font: 13px/1.35 system-ui, sans-serif; overflow-wrap: anywhere";
  box.append(element("strong", name), ...values.map((value) => element("div", value)));
  return box;
}

async function enhanceChart(figure, panels) {
  const [image, list, reading, sideways] = ["img", "select", "output", ".sideways"].map((part) => figure.querySelector(part));
  const [width, height] = ["width", "height"].map((name) => Number(image.getAttribute(name)));
  const marks = panels.flatMap((panel) => panel.marks);
  const words = ({ name, values }) => [name, ...values].filter(Boolean).join(" · ");
  let count = 0;
  panels.forEach((panel, at) => {
    const group = list.appendChild(element("optgroup", "", { label: [`Panel ${at + 1}`, panel.title].filter(Boolean).join(": ") }));
    for (const mark of panel.marks) group.append(element("option", words(mark), { value: count++ }));
  });

  const sides = ["left", "bottom", "right", "top"];
  const source = new Bokeh.ColumnDataSource({ data: Object.fromEntries(sides.map((side, at) => [side, marks.map((mark) => mark.box[at])])) });
  const range = (end) => new Bokeh.Range1d({ start: 0, end, bounds: [0, end] });
  const zoom = new Bokeh.BoxZoomTool({ match_aspect: true, dimensions: "both" });
  const plot = Bokeh.Plotting.figure({
    x_range: range(width), y_range: range(height), x_axis_type: null, y_axis_type: null,
    sizing_mode: "stretch_both", min_border: 0, outline_line_color: null, background_fill_color: null, border_fill_color: null,
    toolbar_inner: true,
    tools: [zoom, "pan", "reset"],
  });
  // On a touch screen a drag must still scroll the page.
  Object.assign(plot.toolbar, { logo: null, autohide: true, active_drag: matchMedia("(pointer: coarse)").matches ? null : zoom });
  // Until a zoom, the page's own picture shows through, which a browser shrinks more sharply than a canvas does.
  const copy = plot.image_url({ url: [image.src], x: [0], y: [height], w: [width], h: [height] });
  copy.visible = false;
  plot.x_range.change.connect(() => (copy.visible = plot.x_range.end - plot.x_range.start < width - 1));
  const boxes = plot.quad({
    ...Object.fromEntries(sides.map((side) => [side, { field: side }])), source,
    fill_alpha: 0, line_alpha: 0, line_color: "black", line_width: 2, border_radius: 4,
    hover_line_alpha: 0.5, hover_fill_alpha: 0, selection_line_alpha: 1, selection_fill_alpha: 0,
    nonselection_line_alpha: 0, nonselection_fill_alpha: 0,
  });
  plot.toolbar.styles = { "background-color": "transparent" }; // or it would veil the labels at the edge
  plot.add_tools(new Bokeh.HoverTool({ renderers: [boxes], limit: MAX_TOOLTIPS, tooltips: (_, { index }) => tooltip(marks[index]) }));

  function choose() {
    const mark = marks[list.value];
    source.selected.indices = mark ? [Number(list.value)] : [];
    reading.textContent = mark ? words(mark) : "";
    return mark;
  }
  list.addEventListener("change", () => {
    const mark = choose();
    if (mark) sideways.scrollLeft = (mark.box[2] / width) * sideways.scrollWidth - sideways.clientWidth / 2;
  });
  plot.on_event("tap", ({ x, y }) => {
    // Of the boxes that hold the point, the one whose middle is nearest.
    const distances = marks.map(({ box: [left, bottom, right, top] }) =>
      Math.hypot(Math.max(left - x, 0, x - right), Math.max(bottom - y, 0, y - top)) + Math.hypot((left + right) / 2 - x, (bottom + top) / 2 - y) / 1000);
    const least = Math.min(...distances);
    list.value = least < TAP_REACH ? distances.indexOf(least) : "";
    choose();
  });

  await Bokeh.Plotting.show(plot, image.parentElement.appendChild(element("div", "", { className: "chart" })));
  figure.classList.add("live");
}
