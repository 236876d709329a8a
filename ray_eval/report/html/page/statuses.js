// How samples ended.

// From this share of a cell's samples on, failures are taken to drive its score.
const WORRYING = 0.05;
const FAILING_SHOWN = 15;
const statusColour = d3.scaleOrdinal(FAILURES, [
  "#e08a1e",
  "#a463f2",
  "#4269d0",
  "#9c6b4e",
  "#c9483f",
]);

const sampleCount = (it) => it.n + d3.sum(UNSCORED, (status) => it.counts[status]);
const failedShare = (it) => d3.sum(FAILURES, (status) => it.counts[status]) / sampleCount(it);

/** Why a result should not be taken at its word, if there is a reason. */
function trouble(it) {
  const unscored = d3.sum(UNSCORED, (status) => it.counts[status]);
  const commonest = d3.greatest(FAILURES.slice(0, 3), (status) => it.counts[status]);
  const unanswered = (it.n - it.counts.ok) / it.n;
  return [
    unanswered >= WORRYING &&
      `${share(unanswered)} have no answer, most of them ${spoken(commonest)}`,
    unscored > 0 && `${counted(unscored, "sample")} unscored`,
  ]
    .filter(Boolean)
    .join("; ");
}

function statusesSection() {
  const worstFirst = d3.sort(headlines, (it) => -failedShare(it));
  const failing = worstFirst.filter((it) => failedShare(it) > 0);
  const troubled = worstFirst.filter(trouble);
  const warning = (it) => [
    h("a", { href: samplesOf(it, { status: "failed" }) }, cellOf(it)),
    `: ${trouble(it)}`,
  ];
  const count = (status) =>
    number(
      spoken(status),
      (it) => it.counts[status] > 0 && whole(it.counts[status]),
      (it) => status !== "excluded" && samplesOf(it, { status }),
    );
  return [
    note(
      failing.length
        ? "A sample with no answer scores as a missing one. An error or a judge's failure is not scored."
        : "Every sample ended with an answer.",
    ),
    troubled.length > 0 &&
      h(
        "div.callout",
        null,
        h("b", null, `⚠ Failures bear on the score of ${counted(troubled.length, "cell")}`),
        firstOf(troubled, LINES_SHOWN, (shown) => bullets(shown.map(warning))),
      ),
    failing.length > 0 && [
      firstOf(failing, FAILING_SHOWN, failureBars),
      legend(
        FAILURES.filter((status) => failing.some((it) => it.counts[status])),
        statusColour,
      ),
    ],
    fold("Status counts of every cell", () =>
      table("Statuses", worstFirst, [
        ...named("model", "benchmark", "method", "context"),
        ...["ok", ...FAILURES, "excluded"].map(count),
      ]),
    ),
  ];
}

function failureBars(cells) {
  const parts = cells.flatMap((it) =>
    FAILURES.filter((status) => it.counts[status]).map((status) => ({ ...it, status })),
  );
  return chart("The share of samples that failed", (width) => ({
    ...rowsOf(cells.map(cellOf), width),
    x: { ...axis("share of samples", width), tickFormat: ".1~%" },
    color: { type: "identity" },
    marks: Plot.barX(parts, {
      y: cellOf,
      x: (it) => it.counts[it.status] / sampleCount(it),
      fill: (it) => statusColour(it.status),
      href: (it) => samplesOf(it, { status: it.status }),
      title: (it) => `${cellOf(it)}\n${whole(it.counts[it.status])} ${spoken(it.status)}`,
      insetTop: 2,
      insetBottom: 2,
    }),
  }));
}
