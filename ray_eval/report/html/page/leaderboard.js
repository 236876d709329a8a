// The leaderboard, and every result.

function leaderboardSection() {
  const { standings } = report;
  const ofModel = (it) => samplesOf({ model: it.model });
  const place = ({ places }) => (places ? distinct(places, (it) => it).join("–") : "");
  const ranked = standings.filter((it) => it.value != null);
  const title = (it) => `${it.model}\n${figure(it, "value")} ${range(it)}`;
  const isInPoints = (it) => it.unit !== "number" && !it.marks.includes("not_gated");
  const several = models.length > 1;
  return [
    note(
      "The mean of the primary metrics in points, weighted by samples, with its 95% interval. ",
      headlines.some((it) => !isInPoints(it)) &&
        "Metrics with no scale, such as perplexity, and those not gated are left out of it. ",
      headlines.some((it) => isInPoints(it) && it.lower_is_better) &&
        "A metric that is better when lower counts as 100 less its points. ",
      report.run.state === "running" && "So far, each model's mean is over other samples. ",
      several && "Places and ties come from paired tests, which see more than the intervals do. ",
    ),
    ranked.length > 0 &&
      firstOf(ranked, BARS_SHOWN, (shown) =>
        chart("Leaderboard", (width) => ({
          ...rowsOf(
            shown.map((it) => it.model),
            width,
            28,
          ),
          x: axis("mean, in points", width),
          color: { type: "identity" },
          marks: whiskers(
            shown,
            "x",
            { y: "model" },
            { colour: (it) => modelColour(it.model), href: ofModel, title },
          ),
        })),
      ),
    table("Leaderboard", standings, [
      { name: "place", text: place },
      { name: "model", text: (it) => it.model, kind: () => "strong.name" },
      number("mean", (it) => figure(it, "value"), ofModel),
      number("95% CI", (it) => it.value != null && range(it)),
      { name: "cannot be told from", text: (it) => it.tied_with.join(", ") },
      {
        name: "note",
        text: (it) =>
          it.value == null
            ? headlines.some(isInPoints) && "some results are missing"
            : headlines.some((cell) => cell.model === it.model && cell.n < sampleCount(cell)) &&
              "⚠ some samples are unscored",
      },
      {
        name: "warnings",
        text: ({ model }) =>
          headlines
            .filter((it) => it.model === model && trouble(it))
            .map((it) => `${columnOf(it)}: ${trouble(it)}`)
            .join("; "),
        isExportOnly: true,
      },
    ]),
    primaryTable(),
    note(
      several && "Bold: no model is significantly better. ",
      headlines.some(trouble) && "⚠ marks a score that failures drive, or that lacks samples.",
    ),
    fold("Every metric and subset", () => resultsTable("All results", results)),
  ];
}

/** A row for each column of the matrix, and a column for each model. */
function primaryTable() {
  const byModel = (group) => ({ ...group[0], by: d3.index(group, (it) => it.model) });
  const column = (model) => ({
    ...resultColumn(model),
    kind: ({ by }) => by.get(model)?.cell.isUnbeaten && "strong",
  });
  // A cell whose primary metric is missing has another, which must not stand in the same row.
  const rows = d3.rollup(headlines, byModel, (it) => `${columnOf(it)} ${it.metric}`);
  return table(
    "Primary metrics",
    [...rows.values()],
    [
      ...named("benchmark", "method", "context"),
      { name: "metric", text: metricOf },
      ...models.map(column),
      ...warningColumns,
    ],
  );
}

/** For rows that hold several results in `by`, the column of the one under `name`. */
const resultColumn = (name) => ({
  ...number(name, ({ by }) => by.has(name) && figure(by.get(name), "value")),
  href: ({ by }) => by.has(name) && samplesOf(by.get(name)),
  draw: ({ by }) => warned(by.get(name)),
});

const warned = (it) => [
  trouble(it) ? h("span.warning", { title: trouble(it) }, "⚠ ") : null,
  h("span", { title: range(it) }, figure(it, "value")),
];

const warningColumns = [
  {
    name: "warnings",
    text: ({ by }) =>
      [...by].flatMap(([name, it]) => (trouble(it) ? [`${name}: ${trouble(it)}`] : [])).join("; "),
  },
  {
    name: "marks",
    text: ({ by }) => [...new Set([...by.values()].flatMap((it) => it.marks))].join(", "),
  },
].map((it) => ({ ...it, isExportOnly: true }));

function resultsTable(title, rows) {
  const listed = (counts) => Object.entries(counts).map(([name, count]) => `${count} ${name}`);
  return table(title, rows, [
    ...named("model", "benchmark", "method", "context"),
    subsetColumn,
    { name: "metric", text: metricOf, kind: (it) => it.primary && "strong" },
    { ...number("points", (it) => figure(it, "value"), samplesOf), draw: warned },
    number("95% CI", (it) => range(it)),
    number("n", (it) => whole(it.n), samplesOf),
    { name: "warnings", text: trouble, isExportOnly: true },
    { name: "flags", text: (it) => listed(it.flags).join(", ") },
    ...named("judge", "documents"),
    { name: "marks", text: (it) => it.marks.join(", ") },
  ]);
}
