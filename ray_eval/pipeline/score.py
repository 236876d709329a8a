"""The stream's second stage: tasks that score replies while generation goes on."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from ray_eval.core.cell import Attempt, Cell, CellName, Grade, Status
from ray_eval.pipeline.blocks import unpack
from ray_eval.scoring.grading import grade
from ray_eval.store import samples
from ray_eval.store.runs import Run


def score(block: pa.Table, run: Run, cells: Mapping[CellName, Cell]) -> pa.Table:
    """Stores the scored rows, and passes on only their number."""
    graded = defaultdict(list)
    for attempt in unpack(block):
        name = attempt.item.cell
        graded[name].append((attempt, _grade(attempt, cells[name])))
    for name, rows in graded.items():
        samples.write_part(run, name, samples.to_table(cells[name], rows))
    return pa.table({"scored": [block.num_rows]})


def _grade(attempt: Attempt, cell: Cell) -> Grade:
    if attempt.generation is None:
        return Grade(Status.ERROR, error=attempt.error)
    finals = attempt.generation.final_replies
    return grade(cell.benchmark, attempt.item.sample, finals, cell.method)
