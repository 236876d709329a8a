// Tables, which export all of their rows as Markdown and as CSV.

const ROWS_SHOWN = 40;

/**
 * A column has a `name` and a `text`, and perhaps an `href`, a `kind` (a class), `draw` for
 * something richer than the text, and `isNumber`. One that is empty throughout is left out, and one
 * that `isExportOnly` spells out what the page shows by a sign.
 */
function table(title, rows, allColumns) {
  const exported = allColumns.filter((column) => rows.some((row) => column.text(row)));
  const columns = exported.filter((it) => !it.isExportOnly);
  const lines = () => [
    exported.map((it) => it.name),
    ...rows.map((row) => exported.map((it) => String(it.text(row) || ""))),
  ];
  const exporter = (label, ending, write) =>
    h(
      "button",
      {
        "aria-label": `Export ${title} as ${label}`,
        onclick: () => save(`${title}.${ending}`, write(lines())),
      },
      label,
    );
  const draw = (shown) =>
    h(
      "div.scroller",
      { tabindex: 0, role: "region", "aria-label": title },
      h(
        "table",
        null,
        h("thead", null, h("tr", null, columns.map(headCell))),
        h(
          "tbody",
          null,
          shown.map((row) =>
            h(
              "tr",
              null,
              columns.map((it) => bodyCell(it, row)),
            ),
          ),
        ),
      ),
    );
  return h(
    "figure.table",
    null,
    h(
      "figcaption",
      null,
      h("span", null, title),
      exporter("Markdown", "md", asMarkdown),
      exporter("CSV", "csv", asCsv),
    ),
    firstOf(rows, ROWS_SHOWN, draw),
  );
}

const headCell = (column) => h(column.isNumber ? "th.number" : "th", { scope: "col" }, column.name);

function bodyCell(column, row) {
  const [text, href] = [column.text(row) || "", column.href?.(row)];
  const shown = (text && column.draw?.(row)) || text;
  const classes = ["td", column.isNumber && "number", column.kind?.(row)].filter(Boolean);
  return h(classes.join("."), null, href && text ? h("a", { href }, shown) : shown);
}

const named = (...names) => names.map((name) => ({ name, text: (row) => row[name] }));
const number = (name, text, href) => ({ name, text, href, isNumber: true });
const subsetColumn = { name: "subset", text: (it) => it.subset !== "all" && it.subset };

function asMarkdown([names, ...rows]) {
  const inert = (text) =>
    text
      .replace(/\s+/g, " ")
      .replace(/[\\`*[\]<>|~$&]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/gu, "\\$&")
      .replace(/[@#]|:(?=\S)|(?<=www)\./g, "$&\x3c!---->");
  const lines = [names.map(inert), names.map(() => "---"), ...rows.map((it) => it.map(inert))];
  return lines.map((line) => `| ${line.join(" | ")} |\n`).join("");
}

function asCsv(lines) {
  const isFormula = (text) =>
    /^(?:[\t\r\n]|\s*[-=+@－＝＋＠])/.test(text) && !/^[-+]\d+(?:\.\d+)?$/.test(text);
  const quoted = (text) => `"${isFormula(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  // Without the BOM, Excel does not take it for UTF-8.
  return `\ufeff${lines.map((line) => `${line.map(quoted).join(",")}\r\n`).join("")}`;
}

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  h("a", { href, download: `${report.run.id} ${name}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
