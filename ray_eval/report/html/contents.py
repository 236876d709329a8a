"""All that a report shows, as JSON values: its verdict, its figures and their provenance."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import yaml

from ray_eval.analysis.comparing import with_verdicts
from ray_eval.analysis.gating import gate_runs
from ray_eval.analysis.measuring import drop_in_points, measure_runs
from ray_eval.analysis.pairing import CellFilter, Matches, match
from ray_eval.analysis.ranking import ranked, standings_of
from ray_eval.benchmarks import SUITES, VLUE_COLUMNS
from ray_eval.core.cell import CellName, Status, benchmark_in
from ray_eval.core.results import OVERALL, Comparison, Gate, HistoryPoint, Policy, Result
from ray_eval.report.html.excerpts import TEXT_CHARACTERS, Excerpts, encoded
from ray_eval.report.html.scan import scan_samples
from ray_eval.report.tables import MARKS, first_lines
from ray_eval.report.terminal import folded
from ray_eval.store.finished import FinishedRun
from ray_eval.store.runs import as_stored


@dataclass(frozen=True)
class Findings:
    policy: Policy
    comparisons: Sequence[Comparison]
    # The cell of `base` that each of the run's cells is set against.
    bases: Mapping[CellName, CellName]
    base: FinishedRun
    gate: Gate | None = None
    is_the_jobs: bool = False


def under_the_gate(run: FinishedRun, base: FinishedRun | None, gate: Gate) -> Findings:
    """Keep what the job's gate decided. `base` is None if the baseline's run has gone."""
    decided = (*gate.comparisons, *gate.overall)
    if base is None:
        return Findings(gate.policy, decided, {}, run, gate, is_the_jobs=True)
    matches = match(base, run, CellFilter())
    rest = replace(matches, pairs=[it for it in matches.pairs if it[1].model not in gate.verdicts])
    cells, means = with_verdicts(measure_runs(base, run, rest), gate.policy)
    comparisons = (*decided, *cells, *means)
    return Findings(gate.policy, comparisons, _bases(matches), base, gate, is_the_jobs=True)


def against(run: FinishedRun, base: FinishedRun, policy: Policy) -> Findings:
    matches = match(base, run, CellFilter())
    gate = gate_runs(base, run, matches, measure_runs(base, run, matches), policy)
    return Findings(policy, (*gate.comparisons, *gate.overall), _bases(matches), base, gate)


def within_run(run: FinishedRun) -> Findings:
    """Set a lone model's methods, and its contexts, against the first on each benchmark."""
    firsts: dict[tuple[str, ...], CellName] = {}
    pairs = []
    for cell in run.cells:
        by_method = firsts.setdefault((cell.benchmark, "context", cell.context), cell)
        by_context = firsts.setdefault((cell.benchmark, "method", cell.method), cell)
        if (base := by_context if by_method == cell else by_method) != cell:
            pairs.append((base, cell))
    matches = Matches(pairs, (), (), ())
    cells, means = with_verdicts(measure_runs(run, run, matches), Policy())
    return Findings(Policy(), (*cells, *means), _bases(matches), run)


def _bases(matches: Matches) -> dict[CellName, CellName]:
    return {cell: base for base, cell in matches.pairs}


_LINES = 40
_LINE_CHARACTERS = 600


def verdict_of(findings: Findings, run: FinishedRun, shown: Sequence[str]) -> dict[str, Any]:
    """Give the verdict on all of `run`, though only some of its models may be shown."""
    gate, prefixes = findings.gate, tuple(f"{model}/" for model in run.models)
    failures = [it for it in run.results.failures if it.startswith(prefixes)]
    compared = (*gate.comparisons, *gate.overall) if gate else findings.comparisons
    primary = [it for it in compared if it.primary]
    moves = sorted(
        (
            it
            for it in primary
            if it.verdict in ("regression", "tolerated" if gate else "improvement")
        ),
        key=lambda it: (
            it.verdict == "tolerated",
            it.benchmark != OVERALL,
            -abs(drop_in_points(it)),
        ),
    )
    verdicts = gate.verdicts if gate else {}
    return {
        "kind": gate.verdict if gate else "inconclusive" if failures else "none",
        "title": _of_gate(gate, moves) if gate else _of_lone_model(primary, moves),
        "isGate": findings.is_the_jobs,
        "baseline": gate and _baseline(gate),
        "models": [(model, verdicts[model]) for model in shown if model in verdicts],
        "moves": [vars(it) | {"notes": []} for it in moves[:_LINES]],
        "movesInAll": len(moves),
        "counts": Counter(it.verdict for it in primary if it.benchmark != OVERALL),
        "caveats": clipped(gate.caveats if gate else ()),
        "doubts": clipped([*(gate.doubts if gate else ()), *failures]),
        "unanswered": _unanswered(run),
    }


def _unanswered(run: FinishedRun) -> int:
    """Count the cells that were scored without one parsed answer."""
    wholes = [it for it in run.results.results if it.subset == "all" and it.n]
    # A reply on which the judge failed did have an answer.
    answered = (Status.OK, Status.JUDGE_FAILED)
    empty = {it.cell for it in wholes if not any(it.counts.get(status) for status in answered)}
    return len(empty.intersection(run.cells))


def clipped(lines: Sequence[str]) -> list[str]:
    return first_lines(lines, _LINES, _LINE_CHARACTERS)


