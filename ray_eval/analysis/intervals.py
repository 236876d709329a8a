"""A metric's value and its 95% interval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from math import hypot, sqrt
from statistics import NormalDist

import numpy as np

from ray_eval.core.metric import Floats, Metric, Scores

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000
_SEED = 0


def estimates(
    metrics: Sequence[Metric], scores: Sequence[Scores], clusters: Sequence[str]
) -> Iterator[tuple[float, float, float]]:
    """Value, low and high; NaN where undefined. A sample with no cluster is one of its own."""
    names, totals = _cluster_totals(scores, clusters)
    resampled = cache(lambda: _resample(totals))
    for metric in metrics:
        if not scores:
            yield np.nan, np.nan, np.nan
            continue
        value = float(_evaluate(metric, names, totals.sum(axis=0, keepdims=True))[0])
        if metric.right_or_wrong and (len(totals) == len(scores) or value in (0, 1)):
            yield value, *wilson(value, len(totals))
        else:
            yield (
                value,
                *_widened(metric, value, _evaluate(metric, names, resampled()), len(totals)),
            )


def wilson(share: float, n: int) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * n)
    margin = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    low, high = (centre - margin) / scale, (centre + margin) / scale
    # At the ends, rounding can leave the share just outside its own interval.
    return 0.0 if share == 0 else low, 1.0 if share == 1 else high


def _resample(totals: Floats) -> Floats:
    """The sums over each resample of whole clusters."""
    count = len(totals)
    random = np.random.default_rng(_SEED)
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    return np.array([np.bincount(drawn, minlength=count) @ totals for drawn in draws])


def _widened(metric: Metric, value: float, resampled: Floats, clusters: int) -> tuple[float, float]:
    """The resamples' percentiles, which alone are too narrow for few clusters or rare outcomes."""
    defined = resampled[np.isfinite(resampled)]
    if clusters < 2 or not defined.size:
        return np.nan, np.nan
    low, high = np.quantile(defined, [0.025, 0.975])
    # A rare label that is not drawn scores 0: in the samples, and again in their resamples.
    high += 2 * max(value - defined.mean(), 0)
    # This share of clusters may be unlike any that was seen, and so is in no resample.
    _, unseen = wilson(0, clusters)
    least = -1 if metric.signed else 0
    below = hypot(max(value - low, 0), unseen * (value - least))
    above = hypot(max(high - value, 0), unseen * (1 - value))
    return max(value - below, least), min(value + above, 1)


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
