// Hands each table to DataTables. Its rows are only numbers: a cell's text is set as text, never as markup.
const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

async function startTables({ sources, grids, terms }) {
  if (!sources.datatables) return;
  document.head.prepend(element("style", sources.datatables_style));
  const { jQuery } = await import(URL.createObjectURL(new Blob([sources.datatables], { type: "text/javascript" })));
  const DataTable = jQuery.fn.dataTable;
  const order = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  // What was not measured goes last either way.
  const blanksLast = (sign) => (a, b) => (a === "" || b === "" ? (a === "") - (b === "") : sign * order(a, b));
  DataTable.type("cell", { order: { asc: blanksLast(1), desc: blanksLast(-1) } });
  document.getElementById("table-help").hidden = false;
  for (const grid of document.querySelectorAll(".grid")) {
    for (const tool of grid.querySelectorAll(".tools [hidden]")) tool.hidden = false;
    whenNear(grid, () => enhanceTable(DataTable, grid, grids[grid.id], terms));
  }
}

function enhanceTable(DataTable, grid, columns, terms) {
  const [scroll, search, all, message] = [".scroll", "[type=search]", "[type=checkbox]", "output"].map((part) => grid.querySelector(part));
  const table = element("table"), heads = table.createTHead().insertRow();
  const title = (text) => text.replaceAll("`", "");
  heads.append(...columns.map((column) => element("th", column.name, { scope: "col", title: title(column.meaning) })));
  scroll.replaceWith(table);
  grid.querySelector(".static")?.remove();
  const api = new DataTable(table, {
    data: columns[0].texts.map((_, row) => ({ row })),
    columns: columns.map((column) => ({
      type: "cell",
      className: column.values ? "number" : ["cause", "where"].includes(column.name) ? "prose" : column.name === "note" ? "note" : "",
      visible: (column.isShown = !column.detail),
      orderSequence: ["asc", "desc", ""],
      data: "row",
      render: (row, use) => (use === "sort" ? (column.values ? (column.values[row] ?? "") : plainTexts(column)[row]) : ""),
      createdCell(cell, row) {
        const text = (cell.textContent = column.texts[row]);
        const words = ["status", "flags"].includes(column.name) ? text.split(" ").filter((word) => Object.hasOwn(terms, word)) : [];
        if (words.length) cell.title = title(words.map((word) => `${word}: ${terms[word]}`).join("\n"));
        else if (column.values && text) cell.title = column.values[row];
      },
    })),
    order: [],
    autoWidth: false,
    pageLength: PAGE_ROWS,
    lengthMenu: [PAGE_ROWS, 200, 1000],
    language: { entries: { _: "rows", 1: "row" }, zeroRecords: "No row matches." },
    layout: {
      topStart: null, topEnd: null, bottomStart: "info",
      bottomEnd: columns[0].texts.length > PAGE_ROWS ? ["pageLength", { paging: { firstLast: false, buttons: 5 } }] : null,
    },
  });
  table.replaceWith(scroll);
  scroll.replaceChildren(table);

  function update() {
    const { test, named, problems } = parseFilter(search.value, columns);
    columns.forEach((column, at) => {
      const isShown = !column.detail || all.checked || named.has(column);
      if (isShown !== column.isShown) api.column(at).visible((column.isShown = isShown), false);
    });
    api.search.fixed("typed", (_, { row }) => test(row)).draw();
    message.textContent = api.page.info().recordsDisplay ? "" : problems.join(" ");
  }
  search.addEventListener("input", update);
  all?.addEventListener("change", update);
  // Or the browser would scroll a focused heading to behind the names.
  scroll.addEventListener("focusin", ({ target }) => {
    const [head, names] = [target.closest("th"), heads.cells[0]];
    if (head && head !== names) scroll.scrollLeft -= Math.max(0, names.getBoundingClientRect().right - head.getBoundingClientRect().left);
  });
  update();
}
