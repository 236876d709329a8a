"""`samples`: the rows behind a result, or behind a difference."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.analysis.matching import Choice, match
from ray_eval.analysis.pairing import Pairs, pair_up, side_of
from ray_eval.core.cell import CellName, Status
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.metric import Metric
from ray_eval.store.finished import Finished, chosen, open_finished
from ray_eval.store.tables import SAMPLES

Row = dict[str, Any]

_FLIPS = {"gained": ("gained",), "lost": ("lost",), "any": ("gained", "lost")}
_OF_BASE = ("model", "method", "context", "status", "reply", "prediction", "scores")
_ROWS_AT_ONCE = 256


def samples(
    run: str | os.PathLike[str],
    *,
    benchmark: str | None = None,
    method: str | None = None,
    context: str | None = None,
    subset: str | None = None,
    status: Sequence[str] = (),
    ids: Sequence[str] = (),
    against: str | os.PathLike[str] | None = None,
    base_method: str | None = None,
    base_context: str | None = None,
    flip: str | None = None,
    metric: str | None = None,
) -> Iterator[Row]:
    """The stored rows as JSON values, read one cell at a time.

    With a base, which is chosen as in `compare`, only rows that pair are given. Each then has its
    partner's outcome as `base_*`, and its `flip` under `metric`, by default the primary one.
    """
    wanted = {"status": _several(status), "id": _several(ids), "subset": _several(subset or ())}
    for kind, names, known in (("status", wanted["status"], Status), ("flip", [flip], _FLIPS)):
        if strange := [it for it in names if it is not None and it not in [*known]]:
            raise InputError(unknown(kind, strange[0], map(str, known)))
    found = open_finished(run)
    cells = chosen(found.cells, benchmark=benchmark, method=method, context=context)
    if subset is not None:
        subsets = {it.subset for it in found.results.results if it.cell in cells} - {"all"}
        if subset not in subsets:
            raise InputError(unknown("subset", subset, subsets))
    if against is None and base_method is None and base_context is None:
        if flip or metric:
            raise InputError("a flip is from one side to another. Add --against RUN@name.")
        return (row for cell in cells for row in _rows(found, cell, wanted))

    base = open_finished(against) if against else found
    matches = match(base, found, Choice(method, context, base_method, base_context))
    if not (pairs := [pair for pair in matches.pairs if pair[1] in cells]):
        raise InputError(f"{base.address} has no match for {cells[0]}. See `ray-eval compare`.")
    if metric is not None:
        pairs = _with_metric(found, pairs, metric)
    return (row for pair in pairs for row in _paired_rows(base, found, pair, wanted, flip, metric))


def _several(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [*map(str, names)]


def _with_metric(
    found: Finished, pairs: Sequence[tuple[CellName, CellName]], metric: str
) -> list[tuple[CellName, CellName]]:
    has = {(it.cell, it.metric) for it in found.results.results}
    if not (kept := [pair for pair in pairs if (pair[1], metric) in has]):
        cells = {cell for _, cell in pairs}
        raise InputError(unknown("metric", metric, {name for cell, name in has if cell in cells}))
    return kept


def _paired_rows(
    base: Finished,
    candidate: Finished,
    cells: tuple[CellName, CellName],
    wanted: Mapping[str, list[str]],
    flip: str | None,
    metric: str | None,
) -> Iterator[Row]:
    pairs = pair_up(side_of(base, cells[0]), side_of(candidate, cells[1]))
    flips = pairs.flips(_metric(pairs, metric))
    kept = [it for it in pairs.ids.tolist() if flip is None or flips.get(it) in _FLIPS[flip]]
    if kept := [it for it in kept if it in wanted["id"]] if wanted["id"] else kept:
        partners = {
            row.pop("id"): row for row in _rows(base, cells[0], {"id": kept}, ("id", *_OF_BASE))
        }
        for row in _rows(candidate, cells[1], {**wanted, "id": kept}):
            partner = {f"base_{name}": value for name, value in partners[row["id"]].items()}
            yield row | {"flip": flips.get(row["id"])} | partner


def _metric(pairs: Pairs, name: str | None) -> Metric:
    metrics = {it.name: it for it in pairs.metrics}
    if name is not None and name not in metrics:
        raise InputError(f"{pairs.candidate}: {unknown('metric', name, metrics)}")
    return metrics[name or pairs.metrics[0].name]


def _rows(
    found: Finished,
    cell: CellName,
    wanted: Mapping[str, list[str]],
    columns: Sequence[str] = tuple(SAMPLES.names),
) -> Iterator[Row]:
    table = found.samples(cell, columns)
    for name, values in wanted.items():
        if values:
            table = table.filter(pc.is_in(table[name], pa.array(values)))
    for batch in table.to_batches(_ROWS_AT_ONCE):
        for row in batch.to_pylist():
            times = {name: it.isoformat() for name, it in row.items() if isinstance(it, datetime)}
            yield row | times | {"scores": dict(row["scores"])}
