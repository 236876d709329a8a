// The sample browser. Its filters are those of the address.

const PAGE = 10;
const NO_ANSWER = "(none)";
const CELL_PARTS = ["model", "benchmark", "method", "context"];

const kept = report.groups.flatMap(({ texts, questions }) =>
  questions.flatMap(({ id, outcomes }, turn) =>
    outcomes
      .filter((outcome) => !report.cells[outcome.cell].foreignName)
      .map((outcome) => ({ id, turn, texts, outcomes, outcome })),
  ),
);
// What is worth a look comes first, from every cell in turn.
const interest = ({ flips, status }) =>
  flips?.[0] === "lost" ? 0 : flips || status !== "ok" ? 1 : 2;
kept.sort((a, b) => interest(a.outcome) - interest(b.outcome) || a.turn - b.turn);

const searchable = (text) => text.normalize("NFC").toLowerCase();
const searchables = new Map();

/** The VLUE score has no samples of its own, and stands for those of its five tasks. */
const benchmarksIn = (name) =>
  name === VLUE && !ownCells.some((it) => it.benchmark === VLUE)
    ? Object.keys(report.vlueColumns)
    : [name];

function isWantedCell(cell, wanted) {
  const allowed = (name) => (name === "benchmark" ? benchmarksIn(wanted[name]) : [wanted[name]]);
  return CELL_PARTS.every((name) => !wanted[name] || allowed(name).includes(cell[name] || NONE));
}

/** A sample's flip under the chosen metric, or else the primary one, and in any chosen subset. */
function flipOf(cell, flips, { metric, subset }) {
  const place = metric ? cell.metrics.indexOf(metric) : 0;
  const within = subset && flips?.length > cell.metrics.length ? cell.metrics.length : 0;
  return (place >= 0 && flips?.[within + place]) || "";
}

function isWantedKind(cell, [subset, status, flips], wanted) {
  const flip = flipOf(cell, flips, wanted);
  return (
    (!wanted.subset || wanted.subset === subset) &&
    (!wanted.status ||
      wanted.status === status ||
      (wanted.status === "failed" && status !== "ok")) &&
    (!wanted.flip || wanted.flip === flip || (wanted.flip === "any" && Boolean(flip)))
  );
}

/** How many of the run's samples pass the filters, whether or not this file has them. */
function countInRun(wanted) {
  const cells = ownCells.filter((cell) => isWantedCell(cell, wanted));
  const tallies = cells.flatMap((cell) =>
    cell.tally.filter((it) => isWantedKind(cell, it, wanted)),
  );
  return d3.sum(tallies, (it) => it[3]);
}

/** It looks at all that the card shows, and so also at the reply beside the sample's own. */
function hasWords(sample, beside, words) {
  const { id, texts, outcome } = sample;
  if (!searchables.has(texts)) searchables.set(texts, texts.map(searchable));
  const lowered = searchables.get(texts);
  const number = besideOf(sample, beside);
  const other = sample.outcomes.find(({ cell }) => cell === number);
  const numbers = [outcome, other]
    .filter(Boolean)
    .flatMap((it) => [
      ...["question", "gold", "prediction", "reply", "error", "verdict"].map((name) => it[name]),
      ...["options", "documents", "segments"].flatMap((name) => it[name] ?? []),
      ...it.calls.flatMap(([, reasoning, said]) => [reasoning, said]),
    ]);
  return searchable(id) === words || numbers.some((it) => lowered[it]?.includes(words));
}

/** Whether it counts in that square of its cell's confusion matrix. */
function isConfused({ texts, outcome }, { gold, said }) {
  const { answers } = report.cells[outcome.cell];
  const isSet = answers === "label_set";
  // A lone label may look like a list.
  const labels = (text) => (isSet || answers === "tags" ? (listOf(text) ?? []) : [text]);
  const [golds, saids] = [labels(texts[outcome.gold]), labels(texts[outcome.prediction])];
  const partner = (label, at) =>
    isSet ? (saids.includes(label) ? label : saids.find((it) => !golds.includes(it))) : saids[at];
  return golds.some((label, at) => label === gold && (partner(label, at) || NO_ANSWER) === said);
}

function matching(wanted) {
  const cells = report.cells.map((cell) => isWantedCell(cell, wanted));
  const words = searchable(wanted.search ?? "").trim();
  const kindOf = ({ texts, outcome }) => [texts[outcome.subset], outcome.status, outcome.flips];
  return kept.filter(
    (it) =>
      cells[it.outcome.cell] &&
      isWantedKind(report.cells[it.outcome.cell], kindOf(it), wanted) &&
      (!wanted.id || wanted.id === it.id) &&
      (!wanted.gold || isConfused(it, wanted)) &&
      (!words || hasWords(it, wanted.beside, words)),
  );
}

/** The number of the cell to show beside it: the chosen model's, or else its base. */
function besideOf({ outcome }, model) {
  const cell = report.cells[outcome.cell];
  if (!model || model === cell.model) return cell.base;
  return report.cells.findIndex((it) => it.model === model && columnOf(it) === columnOf(cell));
}

