"""All that a report shows, as JSON values, within its size."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ray_eval.analysis.ranking import ranked, standings_of
from ray_eval.benchmarks import SUITES
from ray_eval.benchmarks.vlue import COLUMNS
from ray_eval.core.cell import CellName
from ray_eval.core.comparison import OVERALL, Comparison
from ray_eval.core.history import HistoryPoint
from ray_eval.core.results import Result
from ray_eval.report.history import folded
from ray_eval.report.html.document import encoded
from ray_eval.report.html.excerpts import TEXT_CHARACTERS, Excerpts
from ray_eval.report.html.findings import Findings
from ray_eval.report.html.provenance import provenance_of
from ray_eval.report.html.survey import survey
from ray_eval.report.html.verdict import clipped, verdict_of
from ray_eval.report.tables import MARKS
from ray_eval.store.finished import Finished

# With the scripts and the page around them, the file stays under 15 MB.
BYTES = 13_500_000
_CELLS = 2000
_POINTS = 40
_ATTEMPTS = 20
_OF_HISTORY = (
    *("benchmark", "method", "context", "metric", "unit", "model", "run", "started_at"),
    *("value", "ci_low", "ci_high", "n", "changed"),
)


def contents_of(
    run: Finished, findings: Findings, history: Sequence[HistoryPoint], notes: Sequence[str]
) -> dict[str, Any]:
    """The figures take at most half of the room, and the samples the rest."""
    shown = run
    while len(shown.cells) > _CELLS:
        shown = _halved(shown, findings)
    while True:
        cut = (
            f"To stay small, this report has {len(shown.cells):,} of the run's {len(run.cells):,} "
            "cells. `ray-eval show` and `ray-eval compare` have them all."
        )
        figures, excerpts = _figures(shown, findings, history)
        figures["verdict"] = verdict_of(findings, run, shown.models)
        figures["run"]["notes"] = clipped([*notes, *[cut] * (shown is not run)])
        if (size := len(encoded(figures))) <= BYTES // 2 or len(shown.cells) <= 2:
            excerpts.fit(BYTES - size)
            return figures | {"groups": excerpts.to_list()}
        shown = _halved(shown, findings)


def _figures(
    run: Finished, findings: Findings, history: Sequence[HistoryPoint]
) -> tuple[dict[str, Any], Excerpts]:
    headlines = _headlines(run)
    standings = standings_of(headlines)
    bases = {cell: findings.bases[cell] for cell in run.cells if cell in findings.bases}
    found = survey(run, findings.base, bases, standings, BYTES)
    standings, unbeaten = ranked(standings, found.duels, findings.policy)
    results = [it for it in run.results.results if it.model in run.models]
    numbers = {id(it): number for number, it in enumerate(results)}
    for described, (cell, headline) in zip(found.cells, headlines.items(), strict=False):
        described |= {"headline": numbers[id(headline)], "isUnbeaten": cell in unbeaten}
    in_series = {name for names in run.record.get("series") or () for name in names}
    is_own = findings.gate and findings.base.run.uri == run.run.uri and bases
    figures = {
        "run": {"id": run.run.id, "address": run.run.uri}
        | {name: run.record[name] for name in ("name", "state", "started_at", "finished_at")},
        "policy": {"level": findings.policy.level, "correction": findings.policy.correction},
        "baseModel": findings.base.models[0] if is_own else None,
        "baseAddress": findings.base.run.uri,
        "models": {name: run.record["models"][name]["gpus"] for name in run.models},
        "cells": found.cells,
        "standings": [vars(it) for it in standings],
        "results": _packed(map(vars, results)),
        "comparisons": _packed(_shown(findings.comparisons, run)),
        "history": _packed(_history(history, headlines, run)),
        "checkpoints": [it for it in run.models if it in in_series],
        "timings": _timings(run),
        "provenance": provenance_of(run),
        "marks": MARKS,
        "suites": SUITES,
        "vlueColumns": COLUMNS,
        "limits": {"characters": TEXT_CHARACTERS, "points": _POINTS},
    }
    return figures, found.excerpts


def _headlines(run: Finished) -> dict[CellName, Result]:
    firsts = run.results.headlines
    return {cell: firsts[cell] for cell in run.cells}


def _shown(compared: Sequence[Comparison], run: Finished) -> Iterable[dict[str, Any]]:
    for it in compared:
        if it.model in run.models and (it.benchmark == OVERALL or it.cell in run.metrics):
            yield vars(it) | {"notes": clipped(it.notes) if it.primary else []}


def _history(
    points: Sequence[HistoryPoint], headlines: Mapping[CellName, Result], run: Finished
) -> Iterable[dict[str, Any]]:
    wanted = {(cell.column, it.metric) for cell, it in headlines.items()}
    unpicked = run.record["models"].keys() - set(run.models)
    series = defaultdict(list)
    for it in points:
        if (
            it.subset == "all"
            and (it.cell.column, it.metric) in wanted
            and it.model not in unpicked
        ):
            series[it.cell.column].append(it)
    for members in series.values():
        for first, *again in folded(members)[-_POINTS:]:
            last = again[-1] if again else first
            yield {name: getattr(first, name) for name in _OF_HISTORY} | {"last_run": last.run}


def _timings(run: Finished) -> list[dict[str, Any]]:
    unpicked = run.record["models"].keys() - set(run.models)
    return [
        asdict(replace(it, models=tuple(one for one in it.models if one.model not in unpicked)))
        for it in run.results.timings[-_ATTEMPTS:]
    ]


def _packed(rows: Iterable[Mapping[str, Any]]) -> list[list[Any]]:
    """The names once, and then each row's values."""
    listed = list(rows)
    return [list(listed[0]), *(list(row.values()) for row in listed)] if listed else [[]]


def _halved(run: Finished, findings: Findings) -> Finished:
    """With half of its columns or of its models, whichever are more. What dropped stays."""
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
