"use strict";
// Sorts and filters the rows that are already in the page. It never builds markup from their text.
const PAGE_ROWS = 200; // laying out thousands of rows at each keystroke would stall the page
const COMPARE = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
};
const collator = new Intl.Collator("en", { numeric: true });
const toNumber = (text) => (text === "" ? NaN : Number(text.replaceAll(",", "")));

function enhance(grid) {
  const heads = [...grid.querySelectorAll("th")];
  const names = heads.map((head) => head.textContent.toLowerCase());
  const isNumber = heads.map((head) => head.classList.contains("number"));
  const body = grid.querySelector("tbody");
  const [search, more, count] = ["[type=search]", ".more", "output"].map((part) => grid.querySelector(part));
  const rows = [...body.rows].map((element) => ({
    element,
    cells: [...element.cells].map((cell) => cell.textContent.toLowerCase()),
  }));
  let limit = PAGE_ROWS;

  function condition(word) {
    const [, name, sign, value] = word.match(/^(\w+)(<=|>=|<|>|=)(.+)$/) ?? [];
    const column = names.indexOf(name);
    if (column < 0) return (row) => row.cells.some((cell) => cell.includes(word));
    const read = isNumber[column] ? toNumber : String;
    return (row) => COMPARE[sign](read(row.cells[column]), read(value));
  }

  function show() {
    const conditions = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(condition);
    const matching = rows.filter((row) => conditions.every((holds) => holds(row)));
    body.replaceChildren(...matching.slice(0, limit).map((row) => row.element));
    more.hidden = matching.length <= limit;
    count.textContent = `${matching.length} of ${rows.length} rows` + (more.hidden ? "" : `, ${limit} shown`);
  }

  function sort(column) {
    const sign = heads[column].ariaSort === "ascending" ? -1 : 1;
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[column].ariaSort = sign > 0 ? "ascending" : "descending";
    const order = isNumber[column] ? (a, b) => toNumber(a) - toNumber(b) : collator.compare;
    rows.sort((first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      return a && b ? sign * order(a, b) : !a - !b; // what was not measured goes last either way
    });
    show();
  }

  const rules = heads.flatMap((head, column) => {
    const cells = `tr > :nth-child(${column + 1})`, id = `#${CSS.escape(grid.id)}`;
    return [
      isNumber[column] ? `${id} ${cells} { text-align: right }` : "",
      head.classList.contains("detail") ? `${id}:not(.whole) ${cells} { display: none }` : "",
    ];
  });
  document.head.appendChild(document.createElement("style")).textContent = rules.join("\n");
  heads.forEach((head, column) => head.addEventListener("click", () => sort(column)));
  search.addEventListener("input", show);
  more.addEventListener("click", () => { limit *= 3; show(); });
  grid.querySelector("[type=checkbox]")?.addEventListener("change", (event) => {
    grid.classList.toggle("whole", event.target.checked);
  });
  grid.querySelector(".tools").hidden = false;
  show();
}

document.querySelectorAll(".grid").forEach(enhance);
