"""A run as an experiment tracker takes it: for each model, named figures at a step."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_eval.core.keys import digest
from ray_eval.core.results import Result
from ray_eval.store.finished import ScoredRun
from ray_eval.store.run_index import facts_of
from ray_eval.store.runs import REPORT, is_done, read_gate

# MLflow takes 250, of which an interval's suffix and a hash need some.
_NAME_CHARACTERS = 220


@dataclass(frozen=True)
class Record:
    """One model's results."""

    model: str
    # The name of its training run, or its own if it has no step.
    group: str
    # A hash that all records of one curve share. Without a step, other figures are another curve.
    curve: str
    step: int
    # By metric, its value and the ends of its interval, each under its own name.
    figures: Mapping[str, Mapping[str, float]]
    # Where the figures came from.
    facts: Mapping[str, str]


def records_of(run: ScoredRun) -> tuple[list[Record], int]:
    """Also count the models that are left out, since a rerun will give them other figures."""
    manifest, gate = run.manifest, read_gate(run.run)
    facts, checkpoints = facts_of(manifest), manifest.checkpoints
    # A trial must not put its points on the real curve.
    trial = " (simulated)" * facts.is_simulated + f" (limit {facts.limit})" * bool(facts.limit)
    is_final = is_done(run.run, manifest)
    limits = {name: it.limit for name, it in manifest.prompts.items() if it.limit != facts.limit}
    records = []
    for model in run.models:
        results = [it for it in run.results.results if it.model == model]
        if not is_final and any(it.unscored for it in results):
            continue
        figures, it = _figures(results, limits), checkpoints[model]
        is_stepped = it.step is not None
        place = (it.training_run, it.source) if is_stepped else (model, figures)
        records.append(
            Record(
                model=model + trial,
                group=(it.training_run if is_stepped else model) + trial,
                curve=digest(manifest.name, trial, *place),
                step=it.step or 0,
                figures=figures,
                facts={
                    "job": manifest.name,
                    "run": run.run.uri,
                    "checkpoint": manifest.entries[model]["model"],
                    "marks": ", ".join(sorted({mark for it in results for mark in it.marks})),
                    "gate": gate.verdicts.get(model, "") if gate else "",
                },
            )
        )
    return records, len(run.models) - len(records)


@contextmanager
def report_file(run: ScoredRun) -> Iterator[Path | None]:
    """Give a copy of the run's report on this machine, or None if it has none."""
    with TemporaryDirectory() as folder:
        if data := run.run.store.get(run.run.key(REPORT)):
            Path(folder, REPORT).write_bytes(data)
        yield Path(folder, REPORT) if data else None


def _figures(
    results: Sequence[Result], limits: Mapping[str, int | None]
) -> dict[str, dict[str, float]]:
    """`limits` has the tasks' own by column. A figure over fewer samples gets another name."""

    def parts_of(it: Result) -> list[str]:
        limit = f"limit {count}" if (count := limits.get(it.cell.column)) else ""
        subset = "" if it.subset == "all" else it.subset
        return [it.benchmark, it.method, it.context, limit, subset, it.metric]

    parts = [*map(parts_of, results)]
    names = ["/".join(map(_plain, filter(None, own))) for own in parts]
    uses, found = Counter(names), {}
    for it, own, name in zip(results, parts, names, strict=True):
        if uses[name] > 1 or len(name) > _NAME_CHARACTERS:
            name = f"{name[:_NAME_CHARACTERS]}_{digest(own)[:8]}"
        values = {name: it.value, f"{name}_ci_low": it.ci_low, f"{name}_ci_high": it.ci_high}
        if it.value is not None:
            found[name] = {key: value for key, value in values.items() if value is not None}
    return found


def _plain(text: str) -> str:
    """Keep the letters and digits, which both services accept, and join them by underscores."""
    return "_".join(re.findall(r"\w+", text.replace("@", " at "))) or "_"
