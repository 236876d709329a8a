"""What highlighting adds to a benchmark's primary metric, over the same context unmarked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ray_eval.analysis.summary import Graded, cell_results, on_shared_samples
from ray_eval.core.cell import UNSCORED, Cell, Grade
from ray_eval.core.metric import Floats, Metric, Sums
from ray_eval.core.results import Result

GAIN = "_gain"

_BEFORE = "unmarked "


def highlighting_gains(cells: Sequence[tuple[Cell, Graded]]) -> Iterator[Result]:
    """For one model. A sample has both its scores, so they stay paired when samples are drawn."""
    # A cell that was sampled otherwise differs by more than the marks, and is no baseline.
    by_name = {(cell.name, cell.sampling.in_effect): graded for cell, graded in cells}
    for cell, graded in cells:
        if cell.unmarked is None:
            continue
        unmarked = replace(cell.name, context=cell.unmarked)
        baseline = by_name.get((unmarked, cell.sampling.in_effect), ())
        # A method that shows evidence only when it is marked would gain from more than the marks.
        unseen = not cell.method.shows_evidence and any(it.problem.evidence for it, _ in baseline)
        if baseline and not unseen:
            marked, shared = on_shared_samples(cell, graded, [graded, baseline])
            paired = [(sample, _both(*grades)) for sample, grades in shared]
            yield from cell_results(marked, [_gain(cell.benchmark.metrics[0])], paired)


def _both(after: Grade, before: Grade) -> Grade:
    if before.status in UNSCORED:
        return before
    earlier = {_BEFORE + name: count for name, count in before.scores.items()}
    return replace(after, scores={**after.scores, **earlier})


def _gain(metric: Metric) -> Metric:
    def of_sums(sums: Sums) -> Floats:
        before = {name: sums.get(_BEFORE + name, total) for name, total in sums.items()}
        return metric.of_sums(sums) - metric.of_sums(before)

    return Metric(metric.name + GAIN, of_sums, metric.unit, signed=True)
