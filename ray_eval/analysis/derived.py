"""Results that span several cells: highlighting's gain, the VLUE score and Shapley values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import comb

import numpy as np

from ray_eval.analysis.summary import Graded, cell_results, on_shared_samples, summarise
from ray_eval.benchmarks import BENCHMARKS, VLUE_COLUMNS
from ray_eval.core.cell import UNSCORED, Cell, CellName, Grade
from ray_eval.core.results import Result
from ray_eval.core.sample import Sample
from ray_eval.core.scorer import Floats, Metric, Sums
from ray_eval.methods.comat import STEPS, Comat

GAIN = "_gain"

_BEFORE = "unmarked "


def highlighting_gains(cells: Sequence[tuple[Cell, Graded]]) -> Iterator[Result]:
    """Give one model's gains. A sample has both its scores, so they stay paired in resamples."""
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

    return Metric(
        metric.name + GAIN,
        of_sums,
        metric.unit,
        lower_is_better=metric.lower_is_better,
        signed=True,
    )


SUITE = "vlue"


def vlue_scores(cells: Sequence[tuple[Cell, Graded]]) -> Iterator[Result]:
    """Give a score for each model, method and context under which all five tasks were scored.

    A cell of another split or of some subsets has another name, and so does not count.
    """
    suites: dict[CellName, dict[str, tuple[Cell, Graded]]] = defaultdict(dict)
    for cell, graded in cells:
        if cell.name.benchmark in VLUE_COLUMNS and not any(
            it.status in UNSCORED for _, it in graded
        ):
            suites[replace(cell.name, benchmark=SUITE)][cell.name.benchmark] = cell, graded
    for name, tasks in suites.items():
        if len(tasks) == len(VLUE_COLUMNS):
            yield from _score(name, tasks)


def _score(name: CellName, tasks: Mapping[str, tuple[Cell, Graded]]) -> Iterator[Result]:
    pooled = [_apart(task, *pair) for task, (_, graded) in tasks.items() for pair in graded]
    marks = tuple(dict.fromkeys(mark for cell, _ in tasks.values() for mark in cell.marks))
    return summarise(
        name, [Metric("score", _mean_of_columns, "fraction", primary=True)], marks, pooled
    )


def _apart(task: str, sample: Sample, grade: Grade) -> tuple[Sample, Grade]:
    """Name a sample's scores and cluster after its task, so that all five are resampled as one."""
    scores = {f"{task}/{name}": count for name, count in {**grade.scores, "n": 1}.items()}
    cluster = sample.cluster and f"{task}/{sample.cluster}"
    return replace(sample, subset="", cluster=cluster), replace(grade, scores=scores)


def _mean_of_columns(sums: Sums) -> Floats:
    columns = []
    for task, names in VLUE_COLUMNS.items():
        own = {it.partition("/")[2]: sums[it] for it in sums if it.startswith(f"{task}/")}
        columns += [it.of_sums(own) for it in BENCHMARKS[task].metrics if it.name in names]
    mean: Floats = np.mean(columns, axis=0)
    return mean


Coalition = frozenset[int]


def shapley(worth: Mapping[Coalition, float]) -> dict[int, float]:
    """Return each player's mean gain over all orders of joining. `worth` has every coalition."""
    players = max(worth, key=len)
    return {
        player: sum(
            (worth[others | {player}] - worth[others]) / comb(len(players) - 1, len(others))
            for others in worth
            if player not in others
        )
        / len(players)
        for player in sorted(players)
    }


def ablation_results(
    cells: Sequence[tuple[Cell, Graded]], *, judged: bool
) -> Iterator[tuple[Metric, Iterator[Result]]]:
    """Give, for each of one model's full ablations, the metric that is shared out and the shares.

    Shapley values are linear, so those of an accuracy are the means of each sample's own. Taking
    them so keeps the 16 cells paired when samples are drawn for the intervals.
    """
    ablations: dict[object, dict[Coalition, tuple[Cell, Graded]]] = defaultdict(dict)
    for cell, graded in cells:
        if isinstance(cell.method, Comat):
            place = cell.name.benchmark, cell.name.context, cell.sampling.in_effect
            ablations[place][frozenset(cell.method.steps)] = cell, graded
    for ablation in ablations.values():
        if len(ablation) < 2 ** len(STEPS):
            continue
        cell, graded = ablation[frozenset(STEPS)]
        metric = (cell.benchmark.metrics if judged else cell.benchmark.unjudged_metrics)[0]
        if metric.formula != "mean":
            continue
        cell, rows = on_shared_samples(cell, graded, [it for _, it in ablation.values()])
        shared = [
            (sample, _shares(dict(zip(ablation, grades, strict=True)), metric))
            for sample, grades in rows
        ]
        metrics = [Metric(_name(step), unit=metric.unit, signed=True) for step in STEPS]
        yield metric, cell_results(cell, metrics, shared)


def _shares(grades: Mapping[Coalition, Grade], metric: Metric) -> Grade:
    """A sample counts only if it is scored under every subset."""
    if unscored := [grade for grade in grades.values() if grade.status in UNSCORED]:
        return unscored[0]
    values = shapley({steps: grade.scores[metric.score] for steps, grade in grades.items()})
    scores = {_name(step): value for step, value in values.items()}
    return replace(grades[frozenset(STEPS)], scores=scores)


def _name(step: int) -> str:
    return f"shapley_s{step}"
