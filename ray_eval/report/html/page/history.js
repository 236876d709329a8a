// How results have moved over runs and checkpoints.

// A model whose results differ from run to run has a line of its own. One that stays
// as it is, as a baseline does, is a rule. The rest are checkpoints, and make one line together.
const recurring = new Set(
  d3
    .groups(points, cellOf)
    .map(([, own]) => own)
    .filter((own) => own.length > 1 && !report.checkpoints.includes(own[0].model))
    .filter((own) => own.at(-1).last_run === report.run.id)
    .map(([first]) => first.model),
);
const steady = new Set(
  (report.checkpoints.length ? models : [report.baseModel]).filter(
    (it) => it && !recurring.has(it) && !report.checkpoints.includes(it),
  ),
);

function historySection() {
  if (!points.length) return null;
  const hasDropped = new Set(report.verdict.moves.map(columnOf));
  const series = d3.sort(d3.group(points, columnOf), ([column]) => !hasDropped.has(column));
  const isCurrent = (it) => it.last_run === report.run.id;
  const href = (it) => (isCurrent(it) ? samplesOf(it) : null);
  return [
    note(
      "The primary metrics over this job's runs and checkpoints, up to the last ",
      `${report.limits.points}. A dashed line is a model that stays as it is. ⚠ marks a change of data, prompts, `,
      "scorer, judge, sampling or engine, so the step may not be the model's.",
    ),
    legend([...new Set([...steady, ...recurring])], modelColour),
    panels(series, (rows, column) => trend(column, rows, href)),
    fold("The figures", () =>
      table("History", points, [
        ...named("benchmark", "method", "context", "model"),
        { name: "runs", text: runsOf },
        { name: "started (UTC)", text: (it) => day(it.started_at) },
        number("points", (it) => figure(it, "value"), href),
        number("95% CI", (it) => range(it)),
        { name: "changed", text: (it) => it.changed.join(", ") },
      ]),
    ),
  ];
}

const runsOf = (it) => distinct([it.run, it.last_run], (id) => id).join(" to ");

function trend(column, all, href) {
  const recurs = (it) => recurring.has(it.model);
  // Of a checkpoint that was evaluated again, the last result counts.
  const lasts = d3.rollup(
    all,
    (own) => own.at(-1),
    (it) => it.model,
  );
  const drawn = all.filter(
    (it) => !steady.has(it.model) && (recurs(it) || lasts.get(it.model) === it),
  );
  const line = (it) => (recurs(it) ? it.model : "");
  const colour = (it) => (recurs(it) ? modelColour(it.model) : "var(--ink)");
  // Those that recur stand where their run does, and the others each in a place of its own.
  const rows = drawn.map((it) => ({ ...it, step: recurs(it) ? it.run : `@${it.model}` }));
  const names = new Map(
    rows.map((it) => [it.step, recurs(it) ? it.started_at.slice(5, 10) : shortened(it.model, 12)]),
  );
  const steps = [...names.keys()];
  const title = (it) =>
    [
      described(it),
      `${runsOf(it)}, ${day(it.started_at)} UTC`,
      ...it.changed.map((kind) => `changed: ${kind}`),
    ].join("\n");
  return chart(`History of ${column}`, (width) => ({
    height: 190,
    marginBottom: 26,
    x: {
      type: "point",
      domain: steps,
      label: null,
      // Counted from the newest, which is always named.
      ticks: d3
        .range(steps.length - 1, -1, -Math.ceil((steps.length * 110) / width))
        .map((at) => steps[at]),
      tickFormat: (step) => names.get(step),
    },
    y: { label: null, grid: true, nice: true, ticks: 4 },
    color: { type: "identity" },
    marks: [
      Plot.ruleY(
        all.filter((it) => steady.has(it.model)),
        { y: level("value"), stroke: (it) => modelColour(it.model), strokeDasharray: "4 4" },
      ),
      Plot.line(rows, { x: "step", y: level("value"), z: line, stroke: colour }),
      whiskers(rows, "y", { x: "step" }, { colour, href, title }),
      Plot.text(
        rows.filter((it) => it.changed.length),
        {
          x: "step",
          text: () => "⚠",
          title,
          frameAnchor: "top",
          dy: -16,
          fill: "var(--warn)",
        },
      ),
    ],
  }));
}
