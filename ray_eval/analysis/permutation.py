"""The paired test: how often chance alone would move a metric as far as it moved.

If two models are alike, each cluster's two outcomes could as well be swapped, which turns round
that cluster's shift of the metric.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr, expit, logsumexp

from ray_eval.core.metric import Floats

_RESAMPLES = 4000
_SEED = 0
# A draw is 16 random bits.
_DRAWS = 2**16
# Draws that are made at once: few enough to stay in the processor's cache.
_BATCH = 2**17
# Sums are taken in single precision, and those this close are a tie.
_TIE = 2e-6


def p_value(shifts: Floats, delta: float) -> float:
    """Two-sided. Where all shifts are of one size, this is the exact McNemar test."""
    along = shifts[shifts != 0] * np.sign(delta)
    if along.sum() <= 0:
        return 1.0
    # Sorted, so that the order of the rows has no bearing on the draws.
    along = np.sort(along / np.abs(along).max())
    sizes, against = np.abs(along), along < 0
    if sizes.min() > 1 - _TIE:
        return min(2 * float(bdtr(against.sum(), len(along), 0.5)), 1.0)
    return min(2 * _chance_of_at_most(sizes[against].sum(), sizes), 1.0)


def _chance_of_at_most(bound: float, sizes: Floats) -> float:
    """That the sizes picked by fair coins sum to no more than `bound`.

    Fair coins would take millions of resamples to resolve a p-value that survives correction.
    These are biased so that about half of the resamples fall within the bound, and each resample
    is weighted by how much likelier that made it (importance sampling).
    """
    odds = np.clip(np.rint(expit(-_tilt(bound, sizes) * sizes) * _DRAWS), 1, None)
    bias = odds / _DRAWS
    columns = np.stack([sizes, np.log((1 - bias) / bias)], axis=1).astype(np.float32)
    thresholds = odds.astype(np.uint16)
    random, batch = np.random.PCG64(_SEED), max(_BATCH // len(sizes), 1)
    resamples = []
    for start in range(0, _RESAMPLES, batch):
        count = min(batch, _RESAMPLES - start) * len(sizes)
        draws = random.random_raw(count // 4 + 1).view(np.uint16)[:count].reshape(-1, len(sizes))
        resamples.append((draws < thresholds).astype(np.float32) @ columns)
    sums, log_weights = np.concatenate(resamples).astype(float).T
    within = log_weights[sums <= bound + _TIE * max(bound, 1)] - np.log(2 * (1 - bias)).sum()
    # What was observed is one of the outcomes, so the chance is never less than one outcome's.
    return max(float(np.exp(logsumexp(within))) / _RESAMPLES, 0.5 ** len(sizes))


def _tilt(bound: float, sizes: Floats) -> float:
    """The bias under which the picked sizes sum to `bound` on average."""

    def excess(tilt: float) -> float:
        return float(sizes @ expit(-tilt * sizes)) - bound

    steepest = np.log(_DRAWS) / sizes.min()
    if excess(0) <= 0 or excess(steepest) >= 0:
        return 0.0 if excess(0) <= 0 else float(steepest)
    return float(brentq(excess, 0, steepest, xtol=1e-4))
