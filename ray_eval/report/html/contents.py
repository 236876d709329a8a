"""All that a report shows, as JSON values: its verdict, its figures and their provenance."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import yaml

from ray_eval.analysis.ranking import ranked, standings_of
from ray_eval.analysis.setups import changes_between, kinds_of
from ray_eval.analysis.trends import Trend
from ray_eval.benchmarks import SUITES, VLUE_COLUMNS
from ray_eval.core.cell import benchmark_in
from ray_eval.core.results import OVERALL, Comparison
from ray_eval.report.findings import Findings
from ray_eval.report.html.excerpts import TEXT_CHARACTERS, Excerpts, encoded
from ray_eval.report.html.scan import scan_samples
from ray_eval.report.summary import Summary, clipped
from ray_eval.report.tables import MARKS
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import as_stored

_JOB_CHARACTERS = 100_000


def provenance_of(run: ScoredRun) -> dict[str, Any]:
    manifest, benchmarks = run.manifest, {cell.benchmark_name for cell in run.cells}
    specs = manifest.entries
    job = yaml.safe_dump(manifest.job, sort_keys=False, allow_unicode=True)
    return {
        "job": job[:_JOB_CHARACTERS]
        + "\n# The rest is in run.json." * (len(job) > _JOB_CHARACTERS),
        "versions": manifest.versions,
        "models": [
            {"name": name, "model": specs[name]["model"], **as_stored(manifest.models[name])}
            for name in run.models
        ],
        "data": [
            {"name": label, **as_stored(it)}
            for label, it in manifest.data.items()
            if benchmark_in(label) in benchmarks
        ],
        **{name: as_stored(manifest).get(name) for name in ("judge", "limit", "rescored_from")},
    }


# With the scripts and the page around them, the file stays under 15 MB.
BYTES = 13_500_000
_CELLS = 2000
# The most points of one line in the history, and of all together.
_POINTS, _POINTS_IN_ALL = 40, 20_000
_ATTEMPTS = 20
_OF_HISTORY = (
    *("benchmark", "method", "context", "metric", "unit", "lower_is_better", "model"),
    *("value", "ci_low", "ci_high", "n"),
)


def contents_of(
    findings: Findings,
    summary: Summary,
    notes: Sequence[str],
    withheld: Collection[str] = (),
) -> dict[str, Any]:
    """The figures take at most half of the room, and the samples the rest.

    The benchmarks that are `withheld` have no samples in it.
    """
    shown = run = findings.run
    while len(shown.cells) > _CELLS:
        shown = _halved(shown, findings)
    while True:
        cut = (
            f"To stay small, this report has {len(shown.cells):,} of the run's {len(run.cells):,} "
            "cells. `ray-eval show` and `ray-eval compare` have them all."
        )
        figures, excerpts = _figures(shown, findings, withheld)
        # The verdict is on all of the run, though only some of its models may be shown.
        verdicts = {it: summary.verdicts[it] for it in shown.models if it in summary.verdicts}
        figures["verdict"] = asdict(summary) | {"models": list(verdicts.items())}
        del figures["verdict"]["verdicts"]
        figures["run"]["notes"] = clipped([*notes, *[cut] * (shown is not run)])
        if (size := len(encoded(figures))) <= BYTES // 2 or len(shown.cells) <= 2:
            excerpts.fit(BYTES - size)
            return figures | {"groups": excerpts.to_list()}
        shown = _halved(shown, findings)


def _figures(
    run: ScoredRun, findings: Findings, withheld: Collection[str]
) -> tuple[dict[str, Any], Excerpts]:
    firsts = run.results.headlines
    headlines = {cell: firsts[cell] for cell in run.cells}
    standings = standings_of(headlines)
    bases = {cell: findings.bases[cell] for cell in run.cells if cell in findings.bases}
    found = scan_samples(run, findings.base, bases, standings, BYTES, withheld)
    standings, unbeaten = ranked(standings, found.neighbour_comparisons, findings.policy)
    results = [it for it in run.results.results if it.model in run.models]
    numbers = {id(it): number for number, it in enumerate(results)}
    for described, (cell, headline) in zip(found.cells, headlines.items(), strict=False):
        described |= {"headline": numbers[id(headline)], "isUnbeaten": cell in unbeaten}
    base = findings.base
    is_a_model = base.run == run.run and len(base.models) < len(run.models)
    figures = {
        "run": {"id": run.run.id, "address": run.run.uri}
        | {
            name: getattr(run.manifest, name)
            for name in ("name", "state", "started_at", "finished_at")
        },
        "policy": {"level": findings.policy.level, "correction": findings.policy.correction},
        "baseModel": base.models[0] if is_a_model else None,
        "baseAddress": base.run.uri,
        "models": {name: run.manifest.models[name].gpus for name in run.models},
        "cells": found.cells,
        "standings": [vars(it) for it in standings],
        "results": _packed(map(vars, results)),
        "comparisons": _packed(_shown(findings.comparisons, run)),
        "history": _packed(_history(findings.trends.lines, run)),
        "timings": [*map(asdict, run.timings[-_ATTEMPTS:])],
        "provenance": provenance_of(run),
        "marks": MARKS,
        "suites": SUITES,
        "vlueColumns": VLUE_COLUMNS,
        "limits": {"characters": TEXT_CHARACTERS, "points": _POINTS},
    }
    return figures, found.excerpts


def _shown(compared: Sequence[Comparison], run: ScoredRun) -> Iterable[dict[str, Any]]:
    for it in compared:
        if it.model in run.models and (it.benchmark == OVERALL or it.cell in run.metrics):
            yield vars(it) | {"notes": clipped(it.notes) if it.primary else []}


def _history(lines: Sequence[Trend], run: ScoredRun) -> Iterable[dict[str, Any]]:
    """Give each line's last points, unless this is the job's first run and has no series."""
    columns = {cell.column for cell in run.cells}
    lines = [it for it in lines if it.points[0].result.cell.column in columns]
    if not any(it.points[1:] or it.points[0].run.run != run.run for it in lines):
        return
    most = min(max(_POINTS_IN_ALL // len(lines), 2), _POINTS)
    for line in lines:
        points = line.points[-most:]
        for before, it in zip([points[0], *points], points, strict=False):
            yield {name: getattr(it.result, name) for name in _OF_HISTORY} | {
                "line": line.name,
                "axis": line.axis,
                "step": it.checkpoint.step,
                "run": it.run.run.id,
                "started_at": it.run.manifest.age,
                "changed": kinds_of(changes_between(before.setup, it.setup))
                if it is not before
                else (),
            }


def _packed(rows: Iterable[Mapping[str, Any]]) -> list[list[Any]]:
    """List the names once, and then each row's values."""
    listed = list(rows)
    return [list(listed[0]), *(list(row.values()) for row in listed)] if listed else [[]]


def _halved(run: ScoredRun, findings: Findings) -> ScoredRun:
    """Drop half of the columns or of the models, whichever are more, but keep regressions."""
    drops = [it for it in findings.comparisons if it.verdict == "regression"]
    columns = list(dict.fromkeys(cell.column for cell in run.cells))
    if len(columns) >= len(run.models):
        needed = {it.cell.column for it in drops}
        gone = set(sorted(columns, key=lambda it: it not in needed)[(len(columns) + 1) // 2 :])
        kept = tuple(it for it in run.results.results if it.cell.column not in gone)
        return replace(run, results=replace(run.results, results=kept))
    needed = {it.model for it in drops}
    ordered = sorted(run.models, key=lambda it: (it not in findings.base.models, it not in needed))
    return replace(run, models=ordered[: max(len(ordered) // 2, 2)])
