"""Each CoMAT step's share of the gain, from a job that ran every subset of the steps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import comb

from ray_eval.analysis.summary import Graded, cell_results, on_shared_samples
from ray_eval.core.cell import UNSCORED, Cell, Grade
from ray_eval.core.metric import Metric, mean
from ray_eval.core.results import Result
from ray_eval.methods.comat import STEPS, Comat

Coalition = frozenset[int]


def shapley(worth: Mapping[Coalition, float]) -> dict[int, float]:
    """Each player's mean gain over all orders of joining. `worth` has every coalition."""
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
    """For each of one model's full ablations, the metric that is shared out and the shares.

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
        cell, rows = on_shared_samples(cell, graded, [it for _, it in ablation.values()])
        shared = [
            (sample, _shares(dict(zip(ablation, grades, strict=True)), metric))
            for sample, grades in rows
        ]
        metrics = [replace(mean(_name(step), metric.unit), signed=True) for step in STEPS]
        yield metric, cell_results(cell, metrics, shared)


def _shares(grades: Mapping[Coalition, Grade], metric: Metric) -> Grade:
    """A sample counts only if it is scored under every subset."""
    if unscored := [grade for grade in grades.values() if grade.status in UNSCORED]:
        return unscored[0]
    values = shapley({steps: grade.scores[metric.name] for steps, grade in grades.items()})
    scores = {_name(step): value for step, value in values.items()}
    return replace(grades[frozenset(STEPS)], scores=scores)


def _name(step: int) -> str:
    return f"shapley_s{step}"