def _baseline(gate: Gate) -> str:
    """Name the baseline by its model, its run or both, whichever tells it from the candidates."""
    models = {it.base_model for it in gate.comparisons}
    base, candidate = (
        it.rpartition("/runs/")[2].partition("@")[0] for it in (gate.base, gate.candidate)
    )
    if len(models) != 1:
        return f"run {base}"
    return models.pop() + f" in run {base}" * (base != candidate)


def _of_gate(gate: Gate, moves: Sequence[Comparison]) -> str:
    def named(models: Sequence[str]) -> str:
        return " and ".join(models) if 0 < len(models) <= 2 else f"{len(models)} models"

    if gate.verdict == "inconclusive":
        return f"No telling whether anything got worse than {_baseline(gate)}"
    if gate.verdict == "pass":
        return f"No regression in {named(list(gate.verdicts))} against {_baseline(gate)}"
    worse = list(dict.fromkeys(it.model for it in moves if it.verdict == "regression"))
    return f"{named(worse)} {'is' if len(worse) == 1 else 'are'} worse than {_baseline(gate)}"


def _of_lone_model(primary: Sequence[Comparison], moves: Sequence[Comparison]) -> str:
    if not primary:
        return "No baseline to compare with"
    if not moves:
        return "No significant difference between methods or contexts"
    it = moves[0]
    sides = (
        (it.method, it.base_method)
        if it.method != it.base_method
        else (it.context, it.base_context)
    )
    winner, loser = sides if it.verdict == "improvement" else sides[::-1]
    where = OVERALL if it.benchmark == OVERALL else f"on {it.benchmark}"
    return f"{winner or 'No context'} beats {loser or 'no context'} {where}"


_JOB_CHARACTERS = 100_000


def provenance_of(run: FinishedRun) -> dict[str, Any]:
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
_POINTS = 40
_ATTEMPTS = 20
_OF_HISTORY = (
    *("benchmark", "method", "context", "metric", "unit", "model", "run", "started_at"),
    *("value", "ci_low", "ci_high", "n", "changed"),
)


def contents_of(
    run: FinishedRun,
    findings: Findings,
    history: Sequence[HistoryPoint],
    notes: Sequence[str],
    withheld: Collection[str] = (),
) -> dict[str, Any]:
    """The figures take at most half of the room, and the samples the rest.

    The benchmarks that are `withheld` have no samples in it.
    """
    shown = run
    while len(shown.cells) > _CELLS:
        shown = _halved(shown, findings)
    while True:
        cut = (
            f"To stay small, this report has {len(shown.cells):,} of the run's {len(run.cells):,} "
            "cells. `ray-eval show` and `ray-eval compare` have them all."
        )
        figures, excerpts = _figures(shown, findings, history, withheld)
        figures["verdict"] = verdict_of(findings, run, shown.models)
        figures["run"]["notes"] = clipped([*notes, *[cut] * (shown is not run)])
        if (size := len(encoded(figures))) <= BYTES // 2 or len(shown.cells) <= 2:
            excerpts.fit(BYTES - size)
            return figures | {"groups": excerpts.to_list()}
        shown = _halved(shown, findings)


def _figures(
    run: FinishedRun, findings: Findings, history: Sequence[HistoryPoint], withheld: Collection[str]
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
    in_series = {name for names in run.manifest.series or () for name in names}
    is_custom = findings.gate and findings.base.run.uri == run.run.uri and bases
    figures = {
        "run": {"id": run.run.id, "address": run.run.uri}
        | {
            name: getattr(run.manifest, name)
            for name in ("name", "state", "started_at", "finished_at")
        },
        "policy": {"level": findings.policy.level, "correction": findings.policy.correction},
        "baseModel": findings.base.models[0] if is_custom else None,
        "baseAddress": findings.base.run.uri,
        "models": {name: run.manifest.models[name].gpus for name in run.models},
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
        "vlueColumns": VLUE_COLUMNS,
        "limits": {"characters": TEXT_CHARACTERS, "points": _POINTS},
    }
    return figures, found.excerpts


def _shown(compared: Sequence[Comparison], run: FinishedRun) -> Iterable[dict[str, Any]]:
    for it in compared:
        if it.model in run.models and (it.benchmark == OVERALL or it.cell in run.metrics):
            yield vars(it) | {"notes": clipped(it.notes) if it.primary else []}


def _history(
    points: Sequence[HistoryPoint], headlines: Mapping[CellName, Result], run: FinishedRun
) -> Iterable[dict[str, Any]]:
    wanted = {(cell.column, it.metric) for cell, it in headlines.items()}
    unpicked = run.manifest.models.keys() - set(run.models)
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


def _timings(run: FinishedRun) -> list[dict[str, Any]]:
    unpicked = run.manifest.models.keys() - set(run.models)
    return [
        asdict(replace(it, models=tuple(one for one in it.models if one.model not in unpicked)))
        for it in run.results.timings[-_ATTEMPTS:]
    ]


def _packed(rows: Iterable[Mapping[str, Any]]) -> list[list[Any]]:
    """List the names once, and then each row's values."""
    listed = list(rows)
    return [list(listed[0]), *(list(row.values()) for row in listed)] if listed else [[]]


def _halved(run: FinishedRun, findings: Findings) -> FinishedRun:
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
