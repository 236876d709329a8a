// The changes against the baseline.

function changesSection() {
  if (!comparisons.length) return null;
  const urgency = (it) => (it.primary ? URGENCY.indexOf(it.verdict) + (it.p ?? 1) / 2 : null);
  const contrasts = new Map(
    d3.sort(d3.group(comparisons, contrastOf), ([, rows]) => d3.min(rows, urgency)),
  );
  const { level: alpha, correction } = report.policy;
  return [
    note(
      "Each change in points, over the same samples, with its 95% interval. A colour means that ",
      `it is significant at ${alpha}, after ${correction === "holm" ? "Holm's" : "Benjamini and Hochberg's"} `,
      "correction. “overall” is the mean, weighted by samples.",
    ),
    chooser(
      "Comparison",
      "compare",
      [...contrasts.keys()].map((it) => [it, it]),
      (contrast) => {
        const rows = contrasts.get(contrast);
        const order = (it) =>
          it.benchmark === OVERALL ? -Infinity : inPoints(relative(asGain(it)), "delta");
        const ranked = d3.sort(
          rows.filter((it) => it.primary),
          (it) => it.benchmark !== OVERALL,
          (it) => URGENCY.indexOf(it.verdict),
          order,
        );
        const notes = ranked.flatMap((it) => it.notes.map((text) => [text, columnOf(it)]));
        return [
          contrasts.size === 1 && h("h3", null, contrast),
          firstOf(ranked, BARS_SHOWN, (shown) => forest(contrast, shown)),
          legend(
            distinct(ranked, (it) => spoken(it.verdict)),
            (it) => VERDICT_COLOURS[it.replace(" ", "_")],
          ),
          d3
            .groups(notes, ([text]) => text)
            .slice(0, LINES_SHOWN)
            .map(([text, about]) =>
              note(
                `${about.length === 1 ? about[0][1] : counted(about.length, "comparison")}: ${text}`,
              ),
            ),
          fold("Every metric, with tests and causes", () => changesTable(contrast, rows)),
        ];
      },
    ),
  ];
}

/** For a metric with no scale, such as a perplexity, a point is 1% of the base's figure. */
function relative(it) {
  if (it.unit !== "number") return it;
  const part = (name) => [name, it[name] == null ? null : it[name] / Math.abs(it.base || 1)];
  const parts = Object.fromEntries(["delta", "ci_low", "ci_high"].map(part));
  return { ...it, ...parts, unit: "fraction", measured: it.measured ?? it };
}

function forest(title, rows) {
  const details = (it) =>
    `${placeOf(it)}\n${metricOf(it)} ${signed(it, "delta")} ${range(it, signed)}\n` +
    `${spoken(it.verdict)}, adjusted p ${chance(it.p_adjusted)}`;
  const colour = (it) => VERDICT_COLOURS[it.verdict];
  const measured = (show) => (it) => show(it.measured ?? it);
  // A cell may have several metrics that gate, and each needs a row of its own.
  const byPlace = d3.group(rows, placeOf);
  const label = (it) =>
    placeOf(it) + (byPlace.get(placeOf(it)).length > 1 ? ` · ${it.metric}` : "");
  const bars = { colour, of: "delta", href: measured(flipsOf), title: measured(details) };
  return chart(`Changes: ${title}`, (width) => ({
    ...rowsOf(rows.map(label), width),
    marginRight: 52,
    x: axis("worse ← change in points → better", width),
    color: { type: "identity" },
    marks: [
      Plot.ruleX([0]),
      whiskers(rows.map(asGain).map(relative), "x", { y: label }, bars),
      Plot.text(rows, {
        y: label,
        text: (it) => signed(relative(it), "delta") + (it.unit === "number" ? "%" : ""),
        href: flipsOf,
        fill: colour,
        frameAnchor: "right",
        textAnchor: "end",
        dx: 48,
        fontVariant: "tabular-nums",
      }),
    ],
  }));
}

function changesTable(title, rows) {
  const causes = (it) =>
    Object.keys(it.causes)
      .map((cause) => [cause, signed({ ...it.causes, unit: it.unit }, cause)])
      .filter(([, part]) => Number(part))
      .map(([cause, part]) => `${spoken(cause)} ${part}`)
      .join(", ");
  const ofBase = (it) =>
    (report.baseModel || !report.verdict.baseline) &&
    samplesOf({ ...it, model: it.base_model, method: it.base_method, context: it.base_context });
  const flips = (flip) =>
    number(
      flip,
      (it) => whole(it[flip]),
      // A mean may leave cells out, or count a cell under several metrics.
      (it) => countInRun(filtersOf(it, { flip })) === it[flip] && samplesOf(it, { flip }),
    );
  return table(title, rows, [
    ...named("benchmark", "method", "context"),
    subsetColumn,
    { name: "metric", text: metricOf, kind: (it) => it.primary && "strong" },
    number("base", (it) => figure(it, "base"), ofBase),
    number("candidate", (it) => figure(it, "candidate"), samplesOf),
    number(
      "change",
      (it) => signed(it, "delta"),
      (it) => samplesOf(it, { flip: it.benchmark !== VLUE && "any" }),
    ),
    number("95% CI", (it) => range(it, signed)),
    number("adjusted p", (it) => chance(it.p_adjusted)),
    { name: "verdict", text: (it) => spoken(it.verdict), draw: (it) => chip(it.verdict) },
    flips("gained"),
    flips("lost"),
    number("detectable drop", (it) => figure(it, "detectable_drop")),
    number("missing", (it) => it.missing && whole(it.missing)),
    { name: "causes", text: causes },
    { name: "notes", text: (it) => it.notes.join("; ") },
  ]);
}
