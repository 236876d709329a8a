"""The stream's second stage: tasks that score replies while generation goes on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ray_eval.core.cell import Attempt, Cell, CellName, Grade, Status
from ray_eval.pipeline.blocks import unpack
from ray_eval.scoring.isolation import Grader, Terms
from ray_eval.store import cache, samples
from ray_eval.store.runs import Run

# A worker runs one task at a time.
_GRADER = Grader()


def score(block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: Terms) -> pa.Table:
    """Stores the scored rows, and passes on only their number."""
    return _scored(list(unpack(block)), run, cells, terms)


def score_stored(
    block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: Terms
) -> pa.Table:
    """Takes `(item, part)` records, and reads their replies itself."""
    return _scored(cache.attempts(run.store, list(unpack(block))), run, cells, terms)


def _scored(
    attempts: Sequence[Attempt], run: Run, cells: Mapping[CellName, Cell], terms: Terms
) -> pa.Table:
    by_cell = defaultdict(list)
    for attempt in attempts:
        by_cell[attempt.item.cell].append(attempt)
    for name, own in by_cell.items():
        samples.write_part(
            run, name, samples.to_table(cells[name], _graded(cells[name], own, terms))
        )
    return pa.table({"scored": [len(attempts)]})


def _graded(cell: Cell, attempts: Sequence[Attempt], terms: Terms) -> list[tuple[Attempt, Grade]]:
    rows = [(it.item.sample, it.generation.final_replies) for it in attempts if it.generation]
    grades = iter(_GRADER.grade_all(cell, rows, terms))
    return [
        (it, next(grades) if it.generation else Grade(Status.ERROR, error=it.error))
        for it in attempts
    ]
