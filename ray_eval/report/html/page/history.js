// How results have moved over runs and checkpoints.

function historySection() {
  if (!points.length) return null;
  const hasDropped = new Set([
    ...report.verdict.moves.filter((it) => it.verdict !== "improvement").map(columnOf),
    ...report.verdict.falls.flatMap((it) => (it.cell ? [columnOf(it.cell)] : [])),
  ]);
  const columns = d3.sort(d3.group(points, columnOf), ([column]) => !hasDropped.has(column));
  const href = (it) => (it.run === report.run.id ? samplesOf(it) : null);
  return [
    note(
      "A training run is drawn by step, and a model that changes by run, up to the last ",
      `${report.limits.points} of each. A dashed line is a model with one result. ⚠ marks a change of `,
      "data, prompts, scorer, judge, sampling or engine, so the move there may not be the model's.",
    ),
    legend(
      distinct(points, (it) => it.line),
      modelColour,
    ),
    panels(new Map(columns.flatMap(chartsOf)), (rows, title) => trend(title, rows, href)),
    fold("The figures", () =>
      table("History", points, [
        ...named("benchmark", "method", "context"),
        { name: "metric", text: metricOf },
        ...named("model"),
        number("step", (it) => it.step != null && whole(it.step)),
        ...named("run"),
        { name: "started (UTC)", text: (it) => day(it.started_at) },
        number("points", (it) => figure(it, "value"), href),
        number("95% CI", (it) => range(it)),
        { name: "changed", text: (it) => it.changed.join(", ") },
      ]),
    ),
  ];
}

/** Steps and runs cannot share an axis, so a column may have a chart of each. */
function chartsOf([column, rows]) {
  const along = (axis) => rows.filter((it) => it.axis === axis);
  const [steps, runs, fixed] = ["step", "run", "fixed"].map(along);
  const isCurrent = (it) => it.run === report.run.id;
  const others = [...fixed, ...runs].filter(isCurrent);
  const charts = [
    steps.length > 0 && [column, { axis: "step", drawn: steps, dashed: others }],
    runs.length > 0 && [
      steps.length ? `${column}, by run` : column,
      { axis: "run", drawn: runs, dashed: fixed.filter(isCurrent) },
    ],
  ].filter(Boolean);
  return charts.length ? charts : [[column, { axis: "run", drawn: fixed, dashed: [] }]];
}

function trend(title, { axis, drawn, dashed }, href) {
  const colour = (it) => modelColour(it.line);
  const details = (it) =>
    [
      described(it),
      `${it.run}, ${day(it.started_at)} UTC`,
      ...it.changed.map((kind) => `changed: ${kind}`),
    ].join("\n");
  return chart(`History of ${title}`, (width) => ({
    height: 200,
    marginTop: 24,
    marginBottom: 38,
    x: { labelAnchor: "center", labelArrow: false, ...scaleOf(axis, drawn, width) },
    y: { label: metricOf(drawn[0]), labelArrow: false, grid: true, nice: true, ticks: 4, inset: 6 },
    color: { type: "identity" },
    marks: [
      Plot.ruleY(dashed, {
        y: level("value"),
        stroke: colour,
        strokeWidth: 1.5,
        strokeDasharray: "4 4",
        title: described,
        className: "fixed",
      }),
      Plot.line(drawn, { x: axis, y: level("value"), z: "line", stroke: colour }),
      whiskers(drawn, "y", { x: axis }, { colour, href, title: details }),
      Plot.text(
        drawn.filter((it) => it.changed.length),
        { x: axis, text: () => "⚠", title: details, frameAnchor: "top", fill: "var(--warn)" },
      ),
    ],
  }));
}

function scaleOf(axis, rows, width) {
  const most = Math.max(Math.floor(width / 80), 2);
  if (axis === "step") {
    const steps = d3.sort(distinct(rows, (it) => it.step));
    const ticks = d3.ticks(steps[0], steps.at(-1), most).filter(Number.isInteger);
    return { label: "step", ticks, tickFormat: ",d", inset: 12 };
  }
  const days = new Map(d3.sort(rows, (it) => it.started_at).map((it) => [it.run, it.started_at]));
  const runs = [...days.keys()];
  return {
    type: "point",
    domain: runs,
    label: "run",
    // Counted from the newest, which is always named.
    ticks: d3.range(runs.length - 1, -1, -Math.ceil(runs.length / most)).map((at) => runs[at]),
    tickFormat: (run) => days.get(run).slice(5, 10),
  };
}
