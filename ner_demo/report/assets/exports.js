// Scrollable tables that indicate when they are clipped, and that can be copied or downloaded.

// A cell's `data-plain` attribute holds its exported columns, if they differ from its text.
const encodeExportColumns = (...values) => JSON.stringify(values.map((value) => String(value ?? "")));
const getExportColumns = (cell) => (cell.dataset.plain ? JSON.parse(cell.dataset.plain) : [cell.textContent]);
const getExportRow = (row) => [...row.cells].flatMap(getExportColumns).map((text) => text.replace(/\s+/g, " "));

// The escaping rules are defined in ner_demo/rendering, and arrive in `DATA`.
const ESCAPE_RULES = DATA.escapeRules;
const FORMULA_PATTERN = new RegExp(ESCAPE_RULES.formulaPattern);
const MARKDOWN_PATTERN = new RegExp(ESCAPE_RULES.markdownPattern, "g");
const LATEX_LIGATURE_PATTERN = new RegExp(ESCAPE_RULES.latexLigaturePattern, "g");

// A spreadsheet would run a name such as =cmd as a formula.
const escapeFormula = (text) => (FORMULA_PATTERN.test(text) ? `'${text}` : text);
const escapeMarkdown = (text) => text.replace(MARKDOWN_PATTERN, "\\$&");

function escapeLatex(text) {
  const escaped = Array.from(text, (character) => ESCAPE_RULES.latexEscapes[character] ?? character).join("");
  return escaped.replace(LATEX_LIGATURE_PATTERN, ESCAPE_RULES.latexLigatureReplacement);
}

const formatTsv = (rows) => rows.map((row) => row.map(escapeFormula).join("\t")).join("\n");

function formatCsv(rows) {
  const quoteField = (text) => `"${escapeFormula(text).replaceAll('"', '""')}"`;
  const lines = rows.map((row) => row.map(quoteField).join(","));
  return `\ufeff${lines.join("\r\n")}\r\n`;
}

function formatMarkdown(rows) {
  const [header, ...body] = rows.map((row) => row.map(escapeMarkdown));
  const alignments = header.map((_, column) => (column === 0 ? "---" : "--:"));
  return [header, alignments, ...body].map((row) => `| ${row.join(" | ")} |\n`).join("");
}

function formatLatex(rows, title) {
  const [headerLine, ...bodyLines] = rows.map((row) => `${row.map(escapeLatex).join(" & ")} \\\\`);
  const lines = [
    "\\begin{table}",
    "\\centering",
    `\\begin{tabular}{l${"r".repeat(rows[0].length - 1)}}`,
    "\\toprule",
    headerLine,
    "\\midrule",
    ...bodyLines,
    "\\bottomrule",
    "\\end{tabular}",
    `\\caption{${escapeLatex(title)}}`,
    "\\end{table}",
  ];
  return `${lines.join("\n")}\n`;
}

const EXPORT_FORMATS = [
  { name: "CSV", suffix: "csv", formatRows: formatCsv },
  { name: "Markdown", suffix: "md", formatRows: formatMarkdown },
  { name: "LaTeX", suffix: "tex", formatRows: formatLatex },
];

function downloadTable(table, title, { suffix, formatRows }) {
  const content = formatRows([...table.rows].map(getExportRow), title);
  const url = URL.createObjectURL(new Blob([content]));
  const fileStem = title.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80);
  createElement("a", { href: url, download: `${fileStem}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

function updateClippedClass(scrollBox) {
  const isClipped = scrollBox.scrollLeft + scrollBox.clientWidth < scrollBox.scrollWidth - 1;
  scrollBox.parentNode.classList.toggle("clipped", isClipped);
}

const clippingObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) updateClippedClass(target);
    else clippingObserver.unobserve(target);
  }
});

// Return `table` in a scroll box, followed by its download buttons.
function wrapTable(table, title) {
  table.setAttribute("aria-label", title);
  const scrollBox = createElement("div", { class: "scroll", onscroll: () => updateClippedClass(scrollBox) }, table);
  clippingObserver.observe(scrollBox);
  const downloadButtons = EXPORT_FORMATS.map((format) =>
    createButton({ onclick: () => downloadTable(table, title, format) }, format.name),
  );
  const scrollHint = createElement("span", { class: "more" }, "Scroll for more →");
  const toolbar = createElement("p", { class: "tools" }, "Download:", downloadButtons, scrollHint);
  return createElement("div", { class: "framed" }, scrollBox, toolbar);
}

// Each of `rows` is an array of cell contents or of `td` and `th` elements. Its first item is the row header.
function createTable(title, header, rows) {
  const createCell = (content, column) => {
    if (content?.matches?.("td, th")) return content;
    return column === 0 ? createElement("th", { scope: "row" }, content) : createElement("td", {}, content);
  };
  const headerCells = header.map((text) => createElement("th", { scope: "col" }, text));
  const head = createElement("thead", {}, createElement("tr", {}, headerCells));
  const body = createElement("tbody", {}, rows.map((row) => createElement("tr", {}, row.map(createCell))));
  return wrapTable(createElement("table", {}, head, body), title);
}

// A selection over several cells is copied as whole tab-separated rows, which paste into a spreadsheet.
document.addEventListener("copy", (event) => {
  const selection = getSelection();
  const ancestor = selection.rangeCount && selection.getRangeAt(0).commonAncestorContainer;
  if (!ancestor?.matches?.("table, thead, tbody, tr, .scroll, .framed")) return;
  const rows = [...ancestor.closest(".framed").querySelectorAll("tr")];
  const selectedRows = rows.filter((row) => selection.containsNode(row, true));
  event.clipboardData.setData("text/plain", formatTsv(selectedRows.map(getExportRow)));
  event.preventDefault();
});
