// What made the run.

function provenanceSection() {
  const { run, provenance } = report;
  const listed = (versions) =>
    Object.entries(versions ?? {})
      .map((it) => it.join(" "))
      .join(", ");
  const marks = d3.group(
    headlines.flatMap((it) => it.marks.map((mark) => ({ ...it, mark }))),
    (it) => it.mark,
  );
  const facts = {
    Run: run.address,
    Started: `${day(run.started_at)} UTC`,
    Finished: run.finished_at ? `${day(run.finished_at)} UTC, ${run.state}` : "not yet",
    "Rescoring of": provenance.rescored_from?.id,
    Limit: provenance.limit && `${whole(provenance.limit)} samples for each benchmark`,
    Judge: provenance.judge && `${provenance.judge.name} (${provenance.judge.engine})`,
    Sandbox: listed(provenance.data.find((it) => it.sandbox)?.sandbox),
    Driver: listed(provenance.versions),
  };
  const shown = Object.entries(facts).filter(([, value]) => value);
  return [
    h(
      "dl",
      null,
      shown.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
    ),
    table("Models", provenance.models, [
      ...named("name", "model", "engine"),
      { name: "runtime", text: (it) => it.runtimes?.join("; ") ?? it.versions?.[it.engine] },
      number("GPUs", (it) => it.gpus > 0 && String(it.gpus)),
      ...named("checkpoint", "adapter", "key"),
    ]),
    table("Data", provenance.data, [
      ...named("name", "split"),
      number("rows", (it) => whole(it.rows)),
      { name: "reference copy", text: (it) => (it.scorer ? "–" : it.is_reference ? "yes" : "no") },
      number("scorer", (it) => String(it.scorer_version)),
      ...named("fingerprint", "documents", "origin"),
    ]),
    marks.size > 0 &&
      table(
        "Marks",
        [...marks],
        [
          { name: "mark", text: ([mark]) => mark, draw: ([mark]) => chip("mark", mark) },
          { name: "meaning", text: ([mark]) => report.marks[mark] },
          number("cells", ([, cells]) => whole(cells.length)),
          {
            name: "benchmarks",
            text: ([, cells]) => distinct(cells, (it) => it.benchmark).join(", "),
          },
        ],
      ),
    fold("The job", () => h("pre", { tabindex: 0 }, provenance.job)),
  ];
}
