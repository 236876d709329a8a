"""The stream's second stage: tasks that score replies while generation goes on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ray_eval.core.cell import Attempt, Cell, CellName, Grade, Status
from ray_eval.pipeline.blocks import unpack
from ray_eval.scoring.isolation import Grader, Terms
from ray_eval.store import samples
from ray_eval.store.runs import Run

# A worker runs one task at a time.
_GRADER = Grader()


def score(block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: Terms) -> pa.Table:
    """Stores the scored rows, and passes on only their number."""
    by_cell = defaultdict(list)
    for attempt in unpack(block):
        by_cell[attempt.item.cell].append(attempt)
    for name, attempts in by_cell.items():
        graded = _graded(cells[name], attempts, terms)
        samples.write_part(run, name, samples.to_table(cells[name], graded))
    return pa.table({"scored": [block.num_rows]})


def _graded(cell: Cell, attempts: Sequence[Attempt], terms: Terms) -> list[tuple[Attempt, Grade]]:
    rows = [(it.item.sample, it.generation.final_replies) for it in attempts if it.generation]
    grades = iter(_GRADER.grade_all(cell, rows, terms))
    return [
        (it, next(grades) if it.generation else Grade(Status.ERROR, error=it.error))
        for it in attempts
    ]
