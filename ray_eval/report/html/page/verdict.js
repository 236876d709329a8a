// The first screen.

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
      verdict.isGate ? [chip(verdict.kind, `gate: ${verdict.kind}`), " "] : null,
      counts.length > 0 &&
        `Primary metrics, one by one: ${counts.map((it) => `${verdict.counts[it]} ${wordFor(it)}`).join(", ")}. `,
      verdict.baseline && !verdict.isGate && "No gate acts on this comparison. ",
      `The run is ${run.state}, as of ${day(run.finished_at)} UTC.`,
    ),
    firstOf(verdict.caveats, LINES_SHOWN, bullets),
    verdict.unanswered > 0 && unansweredWarning(verdict.unanswered),
    verdict.moves.length > 0 &&
      firstOf(verdict.moves, LINES_SHOWN, (drops) => h("ul.drops", null, drops.map(drop))),
    verdict.movesInAll > verdict.moves.length &&
      note(`These are the largest of ${whole(verdict.movesInAll)}.`),
    firstOf([...verdict.doubts, ...run.notes], LINES_SHOWN, bullets),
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

const unansweredWarning = (count) =>
  h(
    "p",
    null,
    h(
      "b",
      null,
      `⚠ ${counted(count, "cell")} ${count === 1 ? "has" : "have"} no parsed answer at all.`,
    ),
    " See the ",
    h("a", { href: addressOf({ at: "statuses" }) }, "statuses"),
    ".",
  );

const wordFor = (verdict) =>
  ({ regression: "worse", improvement: "better", not_significant: "with no significant change" })[
    verdict
  ] ?? spoken(verdict);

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
          ? report.verdict.models.length !== 1 && ` ${it.model}`
          : ` ${contrastOf(it)}`,
        it.verdict === "tolerated" && [" ", chip(it.verdict)],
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
