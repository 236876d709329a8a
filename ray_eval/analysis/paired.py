"""How a metric changes between two sets of outcomes of the same samples, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from ray_eval.core.metric import Floats, Metric

# The chance of catching a drop of the size that is called detectable.
POWER = 0.8

Array = NDArray[Any]

# Anything smaller is what rounding leaves of no change.
_NOTHING = 1e-13


@dataclass(frozen=True)
class Counts:
    """A row for each of the names, among them "n", and a column for each sample."""

    names: Sequence[str]
    base: Floats
    candidate: Floats
    # Of each sample. One that is in no cluster is a cluster of its own.
    clusters: Array

    def where(self, kept: Array) -> "Counts":
        return Counts(self.names, self.base[:, kept], self.candidate[:, kept], self.clusters[kept])

    def value(self, metric: Metric, sums: Floats) -> Floats:
        """For each column of sums."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return metric.of_sums(dict(zip(self.names, sums, strict=True)))

    @cached_property
    def grouped(self) -> tuple[Array, Array]:
        """The distinct clusters, and the index of each sample's among them."""
        return np.unique(self.clusters, return_inverse=True)

    @cached_property
    def jackknifed(self) -> list[Floats]:
        """Each side's sums in the first column, and in the others with one cluster left out."""
        _, index = self.grouped
        totals = (
            np.array([np.bincount(index + 1, row) for row in side])
            for side in (self.base, self.candidate)
        )
        return [total.sum(axis=1, keepdims=True) - total for total in totals]


@dataclass(frozen=True)
class Change:
    """Values are in [0, 1], or NaN where the metric is undefined."""

    base: float
    candidate: float
    samples: int
    # This and the rest have an element for each cluster.
    clusters: Array
    # Its part of the change, which swapping its two outcomes turns round.
    shifts: Floats
    # How much smaller the change would be without it.
    influences: Floats
    # Its share of the samples.
    shares: Floats

    @property
    def delta(self) -> float:
        delta = self.candidate - self.base
        return 0.0 if abs(delta) < _NOTHING else delta


def shifts_of(metric: Metric, counts: Counts) -> Floats:
    """What each sample's change does to the metric. For a mean, these sum to its change.

    They are taken halfway between the two sides, a point that no swap moves. A test on them is
    thus as exact for macro-F1 as it is for a mean.
    """
    halfway = (counts.base + counts.candidate).sum(axis=1, keepdims=True) / 2
    step = (counts.candidate - counts.base) / 2
    shifts = counts.value(metric, halfway + step) - counts.value(metric, halfway - step)
    return np.where(np.abs(shifts) > _NOTHING, shifts, 0.0)


def change_of(metric: Metric, counts: Counts, shifts: Floats) -> Change:
    clusters, index = counts.grouped
    base, candidate = (counts.value(metric, sums) for sums in counts.jackknifed)
    deltas = candidate - base
    summed = np.bincount(index, shifts)
    return Change(
        float(base[0]),
        float(candidate[0]),
        len(index),
        clusters,
        np.where(np.abs(summed) > _NOTHING, summed, 0.0),
        deltas[0] - deltas[1:],
        np.bincount(index) / len(index),
    )


def mean_of(changes: Sequence[Change], weights: Sequence[float]) -> Change:
    """A cluster that several of them hold, as a question does under two methods, stays one."""
    clusters, index = np.unique(
        np.concatenate([it.clusters for it in changes]), return_inverse=True
    )
    scales = np.divide(weights, sum(weights))

    def merged(parts: Sequence[Floats]) -> Floats:
        scaled = [part * scale for part, scale in zip(parts, scales, strict=True)]
        summed = np.bincount(index, np.concatenate(scaled))
        return np.where(np.abs(summed) < _NOTHING, 0.0, summed)

    return Change(
        float(scales @ [it.base for it in changes]),
        float(scales @ [it.candidate for it in changes]),
        sum(it.samples for it in changes),
        clusters,
        merged([it.shifts for it in changes]),
        merged([it.influences for it in changes]),
        merged([it.shares for it in changes]),
    )


def interval(change: Change) -> tuple[float, float]:
    """At 95%, by the jackknife over clusters.

    A few flips say little of how many there might be, so two more clusters are allowed for, one
    wholly gained and one wholly lost. Bonett and Price do so for paired proportions.
    """
    if (count := len(change.clusters)) < 2:
        return nan, nan
    variance = (count - 1) * change.influences.var() + 2 * np.mean(change.shares**2)
    margin = stdtrit(count - 1, 0.975) * sqrt(variance)
    low, high = np.clip([change.delta - margin, change.delta + margin], -1, 1)
    return float(low), float(high)


def detectable_drop(change: Change, level: float) -> float:
    """The smallest that a test at `level` would catch, or NaN if it could catch none.

    The drop is taken to come on top of the flips that chance explains, in steps of their size.
    """
    if 0.5 ** (len(change.clusters) - 1) > level:
        return nan
    squares, sizes = (change.shifts**2).sum(), np.abs(change.shifts).sum()
    step = max(squares / sizes, 1 / change.samples) if sizes else 1 / len(change.clusters)
    drift = max(abs(change.shifts.sum()) - sqrt(squares), 0)
    noise = squares * (1 - drift / sizes) if sizes else 0.0
    # The root of drop = z * sqrt(noise + drop * step), and a step more since flips come whole.
    z = ndtri(POWER) - ndtri(level / 2)
    half = z**2 * step / 2
    drop = float(half + sqrt(half**2 + z**2 * noise) + step)
    return drop if drop <= 1 else nan
