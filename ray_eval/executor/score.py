"""The scoring stage: reads a batch's replies from the store, grades them, and stores the rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ray_eval.core.cell import Cell, CellName, Grade, Status
from ray_eval.core.items import GenerationResult, WorkItem
from ray_eval.scorers.grading import grade
from ray_eval.scorers.process import ScorerLimits, ScorerProcess
from ray_eval.store import cache, samples
from ray_eval.store.runs import Run

# A worker runs one task at a time.
_GRADER = ScorerProcess()


@dataclass(frozen=True)
class Batch:
    # Each item with the part that holds its reply.
    answered: Sequence[tuple[WorkItem, str]]
    failed: Sequence[GenerationResult] = ()
    # Whether the replies were in the store before this pass began.
    cached: bool = False


def score(
    batch: Batch,
    run: Run,
    cells: Mapping[CellName, Cell],
    limits: ScorerLimits,
    *,
    local: bool = False,
) -> None:
    by_cell = defaultdict(list)
    for attempt in (*cache.attempts(run.store, batch.answered, cached=batch.cached), *batch.failed):
        by_cell[attempt.item.cell].append(attempt)
    for name, attempts in by_cell.items():
        graded = _graded(cells[name], attempts, limits, local)
        samples.write_part(run, name, samples.to_table(cells[name], graded))


def _graded(
    cell: Cell, attempts: Sequence[GenerationResult], limits: ScorerLimits, local: bool
) -> list[tuple[GenerationResult, Grade]]:
    rows = [(it.item.sample, it.generation.final_replies) for it in attempts if it.generation]
    # The grader's child process has no terminal, so no debugger could stop a plug-in there.
    if local and cell.benchmark.scorer.plugin:
        grades = iter([grade(cell.benchmark, *row, cell.method) for row in rows])
    else:
        grades = iter(_GRADER.grade_all(cell, rows, limits))
    return [
        (it, next(grades) if it.generation else Grade(Status.ERROR, error=it.error))
        for it in attempts
    ]
