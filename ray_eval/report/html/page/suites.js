// Each suite's own pictures, and those of any benchmark with labels.

const MOST_COLOURS = 6;

const part = (title, rows, draw) => rows.length > 0 && [h("h3", null, title), draw(rows)];
const unlessEmpty = (...parts) => (parts.some(Boolean) ? parts : null);
const byModel = (rows) => d3.group(rows, (it) => it.model);
const settingOf = (it) => [it.benchmark, it.context].filter(Boolean).join(" · ");

function comatSection() {
  const maths = headlines.filter(
    (it) => inSuite("comat")(it) || plainName(it.benchmark) === "mgsm",
  );
  const methods = distinct(maths, (it) => it.method);
  const shapley = results.filter((it) => it.metric.startsWith("shapley_") && it.subset === "all");
  return unlessEmpty(
    part("Methods side by side", methods.length > 1 ? maths : [], (rows) => [
      crossed("Methods", rows, settingOf, (it) => it.method),
      fold("The figures", () => resultsTable("Methods", rows)),
    ]),
    part("Each step's share of the gain (Shapley values)", shapley, (rows) => [
      panels(
        d3.group(rows, (it) => `${it.model} · ${settingOf(it)}`),
        (own, title) => shapleyBars(own, title, d3.extent([0, ...extent(rows)])),
      ),
      fold("The figures", () => resultsTable("Shapley values", rows)),
    ]),
  );
}

/** A panel for each model, with a colour for each way, or a row where they are too many for that. */
function crossed(title, rows, labelOf, seriesOf) {
  const [ways, domain] = [distinct(rows, seriesOf), extent(rows)];
  const colour = colours(ways);
  if (ways.length <= MOST_COLOURS) {
    const draw = (own, model) =>
      sideBySide(`${title} of ${model}`, own, labelOf, seriesOf, colour, domain);
    return [legend(ways, colour), panels(byModel(rows), draw)];
  }
  return panels(
    d3.group(rows, (it) => `${it.model} · ${labelOf(it)}`),
    (own, name) =>
      sideBySide(
        `${title} of ${name}`,
        own,
        seriesOf,
        () => "",
        () => PALETTE[0],
        domain,
      ),
  );
}

function shapleyBars(rows, title, domain) {
  const y = (it) => `step ${it.metric.replace("shapley_s", "")}`;
  const shared = { y, href: (it) => samplesOf({ ...it, method: null }), title: described };
  return chart(`Shapley values of ${title}`, (width) => ({
    ...rowsOf(rows.map(y), width, 28),
    x: { ...axis("points", width), domain },
    marks: [
      Plot.barX(rows, {
        ...shared,
        x: level("value"),
        fill: PALETTE[0],
        insetTop: 3,
        insetBottom: 3,
      }),
      Plot.ruleY(rows, { ...shared, x1: level("ci_low"), x2: level("ci_high") }),
      Plot.ruleX([0]),
    ],
  }));
}

function coftSection() {
  const noisy = headlines.flatMap((it) => {
    const parts = it.context.split(", ");
    const noise = parts.find((key) => key.startsWith("noise="));
    const rest = parts.filter((key) => key !== noise).join(", ");
    return noise ? [{ ...it, noise: Number(noise.slice(6)), rest: rest || "plain" }] : [];
  });
  const domains = results.filter(
    (it) => plainName(it.benchmark) === "felm" && it.primary && it.subset !== "all",
  );
  const settings = distinct(noisy, (it) => it.rest);
  const settingColour = colours(settings);
  return unlessEmpty(
    part("Noise in the retrieved passages", noisy, (rows) => [
      legend(settings, settingColour),
      panels(
        d3.group(rows, (it) => cellOf({ ...it, context: "" })),
        (own, title) =>
          noiseCurves(
            title,
            own,
            settingColour,
            extent(rows.filter((it) => it.benchmark === own[0].benchmark)),
          ),
      ),
    ]),
    part("FELM's F1 by domain", domains, (rows) => [
      crossed("FELM", rows, (it) => it.subset, wayOf),
      fold("The figures", () => resultsTable("FELM by domain", rows)),
    ]),
  );
}

const wayOf = (it) => [it.method, it.context].filter(Boolean).join(" · ");

