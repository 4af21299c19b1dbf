// Turns what is typed into a table's filter into a test of a row's number.
const COMPARE = {
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b,
  "=": (a, b) => a === b, "==": (a, b) => a === b, "!=": (a, b) => a !== b,
};
const TERM = /([^\s<>=!"]+)\s*(<=|>=|!=|==|<|>|=)\s*("[^"]*"?|\S*)|"[^"]*"?|\S+/g;
const plain = (text) => text.toLowerCase().replaceAll("\u00a0", " ").replace(/(?<=\d),(?=\d{3}(?!\d))/g, "");
const unquoted = (text) => text.replace(/^"|"$/g, "");
const plainTexts = (column) => (column.plain ??= column.texts.map(plain));

// A number must be the whole of a figure, or 64 would find 1.640 too.
function wordTest(word, columns) {
  const holds = (text, isFigure) => (isFigure ? text === word || (word.includes(".") && text.startsWith(word)) : text.includes(word));
  return (row) => columns.some((column) => column.isShown && holds(plainTexts(column)[row], column.values));
}

function comparison(column, sign, wanted) {
  if (!column.values) return (row) => COMPARE[sign](plainTexts(column)[row], wanted);
  const number = Number(wanted);
  // Equal also means "as it is shown". All else goes by the unrounded value.
  const read = (row) => (sign.match(/^[=!]/) && Number(plainTexts(column)[row]) === number ? number : column.values[row]);
  return (row) => (column.values[row] === null ? sign === "!=" : COMPARE[sign](read(row), number));
}

// Gives the test, the columns that were asked for by name, and what was not understood.
function parseFilter(typed, columns) {
  const tests = [], named = new Set(), problems = [];
  for (const [whole, name, sign, value] of plain(typed).matchAll(TERM)) {
    if (["and", "&", "&&", ","].includes(whole)) continue; // all parts must hold anyway
    if (["or", "|", "||"].includes(whole)) problems.push("A row must match every part: there is no “or”.");
    const column = columns.find((each) => each.name.toLowerCase() === name);
    const wanted = unquoted((value ?? "").replace(/,$/, ""));
    if (!column) {
      const words = whole.startsWith('"') ? [unquoted(whole)] : whole.split(/\s+/);
      tests.push(...words.map((word) => wordTest(word, columns)));
      if (name) problems.push(`There is no column ${name}.`);
      continue;
    }
    named.add(column);
    if (value === "") continue; // still being typed
    if (column.values && Number.isNaN(Number(wanted))) problems.push(`${name} holds numbers, and ${wanted} is none.`);
    tests.push(comparison(column, sign, wanted));
  }
  return { test: (row) => tests.every((holds) => holds(row)), named, problems };
}
