"""Takes over the scores that the very same code has given to the very same replies."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.cell import UNSCORED, Cell, CellName, Flag, Item
from ray_eval.core.errors import DamagedError
from ray_eval.core.identity import code_key
from ray_eval.job.backlog import Backlog
from ray_eval.store import cache, samples
from ray_eval.store.base import in_parallel
from ray_eval.store.runs import Record, Run, newest_first
from ray_eval.store.tables import get_table

_CELLS_AT_ONCE = 4


def without_known_scores(run: Run, backlogs: Sequence[Backlog]) -> list[Backlog]:
    """Stores those rows as scored, and gives what is left."""
    if not any(backlog.to_score for backlog in backlogs):
        return list(backlogs)
    earlier = [
        (other, record)
        for other, record in newest_first(run.store, readable_only=True)
        if record["finished_at"] and record.get("code") == code_key()
    ]
    return [_reduced(run, backlog, earlier) for backlog in backlogs]


def _reduced(run: Run, backlog: Backlog, earlier: Sequence[tuple[Run, Record]]) -> Backlog:
    by_cell: dict[CellName, dict[str, list[Item]]] = defaultdict(lambda: defaultdict(list))
    for part, items in backlog.to_score.items():
        for item in items:
            by_cell[item.cell][part].append(item)

    def take_over(name: CellName) -> list[tuple[str, Item]]:
        cell, stored, taken = backlog.cells[name], by_cell[name], set()
        # A plug-in may read files or services, whose changes no key shows.
        if not cell.benchmark.scored_by_plugin and (file := next(_files(cell, earlier), None)):
            # Whatever cannot be read here is scored afresh.
            with suppress(DamagedError):
                taken = _copy(run, cell, stored, get_table(run.store, file))
        return [(part, it) for part in stored for it in stored[part] if it.score_key not in taken]

    left = defaultdict(list)
    for rest in in_parallel(take_over, by_cell, _CELLS_AT_ONCE):
        for part, item in rest:
            left[part].append(item)
    return replace(backlog, to_score=dict(left))


def _files(cell: Cell, earlier: Sequence[tuple[Run, Record]]) -> Iterator[str]:
    """Of the same weights on the same column. A judge's verdicts are mixed into the scores."""
    for run, record in earlier:
        for model, known in record["models"].items():
            name = replace(cell.name, model=model)
            described = record["cells"].get(str(name), {})
            same = (known["key"], described.get("method")) == (cell.model_key, cell.key)
            if same and not described.get("judge"):
                yield samples.samples_key(run, name)


def _copy(run: Run, cell: Cell, stored: Mapping[str, Sequence[Item]], table: pa.Table) -> set[str]:
    """Gives the score keys of the rows that it has copied."""
    times = cache.generated_at(run.store, stored)
    wanted = {item.score_key: times[item.key] for items in stored.values() for item in items}
    columns = (table["score_key"], table["status"], table["generated_at"].cast(pa.int64()))
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    table = table.filter(
        [status not in UNSCORED and wanted.get(key) == {at} for key, status, at in rows]
    )
    # A check that ran out of time may not do so again.
    table = table.filter(pc.map_lookup(table["scores"], Flag.UNDECIDED.value, "first").is_null())
    if not len(table):
        return set()
    changed = {"model": cell.name.model, "marks": cell.marks, "cached": True}
    table = samples.with_columns(table, {name: [it] * len(table) for name, it in changed.items()})
    samples.write_part(run, cell.name, table)
    return set(table["score_key"].to_pylist())
