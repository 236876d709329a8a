// What the charts share. They are drawn by Observable Plot, as wide as their place.

const PALETTE = [
  ...["#4269d0", "#e08a1e", "#2a9d8f", "#a463f2", "#d1609b"],
  ...["#9c6b4e", "#5aa9e6", "#7f9a2b", "#c9483f", "#8a8f98"],
];
const CHARACTER_WIDTH = 6.8;
const BARS_SHOWN = 40;
const DOT_STEP = 10;
const PANELS_SHOWN = 6;
const ROW_HEIGHT = 24;

const colours = (names) => d3.scaleOrdinal(names, PALETTE);
const modelColour = colours(report.provenance.models.map((it) => it.name));

const resizes = new ResizeObserver((entries) => {
  // In the next frame, since drawing changes the size that is being observed.
  requestAnimationFrame(() => entries.forEach(({ target }) => target.redraw()));
});

/** `options` gives Plot's, for a width. */
function chart(label, options) {
  const box = h("div.chart", { role: "img", "aria-label": label });
  let drawnAt = 0;
  box.redraw = () => {
    const width = box.clientWidth;
    if (!width || width === drawnAt) return;
    drawnAt = width;
    const { marks, ...rest } = options(width);
    const plot = Plot.plot({ width, style: { fontSize: "12px" }, marks: [marks], ...rest });
    // The tables have the same links, and are the way through by keyboard.
    for (const link of plot.querySelectorAll("a")) link.setAttribute("tabindex", -1);
    fill(box, plot);
  };
  resizes.observe(box);
  return box;
}

const shortened = (text, most) =>
  text.length > most
    ? `${text.slice(0, Math.ceil(most / 2) - 1)}…${text.slice(text.length - Math.floor(most / 2))}`
    : text;

/** Options for a chart with a row for each label, whose names take up to half of its width. */
function rowsOf(labels, width, rowHeight = ROW_HEIGHT) {
  const most = Math.min(
    d3.max(labels, (it) => it.length),
    Math.floor(width / 2 / CHARACTER_WIDTH),
  );
  return {
    height: labels.length * rowHeight + 44,
    marginTop: 4,
    marginBottom: 40,
    marginLeft: most * CHARACTER_WIDTH + 14,
    y: { domain: labels, label: null, tickSize: 0, tickFormat: (it) => shortened(it, most) },
  };
}

const axis = (label, width) => ({
  label,
  labelArrow: false,
  labelAnchor: "center",
  labelOffset: 34,
  ticks: Math.max(width / 130, 3),
  grid: true,
  nice: true,
});

const level = (name) => (it) => inPoints(it, name);
/** That of all of `rows`' intervals, so that panels of them share a scale. */
const extent = (rows) =>
  d3.extent(["value", "ci_low", "ci_high"].flatMap((name) => rows.map(level(name))));
const described = (it) => `${cellOf(it)}\n${metricOf(it)} ${figure(it, "value")} ${range(it)}`;

/** A dot on its interval. `along` is the axis of the figure, and `place` has the other's channel. */
function whiskers(
  rows,
  along,
  place,
  { colour, of = "value", href = samplesOf, title = described },
) {
  const rule = along === "x" ? Plot.ruleY : Plot.ruleX;
  const ends = { [`${along}1`]: level("ci_low"), [`${along}2`]: level("ci_high") };
  const shared = { ...place, href, title };
  return [
    rule(rows, { ...shared, ...ends, stroke: colour, strokeWidth: 2, strokeOpacity: 0.6 }),
    Plot.dot(rows, { ...shared, [along]: level(of), fill: colour, r: 4.5 }),
  ];
}

/** For each label, a dot on its interval for each series, one below the other. */
function sideBySide(title, rows, labelOf, seriesOf, colour, domain) {
  const [labels, series] = [distinct(rows, labelOf), distinct(rows, seriesOf)];
  return chart(title, (width) => ({
    ...rowsOf(labels, width, series.length * DOT_STEP + 14),
    x: { ...axis("points", width), domain },
    marks: series.map((name, index) =>
      whiskers(
        rows.filter((it) => seriesOf(it) === name),
        "x",
        { y: labelOf, dy: (index - (series.length - 1) / 2) * DOT_STEP },
        { colour: colour(name) },
      ),
    ),
  }));
}

const legend = (names, colour) =>
  h(
    "p.legend",
    null,
    names.map((name) => h("span", null, h("i", { style: `background: ${colour(name)}` }), name)),
  );

/** Small charts in a grid, one for each key of `groups`. */
function panels(groups, draw) {
  const panel = ([title, rows]) =>
    h("figure", null, h("figcaption", null, title), draw(rows, title));
  return firstOf([...groups], PANELS_SHOWN, (shown) => h("div.panels", null, shown.map(panel)));
}
