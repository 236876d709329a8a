// The first screen.

// Few enough that each kind of finding is in sight without scrolling.
const MOVES_SHOWN = 3;

function verdictSection() {
  const { verdict, run } = report;
  const counts = URGENCY.filter((it) => verdict.counts?.[it]);
  const marks = distinct(
    results.flatMap((it) => it.marks),
    (it) => it,
  );
  return [
    h(
      "p.standfirst",
      null,
      verdict.gate && [chip(verdict.gate, `gate: ${verdict.gate}`), " "],
      counts.length > 0 &&
        `Primary metrics, one by one: ${counts.map((it) => `${verdict.counts[it]} ${wordFor(it)}`).join(", ")}. `,
      verdict.baseline && !verdict.gate ? "No gate acts on this comparison. " : null,
      run.finished_at
        ? `The run is ${run.state}, as of ${day(run.finished_at)} UTC.`
        : "The run is not finished.",
    ),
    verdict.moves.length > 0 &&
      firstOf(verdict.moves, MOVES_SHOWN, (drops) => h("ul.drops", null, drops.map(drop))),
    verdict.moves_in_all > verdict.moves.length &&
      note(`These are the largest of ${whole(verdict.moves_in_all)}.`),
    remarks("Worse than before", verdict.falls),
    remarks("In doubt", verdict.doubts),
    firstOf([...verdict.notes, ...run.notes], LINES_SHOWN, bullets),
    verdict.gate &&
      verdict.models.length > 1 &&
      h(
        "p.chips",
        null,
        verdict.models.map(([model, it]) => chip(it, `${model}: ${it}`)),
      ),
    leader(),
    marks.map((it) => note(chip("mark", it), " ", report.marks[it] ?? "")),
  ];
}

/** Each leads to the samples of its cell, if it has one. */
function remarks(title, lines) {
  const linked = ({ text, cell }) =>
    cell ? h("a", { href: samplesOf({ ...cell, subset: "all" }) }, text) : text;
  return (
    lines.length > 0 &&
    h(
      "div.remarks",
      null,
      h("b", null, `⚠ ${title}`),
      firstOf(lines, MOVES_SHOWN, (shown) => bullets(shown.map(linked))),
    )
  );
}

const wordFor = (verdict) =>
  ({ regression: "worse", improvement: "better", not_significant: "with no significant change" })[
    verdict
  ] ?? spoken(verdict);

const isEarlier = (it) =>
  Boolean(report.verdict.gate) && !report.verdict.models.some(([model]) => model === it.model);

function drop(it) {
  const [cause, part] =
    d3.greatest(Object.entries(it.causes), ([, value]) => value / it.delta) ?? [];
  const why = cause !== "wrong" && part / it.delta > 0.5 && `, mostly ${spoken(cause)}`;
  return h(
    `li.${it.verdict}`,
    null,
    h(
      "a",
      { href: flipsOf(it) },
      h("strong", null, signed(it, "delta")),
      h(
        "span",
        null,
        h("b", null, placeOf(it)),
        report.verdict.baseline
          ? (report.verdict.models.length !== 1 || isEarlier(it)) && ` ${it.model}`
          : ` ${contrastOf(it)}`,
        it.verdict === "tolerated" && [" ", chip(it.verdict)],
        isEarlier(it) && [" ", chip("mark", "not gated again")],
      ),
      h(
        "span.note",
        null,
        `${metricOf(it)} ${figure(it, "base")} → ${figure(it, "candidate")}; `,
        `${whole(it.lost)} lost, ${whole(it.gained)} gained`,
        why,
      ),
    ),
  );
}

function leader() {
  const [best] = report.standings;
  // Means over different samples, or with a model left out, crown nobody.
  if (
    report.run.state === "running" ||
    !best.places ||
    best.places[0] > 1 ||
    report.standings.some((it) => it.value == null || it.value > best.value)
  )
    return null;
  const tied =
    best.tied_with.length > 0 && `, and cannot be told from ${best.tied_with.join(", ")}`;
  return h(
    "p",
    null,
    h("b", null, best.model),
    " leads with a mean of ",
    h("a", { href: addressOf({ at: "leaderboard" }) }, figure(best, "value")),
    tied || (best.places[1] === 1 && ", significantly ahead of the others"),
    ".",
  );
}
