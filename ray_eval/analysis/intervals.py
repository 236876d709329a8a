"""A metric's value and its 95% interval."""

from collections import defaultdict
from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np

from ray_eval.core.metric import Floats, Metric, Scores

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000
_SEED = 0


def estimate(
    metric: Metric, scores: Sequence[Scores], clusters: Sequence[str]
) -> tuple[float, float, float]:
    """Value, low and high; NaN where undefined. A sample with no cluster is one of its own."""
    if not scores:
        return np.nan, np.nan, np.nan
    names, totals = _cluster_totals(scores, clusters)
    value = float(_evaluate(metric, names, totals.sum(axis=0, keepdims=True))[0])
    # Resampling rows that are all right, or all wrong, would claim certainty.
    if metric.right_or_wrong and (len(totals) == len(scores) or value in (0, 1)):
        return value, *wilson(value, len(totals))
    return value, *_bootstrap(metric, names, totals)


def wilson(share: float, n: int) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * n)
    margin = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    low, high = (centre - margin) / scale, (centre + margin) / scale
    # At the ends, rounding can leave the share just outside its own interval.
    return 0.0 if share == 0 else low, 1.0 if share == 1 else high


def _bootstrap(metric: Metric, names: list[str], totals: Floats) -> tuple[float, float]:
    """The percentile interval over resamples of whole clusters."""
    count = len(totals)
    if count < 2:
        return np.nan, np.nan
    random = np.random.default_rng(_SEED)
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    sums = np.array([np.bincount(drawn, minlength=count) @ totals for drawn in draws])
    values = _evaluate(metric, names, sums)
    defined = values[np.isfinite(values)]
    low, high = np.quantile(defined, [0.025, 0.975]) if defined.size else (np.nan, np.nan)
    return float(low), float(high)


def _cluster_totals(scores: Sequence[Scores], clusters: Sequence[str]) -> tuple[list[str], Floats]:
    names = sorted({"n"}.union(*scores))
    column = {name: index for index, name in enumerate(names)}
    totals: dict[str | int, list[float]] = defaultdict(lambda: [0.0] * len(names))
    for index, (counts, cluster) in enumerate(zip(scores, clusters, strict=True)):
        for name, count in {**counts, "n": 1.0}.items():
            totals[cluster or index][column[name]] += count
    return names, np.array(list(totals.values()))


def _evaluate(metric: Metric, names: list[str], sums: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return metric.of_sums(dict(zip(names, sums.T, strict=True)))
