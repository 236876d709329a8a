"""A cell's results: every metric, overall and by subset, with the status counts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from math import isfinite

from ray_eval.analysis.intervals import estimates
from ray_eval.core.cell import UNSCORED, Cell, CellName, Flag, Grade, Status
from ray_eval.core.metric import SCALES, Metric, Scores, Unit
from ray_eval.core.results import Result
from ray_eval.core.sample import Sample

Graded = Sequence[tuple[Sample, Grade]]

_CAUSES_SHOWN = 3


def cell_results(cell: Cell, metrics: Sequence[Metric], graded: Graded) -> Iterator[Result]:
    for result in summarise(cell.name, metrics, cell.marks, graded, cell.excluded):
        yield replace(result, documents=cell.documents)


def summarise(
    cell: CellName,
    metrics: Sequence[Metric],
    marks: tuple[str, ...],
    graded: Graded,
    excluded: Sequence[str] = (),
) -> Iterator[Result]:
    """`excluded` has the subset of each sample that the protocol leaves out."""
    for subset, members in _subsets(graded):
        statuses = Counter(grade.status for _, grade in members)
        counts = {status.value: statuses[status] for status in Status}
        if excluded:
            counts["excluded"] = len(excluded) if subset == "all" else excluded.count(subset)
        scored = [(sample, grade) for sample, grade in members if grade.status not in UNSCORED]
        scores = [grade.scores for _, grade in scored]
        clusters = [sample.cluster for sample, _ in scored]
        for metric, figures in zip(metrics, estimates(metrics, scores, clusters), strict=True):
            value, low, high = (scaled(figure, metric.unit) for figure in figures)
            yield Result(
                **asdict(cell),
                subset=subset,
                metric=metric.name,
                primary=metric.primary,
                unit=metric.unit,
                value=value,
                ci_low=low,
                ci_high=high,
                n=len(scored),
                counts=dict(counts),
                marks=marks,
                flags=_flags(metric, scores),
            )


def on_shared_samples(
    cell: Cell, graded: Graded, others: Sequence[Graded]
) -> tuple[Cell, list[tuple[Sample, list[Grade]]]]:
    """Each sample that all have, with its grade in each of `others`. Tasks' limits may differ."""
    by_id = [{sample.id: grade for sample, grade in other} for other in others]
    shared = [
        (sample, [grades[sample.id] for grades in by_id])
        for sample, _ in graded
        if all(sample.id in grades for grades in by_id)
    ]
    marks = cell.marks + ("limited",) * (len(shared) < len(graded))
    return replace(cell, marks=tuple(dict.fromkeys(marks))), shared


def failures(cell: CellName, graded: Graded) -> Iterator[str]:
    """A line for each of the commonest reasons why samples of the cell are unscored."""
    ids = defaultdict(list)
    for sample, grade in graded:
        if grade.status in UNSCORED:
            ids[grade.error].append(sample.id)
    for cause in sorted(ids, key=lambda cause: -len(ids[cause]))[:_CAUSES_SHOWN]:
        yield f"{cell}: {len(ids[cause]):,} unscored, first id {ids[cause][0]}: {cause}"


def scaled(figure: float, unit: Unit) -> float | None:
    return figure * SCALES[unit] if isfinite(figure) else None


def _flags(metric: Metric, scores: Sequence[Scores]) -> dict[str, int]:
    # What the symbolic check could not decide, a judge can.
    flags = [flag for flag in Flag if not (metric.judged and flag is Flag.UNDECIDED)]
    return dict(Counter(flag.value for counts in scores for flag in flags if flag in counts))


def _subsets(graded: Graded) -> Iterator[tuple[str, Graded]]:
    yield "all", graded
    for subset in sorted({sample.subset for sample, _ in graded} - {""}):
        yield subset, [pair for pair in graded if pair[0].subset == subset]
