// What the replies cost.

function costSection() {
  const usesGpus = Object.values(report.models).some((gpus) => gpus > 0);
  const time = usesGpus ? "GPU minutes" : "engine minutes";
  // An endpoint may not have counted its tokens.
  const mean = (cells, count) =>
    cells.some((it) => it[count] == null)
      ? NaN
      : d3.sum(cells, (it) => it[count]) / d3.sum(cells, (it) => it.samples);
  const rounded = (count) => Number.isFinite(count) && whole(Math.round(count));
  const costOf = (result, cells) => ({
    ...result,
    tokens: mean(cells, "completion_tokens"),
    prompt: mean(cells, "prompt_tokens"),
    // Beside models on GPUs, one that has none has no such time.
    minutes:
      (d3.sum(cells, (it) => it.replica_seconds) / 60) *
      (usesGpus ? report.models[result.model] || NaN : 1),
  });
  const byModel = d3.group(ownCells, (it) => it.model);
  const byBenchmark = d3.group(headlines, (it) => it.benchmark);
  const scopes = [...(models.length > 1 ? [OVERALL] : []), ...byBenchmark.keys()];
  const draw = (scope) => {
    const rows =
      scope === OVERALL
        ? report.standings.map((it) => costOf({ ...it, metric: "mean" }, byModel.get(it.model)))
        : byBenchmark.get(scope).map((it) => costOf(it, [it.cell]));
    const measures = new Map([
      ["Score against tokens generated for a sample", "tokens"],
      [`Score against ${time}`, "minutes"],
    ]);
    return [
      panels(measures, (x, label) =>
        scatter(
          label,
          rows.filter((it) => it.value != null),
          x,
        ),
      ),
      legend(
        distinct(rows, (it) => it.model),
        modelColour,
      ),
      fold("The figures", () =>
        table(`Cost, ${scope}`, rows, [
          ...named("model", "method", "context"),
          number("points", (it) => figure(it, "value"), samplesOf),
          number("prompt tokens", (it) => rounded(it.prompt), samplesOf),
          number("generated tokens", (it) => rounded(it.tokens), samplesOf),
          number(time, (it) => Number.isFinite(it.minutes) && it.minutes.toFixed(2)),
        ]),
      ),
    ];
  };
  return [
    note(
      "Time is that for which replicas were at work on these replies, in whichever run made them. ",
      "Start-up is left out.",
    ),
    chooser(
      "Over",
      "cost",
      scopes.map((it) => [it, it]),
      draw,
    ),
  ];
}

function scatter(label, all, x) {
  const rows = all.filter((it) => Number.isFinite(it[x]));
  const methods = distinct(rows, (it) => it.method).length > 1 && rows.length <= 16;
  return chart(label, (width) => ({
    height: 220,
    marginTop: 24,
    x: { ...axis(null, width), zero: true },
    y: { label: "points", labelArrow: false, grid: true, nice: true, ticks: 5 },
    color: { type: "identity" },
    marks: [
      whiskers(rows, "y", { x }, { colour: (it) => modelColour(it.model) }),
      methods
        ? Plot.text(rows, { x, y: level("value"), text: "method", dx: -8, textAnchor: "end" })
        : null,
    ],
  }));
}
