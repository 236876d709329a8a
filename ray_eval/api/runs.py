"""The commands that read stored runs: `show`, `status`, `history`, `compare` and `samples`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.analysis.comparing import comparisons_of
from ray_eval.analysis.measuring import measure_runs
from ray_eval.analysis.pairing import CellFilter, Pairs, match, pair_up, side_of
from ray_eval.analysis.partial import open_so_far
from ray_eval.analysis.setups import points_of
from ray_eval.config.sections import read_policy
from ray_eval.core.cell import CellName, Status
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.results import Comparisons, History, ModelStatus, Results, RunStatus
from ray_eval.core.sample import repeat_id
from ray_eval.core.scorer import Metric
from ray_eval.store import Address, checked_store, heartbeats, in_parallel, runs
from ray_eval.store.finished import ScoredRun, chosen, find_run, finished_or_why, open_finished
from ray_eval.store.heartbeats import Heartbeat
from ray_eval.store.runs import Manifest, Run, read_gate
from ray_eval.store.tables import SAMPLES


def show(run: Address) -> Results:
    """Return the results of `<store>/runs/<run-id>` or `<store>/latest`. `@name` picks a model.

    Those of an unfinished run are of the samples scored so far, and have the mark `partial`.
    """
    return results_of(open_so_far(run))


def results_of(found: ScoredRun) -> Results:
    if found.overtaken:
        print(f"warning: {found.overtaken}", file=sys.stderr)
    own = (it for it in found.results.results if it.model not in found.unpicked)
    shown, gate = found.manifest.with_steps(own), read_gate(found.run)
    return replace(found.results, results=shown, gate=gate, timings=found.timings)


def status(run: Address) -> RunStatus:
    """Say how a run is going. Here `<store>/latest` is the newest run in any state."""
    found, manifest, model = find_run(run, latest_is_complete=False)
    beats = heartbeats.read_all(found)
    # Read again, since a driver that has just finished takes its heartbeat away.
    manifest = runs.read_manifest(found) or manifest
    origin = manifest.rescored_from.id if manifest.rescored_from else None
    silent = RunStatus(
        run=found.uri, state="dead", rescored_from=origin, started_at=manifest.started_at
    )
    if beats and not runs.is_complete(manifest):
        return _with_heartbeat(silent, beats[-1], model)
    if manifest.state == "running":
        return silent
    results = runs.read_results(found)
    return replace(
        silent,
        state=manifest.state,
        finished_at=manifest.finished_at,
        models=tuple(it for it in _totals(manifest, results) if model in (None, it.model)),
        failures=results.failures,
    )


def _with_heartbeat(silent: RunStatus, beat: Heartbeat, model: str | None) -> RunStatus:
    shown = [it for it in beat.models if model in (None, it.model)]
    causes = [f"{it.model}: {it.cause}" for it in shown if it.cause]
    return replace(
        silent,
        state=beat.ending or ("running" if beat.is_live else "dead"),
        driver=f"process {beat.pid} on {beat.host}",
        heard_at=datetime.fromtimestamp(beat.at, UTC).isoformat(timespec="microseconds"),
        models=tuple(
            ModelStatus(
                model=it.model,
                state=it.state if beat.is_live or it.ended else "stopped",
                total=it.total,
                answered=it.stored + it.generated,
                failed=it.failed,
                samples_per_second=it.samples_per_second if beat.is_live else None,
                seconds_left=it.seconds_left if beat.is_live else None,
            )
            for it in shown
        ),
        failures=tuple(filter(None, [*causes, beat.error])),
        events=beat.events,
    )


def _totals(manifest: Manifest, results: Results) -> Iterator[ModelStatus]:
    cells = [it for cell, it in results.headlines.items() if str(cell) in manifest.cells]
    for model in manifest.models:
        own = [it for it in cells if it.model == model]
        total = sum(it.counts[status] for it in own for status in Status)
        failed = sum(it.unscored for it in own)
        state = "incomplete" if failed else "done"
        yield ModelStatus(
            model=model, state=state, total=total, answered=total - failed, failed=failed
        )


def history(
    store: Address,
    *,
    model: str | None = None,
    benchmark: str | None = None,
    method: str | None = None,
    context: str | None = None,
    metric: str | None = None,
    subset: str = "all",
) -> History:
    """Return the results of every finished run. `model` may be a pattern, such as `step-*`."""
    opened = checked_store(store)
    if not (ids := opened.folders("runs")):
        raise InputError(f"{opened.uri} holds no run. Check the store's address.")
    read = in_parallel(finished_or_why, [Run(opened, run_id) for run_id in ids])
    runs = [it for it in read if isinstance(it, ScoredRun)]
    runs.sort(key=lambda it: (it.manifest.age, it.manifest.started_at))
    points = list(points_of(runs))
    if points:
        cells = {it.cell for it in points}
        cells = set(chosen(cells, benchmark=benchmark, method=method, context=context))
        points = [it for it in points if it.cell in cells]
    for part, name in (("model", model), ("metric", metric), ("subset", subset)):
        if name is not None and (known := {getattr(it, part) for it in points}):
            wanted = {it for it in known if it == name or fnmatchcase(it, name)}
            if not (points := [it for it in points if getattr(it, part) in wanted]):
                raise InputError(unknown(part, name, known))
    notes = tuple(f"left out: {it}" for it in read if isinstance(it, str))
    return History(store=opened.uri, points=tuple(points), notes=notes)


def compare(
    base: Address,
    candidate: Address | None = None,
    *,
    method: str | None = None,
    context: str | None = None,
    base_method: str | None = None,
    base_context: str | None = None,
    subsets: bool = False,
    level: float = 0.05,
    correction: str = "holm",
) -> Comparisons:
    """Return every metric of the cells that match, over the samples that both have.

    `method` and `context` narrow the candidate's cells. Each is set against the base's cell of the
    same method and context, or of `base_method` and `base_context`. With no `candidate`, both
    sides are of the run `base`.
    """
    policy = read_policy({"level": level, "correction": correction})
    before = open_finished(base)
    after = open_finished(candidate) if candidate else before
    matches = match(before, after, CellFilter(method, context, base_method, base_context))
    measured = measure_runs(before, after, matches, subsets=subsets)
    return comparisons_of(before, after, matches, measured, policy)


SampleRow = dict[str, Any]

_FLIPS = {"gained": ("gained",), "lost": ("lost",), "any": ("gained", "lost")}
_OF_BASE = ("model", "method", "context", "status", "reply", "prediction", "scores")
_ROWS_AT_ONCE = 64


def samples(
    run: Address,
    *,
    benchmark: str | None = None,
    method: str | None = None,
    context: str | None = None,
    subset: str | None = None,
    status: Sequence[str] = (),
    ids: Sequence[str] = (),
    against: Address | None = None,
    base_method: str | None = None,
    base_context: str | None = None,
    flip: str | None = None,
    metric: str | None = None,
) -> Iterator[SampleRow]:
    """Return the stored rows as JSON values, read a few at a time.

    With a base, which is chosen as in `compare`, only rows that pair are given. Each then has its
    partner's outcome as `base_*`, and its `flip` under `metric`, by default the primary one.
    """
    wanted = {"status": _several(status), "id": _several(ids), "subset": _several(subset or ())}
    for kind, names, known in (("status", wanted["status"], Status), ("flip", [flip], _FLIPS)):
        if strange := [it for it in names if it is not None and it not in [*known]]:
            raise InputError(unknown(kind, strange[0], map(str, known)))
    found = open_so_far(run)
    if found.is_partial:
        print(f"warning: partial, since {found.run.uri} is not finished", file=sys.stderr)
    cells = chosen(found.cells, benchmark=benchmark, method=method, context=context)
    wanted["id"] += _repeats_of(wanted["id"], found)
    if subset is not None:
        subsets = {it.subset for it in found.results.results if it.cell in cells} - {"all"}
        if subset not in subsets:
            raise InputError(unknown("subset", subset, subsets))
    if against is None and base_method is None and base_context is None:
        if flip or metric:
            raise InputError("a flip is from one side to another. Add --against RUN@name.")
        groups = (it for cell in cells for it in _row_groups(found, cell, wanted))
        return (row for group in groups for row in _as_json(group))

    base = open_so_far(against) if against else found
    matches = match(base, found, CellFilter(method, context, base_method, base_context))
    if not (pairs := [pair for pair in matches.pairs if pair[1] in cells]):
        raise InputError(f"{base.address} has no match for {cells[0]}. See `ray-eval compare`.")
    if metric is not None:
        pairs = _with_metric(found, pairs, metric)
    return (row for pair in pairs for row in _paired_rows(base, found, pair, wanted, flip, metric))


def _several(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [*map(str, names)]


def _repeats_of(ids: Sequence[str], found: ScoredRun) -> list[str]:
    """A question's id stands for all of its repeats."""
    most = max(task.get("repeats", 0) for task in found.manifest.job["tasks"])
    return [repeat_id(id_, number) for id_ in ids for number in range(1, most + 1)]


