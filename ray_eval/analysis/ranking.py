"""The leaderboard: each model's mean, and which others it cannot be told from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import hypot

from ray_eval.analysis.measuring import Measured, measure
from ray_eval.analysis.pairing import Side, pair_up
from ray_eval.analysis.verdicts import conclude
from ray_eval.core.cell import CellName
from ray_eval.core.comparison import Comparison, Policy
from ray_eval.core.metric import SCALES
from ray_eval.core.results import Result

# Every two of them are tested, so the work grows with the square of this.
CONTENDERS = 10


@dataclass(frozen=True)
class Standing:
    """In percent. None for a model that lacks a result which others have."""

    model: str
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    # The best and the worst place that the tests leave open. None if it was not tested.
    places: tuple[int, int] | None = None
    tied_with: tuple[str, ...] = ()


def standings_of(headlines: Mapping[CellName, Result]) -> list[Standing]:
    """The best first, by the mean of the cells' primary metrics, weighted by samples."""
    scored: dict[str, list[Result]] = {cell.model: [] for cell in headlines}
    for cell, result in headlines.items():
        if result.value is not None:
            scored[cell.model].append(result)
    columns = {it.cell.column for results in scored.values() for it in results}
    found = [
        _mean(model, results) if results and len(results) == len(columns) else Standing(model)
        for model, results in scored.items()
    ]
    return sorted(found, key=lambda it: 1 if it.value is None else -it.value)


def duels(sides: Sequence[Side], standings: Sequence[Standing]) -> Iterator[Measured]:
    """Between every two of the best models, on the primary metric of each column."""
    contenders = {it.model for it in standings[:CONTENDERS] if it.value is not None}
    for one, other in combinations([it for it in sides if it.cell.model in contenders], 2):
        if one.cell.column == other.cell.column:
            pairs = pair_up(one, other)
            yield measure(replace(pairs, metrics=pairs.metrics[:1]), subsets=False)[0]


def ranked(
    standings: Sequence[Standing], measured: Sequence[Measured], policy: Policy
) -> tuple[list[Standing], set[CellName]]:
    """With their places, and the cells in which no model is significantly better."""
    cells, means = conclude(measured, replace(policy, tolerance={}))
    # With one column, there is no mean to take.
    decisive = [it for it in means or cells if it.p_adjusted is not None]
    wins = {outcome for it in decisive if (outcome := _winner_first(it))}
    tested = {model for it in decisive for model in (it.model, it.base_model)}
    rivals = [it.model for it in standings if it.model in tested]
    placed = []
    for it in standings:
        better = [rival for rival in rivals if (rival, it.model) in wins]
        worse = [rival for rival in rivals if (it.model, rival) in wins]
        tied = tuple(rival for rival in rivals if rival not in (it.model, *better, *worse))
        # A model that was not tested has not been shown to be worse.
        places = (1 + len(better), len(standings) - len(worse))
        placed.append(replace(it, places=places, tied_with=tied) if it.model in tested else it)

    compared = [it for it in cells if it.p_adjusted is not None]
    entered = {
        replace(it.cell, model=name) for it in compared for name in (it.model, it.base_model)
    }
    beaten = {replace(it.cell, model=won[1]) for it in compared if (won := _winner_first(it))}
    # Where samples are missing, the paired tests may order models otherwise than their means.
    placed.sort(key=lambda it: it.places[0] if it.places else len(placed) + 1)
    return placed, entered - beaten


def _winner_first(of: Comparison) -> tuple[str, str] | None:
    outcomes = {"improvement": (of.model, of.base_model), "regression": (of.base_model, of.model)}
    return outcomes.get(of.verdict)


def _mean(model: str, results: Sequence[Result]) -> Standing:
    """Benchmarks err independently. One's cells share questions, and are taken to err as one."""
    total, value = sum(it.n for it in results), 0.0
    below: dict[str, float] = defaultdict(float)
    above: dict[str, float] = defaultdict(float)
    for it in results:
        weight, own = 100 / SCALES[it.unit] * it.n / total, it.value or 0
        value += weight * own
        below[it.cell.benchmark_name] += weight * (own - (it.ci_low or 0))
        high = SCALES[it.unit] if it.ci_high is None else it.ci_high
        above[it.cell.benchmark_name] += weight * (high - own)
    return Standing(model, value, value - hypot(*below.values()), value + hypot(*above.values()))
