"""The second stage: scores replies while generation goes on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from ray_eval.core.cell import Attempt, Cell, CellName, Grade, Status
from ray_eval.pipeline.blocks import unpack
from ray_eval.scoring.grading import grade
from ray_eval.scoring.isolation import Grader, Terms
from ray_eval.store import cache, samples
from ray_eval.store.runs import Run

# A worker runs one task at a time.
_GRADER = Grader()


def score(block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: Terms) -> pa.Table:
    """Stores the scored rows, and passes on only their number."""
    return pa.table({"scored": [score_attempts(unpack(block), run, cells, terms)]})


def score_stored(
    block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: Terms
) -> pa.Table:
    """Takes `(item, part)` records, and reads their replies itself."""
    attempts = cache.attempts(run.store, list(unpack(block)))
    return pa.table({"scored": [score_attempts(attempts, run, cells, terms)]})


def score_attempts(
    attempts: Iterable[Attempt],
    run: Run,
    cells: Mapping[CellName, Cell],
    terms: Terms,
    *,
    local: bool = False,
) -> int:
    """Stores the scored rows, and gives their number."""
    by_cell = defaultdict(list)
    for attempt in attempts:
        by_cell[attempt.item.cell].append(attempt)
    for name, own in by_cell.items():
        graded = _graded(cells[name], own, terms, local)
        samples.write_part(run, name, samples.to_table(cells[name], graded))
    return sum(map(len, by_cell.values()))


def _graded(
    cell: Cell, attempts: Sequence[Attempt], terms: Terms, local: bool
) -> list[tuple[Attempt, Grade]]:
    rows = [(it.item.sample, it.generation.final_replies) for it in attempts if it.generation]
    # The grader's child process has no terminal, so no debugger could stop a plug-in there.
    if local and cell.benchmark.scored_by_plugin:
        grades = iter([grade(cell.benchmark, *row, cell.method) for row in rows])
    else:
        grades = iter(_GRADER.grade_all(cell, rows, terms))
    return [
        (it, next(grades) if it.generation else Grade(Status.ERROR, error=it.error))
        for it in attempts
    ]