def _with_metric(
    found: ScoredRun, pairs: Sequence[tuple[CellName, CellName]], metric: str
) -> list[tuple[CellName, CellName]]:
    has = {(it.cell, it.metric) for it in found.results.results}
    if not (kept := [pair for pair in pairs if (pair[1], metric) in has]):
        cells = {cell for _, cell in pairs}
        raise InputError(unknown("metric", metric, {name for cell, name in has if cell in cells}))
    return kept


def _paired_rows(
    base: ScoredRun,
    candidate: ScoredRun,
    cells: tuple[CellName, CellName],
    wanted: Mapping[str, list[str]],
    flip: str | None,
    metric: str | None,
) -> Iterator[SampleRow]:
    before = side_of(base, cells[0])
    pairs = pair_up(before, side_of(candidate, cells[1]))
    pairs = pairs.within(*wanted["subset"]) if wanted["subset"] else pairs
    flips = pairs.flips(_metric(pairs, metric)) if pairs.metrics else {}
    kept = [it for it in pairs.ids.tolist() if flip is None or flips.get(it) in _FLIPS[flip]]
    if kept := [it for it in kept if it in wanted["id"]] if wanted["id"] else kept:
        for group in _row_groups(candidate, cells[1], {**wanted, "id": kept}):
            rows = pc.index_in(group["id"], before.table["id"]).combine_chunks()
            partners = _as_json(base.take(cells[0], _OF_BASE, rows))
            for row, partner in zip(_as_json(group), partners, strict=True):
                renamed = {f"base_{name}": value for name, value in partner.items()}
                yield row | {"flip": flips.get(row["id"])} | renamed


def _metric(pairs: Pairs, name: str | None) -> Metric:
    metrics = {it.name: it for it in pairs.metrics}
    if name is not None and name not in metrics:
        raise InputError(f"{pairs.candidate}: {unknown('metric', name, metrics)}")
    return metrics[name or pairs.metrics[0].name]


def _row_groups(
    found: ScoredRun, cell: CellName, wanted: Mapping[str, list[str]]
) -> Iterator[pa.Table]:
    rows = None
    if names := [name for name, values in wanted.items() if values]:
        table = found.samples(cell, names)
        rows = np.flatnonzero(
            np.all([pc.is_in(table[it], pa.array(wanted[it])) for it in names], 0)
        )
    return found.row_groups(cell, SAMPLES.names, rows)


def _as_json(table: pa.Table) -> Iterator[SampleRow]:
    for batch in table.to_batches(_ROWS_AT_ONCE):
        for row in batch.to_pylist():
            times = {name: it.isoformat() for name, it in row.items() if isinstance(it, datetime)}
            yield row | times | {"scores": dict(row["scores"])}
