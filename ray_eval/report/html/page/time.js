// Where the run's time went.

const STAGES = {
  "start-up": "start_seconds",
  generating: "generating_seconds",
  idle: "idle_seconds",
};
const stageColour = d3.scaleOrdinal(Object.keys(STAGES), ["#e08a1e", "#4269d0", "#9498a0"]);

function timeSection() {
  const { timings } = report;
  if (!timings.length) return null;
  const lasted = (seconds) => `${whole(Math.round(seconds))} s`;
  const total = (name) => lasted(d3.sum(timings, (it) => it[name]));
  const uses = timings.flatMap((it, index) =>
    it.models.map((use) => ({ ...use, attempt: timings.length > 1 && `attempt ${index + 1}` })),
  );
  const replicas = uses.flatMap((use) => use.replicas.map((it) => ({ ...use, ...it })));
  const seconds = ([stage, name]) => number(`${stage} seconds`, (it) => it[name].toFixed(1));
  return [
    note(
      `The run took ${total("seconds")}, of which ${total("preparing_seconds")} preparing and `,
      `${total("finalising_seconds")} finalising.`,
    ),
    replicas.length > 0 && [
      firstOf(replicas, BARS_SHOWN, stageBars),
      legend(Object.keys(STAGES), stageColour),
    ],
    fold("Replicas and cache hits", () => [
      replicas.length > 0 &&
        table("Replicas", replicas, [
          ...named("attempt", "model", "replica", "start"),
          ...Object.entries(STAGES).map(seconds),
          number("slots busy", (it) => share(it.slots_busy)),
          number("tokens/s", (it) => whole(Math.round(it.tokens_per_second))),
        ]),
      table("Cache hits", uses, [
        ...named("attempt", "model"),
        number("samples", (it) => whole(it.samples)),
        number("from the cache", (it) => whole(it.cached)),
      ]),
    ]),
  ];
}

function stageBars(replicas) {
  const labelOf = (it) => [it.attempt, it.model, it.replica].filter(Boolean).join(" · ");
  const parts = replicas.flatMap((it) =>
    Object.entries(STAGES).map(([stage, name]) => ({ ...it, stage, seconds: it[name] })),
  );
  return chart("Each replica's seconds", (width) => ({
    ...rowsOf(replicas.map(labelOf), width),
    x: axis("seconds", width),
    color: { type: "identity" },
    marks: [
      Plot.barX(parts, {
        x: "seconds",
        y: labelOf,
        fill: (it) => stageColour(it.stage),
        title: (it) => `${labelOf(it)}, ${it.start}\n${it.stage} ${it.seconds.toFixed(1)} s`,
      }),
    ],
  }));
}