function noiseCurves(title, rows, scale, domain) {
  const colour = (it) => scale(it.rest);
  return chart(`Noise curves of ${title}`, (width) => ({
    height: 210,
    marginBottom: 40,
    x: {
      ...axis("share of noisy passages", width),
      ticks: distinct(rows, (it) => it.noise),
      inset: 10,
      nice: false,
    },
    y: { label: null, grid: true, nice: true, ticks: 4, domain },
    color: { type: "identity" },
    marks: [
      Plot.line(rows, { x: "noise", y: level("value"), z: "rest", stroke: colour, sort: "noise" }),
      whiskers(rows, "y", { x: "noise" }, { colour }),
    ],
  }));
}

function vlueSection() {
  const wanted = [...Object.entries(report.vlueColumns), [VLUE, ["score"]]].flatMap(
    ([benchmark, metrics]) => metrics.map((metric) => `${benchmark} ${metric}`),
  );
  const nameOf = (it) => `${it.benchmark} ${it.metric}`;
  const entries = results.filter((it) => it.subset === "all" && wanted.includes(nameOf(it)));
  return unlessEmpty(
    part("The leaderboard's columns", entries, (rows) => {
      const grouped = d3.groups(rows, (it) => `${it.model} ${wayOf(it)}`);
      return [
        table(
          "VLUE",
          grouped.map(([, own]) => ({ ...own[0], by: d3.index(own, nameOf) })),
          [...named("model", "method", "context"), ...wanted.map(resultColumn), ...warningColumns],
        ),
        !rows.some((it) => it.benchmark === VLUE) &&
          note("A score needs all five tasks, scored in full under one method and context."),
      ];
    }),
  );
}

function confusionSection() {
  const labelled = ownCells.filter((it) => it.confusion.length);
  return unlessEmpty(
    part("Which labels are taken for which", labelled, (cells) =>
      chooser(
        "Cell",
        "labels",
        cells.map((it) => [cellOf(it), cellOf(it)]),
        (name) => confusion(cells.find((it) => cellOf(it) === name)),
      ),
    ),
  );
}

function confusion(cell) {
  const totals = d3.rollup(
    cell.confusion,
    (it) => d3.sum(it, (row) => row[2]),
    ([gold]) => gold,
  );
  const rows = cell.confusion.map(([gold, said, count]) => ({
    gold,
    said,
    count,
    share: count / totals.get(gold),
  }));
  const golds = d3.sort(totals.keys(), (it) => -totals.get(it));
  const saids = [...new Set([...golds, ...d3.sort(rows.map((it) => it.said)).reverse()])];
  const href = (it) => samplesOf(cell, { gold: it.gold, said: it.said });
  const shared = {
    x: "said",
    y: "gold",
    href,
    title: (it) => `${it.gold} as ${it.said}: ${whole(it.count)} (${share(it.share)})`,
  };
  return [
    chart(`Confusion matrix of ${cellOf(cell)}`, (room) => {
      // An own benchmark's labels can be long enough to leave the squares no room.
      const tickFormat = (it) => shortened(it, Math.floor(room / 3 / CHARACTER_WIDTH));
      const margin = d3.max(saids, (it) => tickFormat(it).length) * CHARACTER_WIDTH + 30;
      const side = Math.min((room - margin) / saids.length, saids.length > 8 ? 38 : 60);
      return {
        width: margin + side * saids.length,
        height: margin + side * golds.length,
        margin: 0,
        marginLeft: margin,
        marginTop: margin,
        padding: 0.05,
        x: {
          domain: saids,
          axis: "top",
          label: "predicted",
          tickRotate: -45,
          tickSize: 0,
          tickFormat,
        },
        y: { domain: golds, label: "gold", tickSize: 0, tickFormat },
        opacity: { type: "identity" },
        marks: [
          Plot.cell(rows, {
            ...shared,
            fill: PALETTE[0],
            fillOpacity: (it) => 0.08 + 0.55 * it.share,
          }),
          side >= 30 ? Plot.text(rows, { ...shared, text: "count", fontSize: 11 }) : null,
        ],
      };
    }),
    fold("The figures", () =>
      table(
        "Confusion",
        d3.sort(
          rows,
          (it) => it.gold === it.said,
          (it) => -it.count,
        ),
        [
          ...named("gold"),
          { name: "predicted", text: (it) => it.said },
          number("count", (it) => whole(it.count), href),
          number("of the gold", (it) => share(it.share)),
        ],
      ),
    ),
  ];
}