/** Gives the samples that the file had no room for. */
function commandFor(wanted, cells) {
  const quoted = (word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  const flags = ["benchmark", "method", "context", "subset", "id", "flip", "metric"].filter(
    (it) => wanted[it] && (it !== "metric" || wanted.flip),
  );
  const words = [report.run.address + (wanted.model ? `@${wanted.model}` : "")];
  words.push(...flags.flatMap((name) => [`--${name}`, wanted[name]]));
  if (wanted.status)
    words.push("--status", wanted.status === "failed" ? FAILURES.join() : wanted.status);
  const compared = cells.find((it) => it.base != null);
  if (wanted.flip && compared) {
    const base = report.cells[compared.base];
    const differing = ["method", "context"].find((name) => base[name] !== compared[name]);
    if (differing) words.push(`--base-${differing}`, base[differing] || NONE);
    else words.push("--against", `${report.baseAddress}@${base.foreignName ?? base.model}`);
  }
  return `ray-eval samples ${words.map(quoted).join(" ")}`;
}

function listing(wanted) {
  const found = matching(wanted);
  const cells = ownCells.filter((cell) => isWantedCell(cell, wanted));
  const inRun = countInRun(wanted);
  const inFile = matching({ ...wanted, id: "", gold: "", search: "" }).length;
  const list = h("div");
  const more = h("button", { onclick: () => showMore()?.focus() }, "Show more");
  function showMore() {
    const cards = found.slice(list.children.length, list.children.length + PAGE).map((it) => {
      const number = besideOf(it, wanted.beside);
      return card(
        it,
        it.outcomes.find(({ cell }) => cell === number),
        report.cells[number],
        flipOf(report.cells[it.outcome.cell], it.outcome.flips, wanted),
      );
    });
    list.append(...cards);
    more.hidden = list.children.length === found.length;
    return cards[0]?.querySelector("a");
  }
  showMore();
  const summary = [
    h("b", null, counted(found.length, "sample")),
    wanted.id && ` with id ${wanted.id}`,
    wanted.gold && ` in which ${wanted.gold} is answered as ${wanted.said}`,
    inFile < inRun && [
      `. This file has room for ${whole(inFile)} of the ${whole(inRun)} that pass the filters. For all: `,
      h(
        "code",
        null,
        benchmarksIn(wanted.benchmark)
          .map((benchmark) => commandFor({ ...wanted, benchmark }, cells))
          .join("; "),
      ),
    ],
  ];
  return [summary, [list, more]];
}

const browser = h("div");

/** Draws it anew, from the address. */
function browse() {
  const [summary, found] = [h("p", { role: "status" }), h("div")];
  const wanted = view();
  let isTyping = false;
  function change(keys) {
    // Back undoes a search at once, and not letter by letter.
    remember({ at: "samples", ...keys }, isTyping && "search" in keys);
    isTyping = "search" in keys;
    Object.assign(wanted, keys);
    const [words, cards] = listing(wanted);
    fill(summary, words);
    fill(found, cards);
  }
  const filter = (label, values, name = label.toLowerCase(), any = "all") => {
    // A value from the address stays in sight, also if this report has no such thing.
    const options = [...new Set([...values, wanted[name]])].filter(Boolean);
    const choose = (value) => change({ [name]: value, id: "", gold: "", said: "" });
    return (
      (options.length > 1 || wanted[name]) &&
      choice(label, [["", any], ...options.map((it) => [it, it])], wanted[name], choose)
    );
  };
  const of = (name) => ownCells.map((cell) => cell[name] || NONE);
  const search = h("input", {
    type: "search",
    name: "search",
    value: wanted.search,
    autocomplete: "off",
    placeholder: "in questions and replies",
    oninput: () => change({ search: search.value }),
  });
  const [words, cards] = listing(wanted);
  fill(
    browser,
    h(
      "div.controls",
      { role: "search" },
      h("label.wide", null, h("span", null, "Search"), search),
      ["Model", "Benchmark", "Method", "Context"].map(
        (it) => filter(it, of(it.toLowerCase())) || null,
      ),
      filter(
        "Subset",
        ownCells.flatMap((cell) => cell.tally.map(([subset]) => subset)),
      ) || null,
      filter("Status", ["ok", "failed", ...FAILURES]),
      (hasFlips || wanted.flip) && filter("Flip", ["any", "lost", "gained"]),
      filter(
        "Metric",
        ownCells.flatMap((cell) => cell.metrics),
        "metric",
        "primary",
      ) || null,
      filter(
        "Beside",
        report.cells.map((it) => it.model),
        "beside",
        "its base",
      ) || null,
      h("a", { href: addressOf({ at: "samples" }) }, "Clear"),
    ),
    fill(summary, words),
    fill(found, cards),
  );
}

function samplesSection() {
  const total = d3.sum(ownCells, (it) => it.samples);
  return [
    note(
      kept.length < total
        ? `To stay small, this file leaves out ${whole(total - kept.length)} of the run's ${whole(total)} ` +
            "samples. Those that flipped or failed were kept first. "
        : `All ${counted(total, "sample")} are here. `,
      `A text of over ${whole(report.limits.characters)} characters loses its middle.`,
    ),
    browser,
  ];
}
