// The report's contents, and how its names and figures are written.

const report = JSON.parse(document.getElementById("contents").textContent);

const unpacked = ([names, ...rows]) =>
  rows.map((row) => Object.fromEntries(names.map((name, index) => [name, row[index]])));
const [results, comparisons, points] = [report.results, report.comparisons, report.history].map(
  unpacked,
);

const FAILURES = ["unparsed", "truncated", "too_long", "judge_failed", "error"];
const UNSCORED = ["judge_failed", "error"];
const OVERALL = "overall";
const VLUE = "vlue";
// How the address and the command line write the empty context.
const NONE = "none";

const VERDICT_COLOURS = {
  regression: "var(--bad)",
  tolerated: "var(--warn)",
  not_comparable: "var(--warn)",
  improvement: "var(--good)",
  not_significant: "var(--quiet)",
};
const URGENCY = Object.keys(VERDICT_COLOURS);

const models = report.standings.map((it) => it.model);
const distinct = (items, of) => [...new Set(items.map(of))];
const plainName = (benchmark) => benchmark.split("(")[0];
const inSuite = (suite) => (it) => report.suites[suite].includes(plainName(it.benchmark));
const columnOf = (it) => [it.benchmark, it.method, it.context].filter(Boolean).join(" · ");
const cellOf = (it) => `${it.model} · ${columnOf(it)}`;
const placeOf = (it) => columnOf(it) + (it.subset === "all" ? "" : ` [${it.subset}]`);

const ownCells = report.cells.filter((it) => !it.foreignName);
// Each cell's primary metric.
const headlines = ownCells.map((cell) => ({ ...results[cell.headline], cell }));
const hasFlips = report.cells.some((it) => it.base != null);

const spoken = (name) => name.replaceAll("_", " ");
const whole = d3.format(",");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const share = d3.format(".1%");
const chance = (p) => (p == null ? "–" : p < 0.001 ? p.toExponential(1) : p.toPrecision(2));
const day = (iso) => iso.slice(0, 16).replace("T", " ");

/** Every figure that has a scale is shown in points, so that accuracy and F1 can share a chart. */
const inPoints = (it, name) =>
  it[name] == null ? null : it[name] * (it.unit === "fraction" ? 100 : 1);

function figure(it, name, format = ".1f") {
  // A number with no scale, such as bits per byte, may move only in its later digits.
  const write = d3.format(it.unit === "number" ? format.replace(/\df/, "3f") : format);
  // With a plain minus, which a spreadsheet reads.
  return it[name] == null ? "–" : write(inPoints(it, name)).replace("−", "-");
}

const signed = (it, name) => figure(it, name, "+.1f");
const range = (it, write = figure) => `[${write(it, "ci_low")}, ${write(it, "ci_high")}]`;

/** The filters for the samples behind a result or a comparison. */
function filtersOf(it, keys = {}) {
  const isCell = it.benchmark && it.benchmark !== OVERALL;
  // An overall mean is that of the primary metrics, or else is named "mean" and a metric.
  const metric = isCell ? it.metric : it.metric?.slice("mean ".length);
  // If the baseline's run has gone, no sample is known to have flipped.
  const flip = hasFlips && keys.flip;
  return {
    model: it.model,
    benchmark: isCell && it.benchmark,
    method: it.method,
    context: isCell ? it.context || NONE : it.context,
    subset: it.subset !== "all" && it.subset,
    ...keys,
    flip,
    metric: flip && metric,
  };
}

const samplesOf = (it, keys) => addressOf({ at: "samples", ...filtersOf(it, keys) });

const metricOf = (it) => (it.lower_is_better ? `${it.metric} (lower is better)` : it.metric);

/** A comparison with its change turned round, if need be, so that higher is better. */
function asGain(it) {
  const negated = (name) => (it[name] == null ? null : -it[name]);
  const turned = {
    delta: negated("delta"),
    ci_low: negated("ci_high"),
    ci_high: negated("ci_low"),
  };
  return it.lower_is_better ? { ...it, ...turned, measured: it } : it;
}

const flipsOf = (it) => samplesOf(it, { flip: asGain(it).delta > 0 ? "gained" : "lost" });

/** What a comparison sets against what. */
function contrastOf(it) {
  const part = ["method", "context"].find((name) => it[name] !== it[`base_${name}`]) ?? "model";
  const base = part === "model" ? report.verdict.baseline : null;
  return `${it[part] || NONE} against ${base ?? (it[`base_${part}`] || NONE)}`;
}
