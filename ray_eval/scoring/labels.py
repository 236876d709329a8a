"""Per-label counts, and the F1 scores that are made of them.

A missing answer misses its gold and is no label's false positive, so it never becomes a class.
"""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from ray_eval.core.metric import Floats, Metric, Sums

# What was predicted and what is right, for one text or one word.
Decision = tuple[Collection[str], Collection[str]]


def label_counts(decisions: Iterable[Decision]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for predicted, gold in decisions:
        counts.update(f"{'tp' if label in gold else 'fp'} {label}" for label in set(predicted))
        counts.update(f"fn {label}" for label in set(gold) if label not in predicted)
    return counts


def macro_f1(labels: Collection[str], *, in_gold: bool = False, primary: bool = False) -> Metric:
    """The mean over `labels`, or with `in_gold` over those of them that some gold has."""

    def of_sums(sums: Sums) -> Floats:
        f1, support = _per_label(sums, labels)
        return _weighted(f1, np.sign(support) if in_gold else np.ones_like(support))

    return Metric("macro_f1", of_sums, "fraction", primary)


def macro_f1_of_golds(sums: Sums) -> Floats:
    """For labels that only the data knows."""
    labels = sorted({name[3:] for name in sums if name.startswith(("tp ", "fn "))})
    return macro_f1(labels, in_gold=True).of_sums(sums)


def weighted_f1(labels: Collection[str]) -> Metric:
    return Metric("weighted_f1", lambda sums: _weighted(*_per_label(sums, labels)), "fraction")


def _per_label(sums: Sums, labels: Collection[str]) -> tuple[Floats, Floats]:
    """Each label's F1, which is 0 where it is undefined, and how many golds have it."""
    none = np.zeros_like(sums["n"])
    tp, fp, fn = (
        np.array([sums.get(f"{outcome} {label}", none) for label in labels])
        for outcome in ("tp", "fp", "fn")
    )
    return 2 * tp / np.maximum(2 * tp + fp + fn, 1), tp + fn


def _weighted(f1: Floats, weights: Floats) -> Floats:
    mean: Floats = (f1 * weights).sum(axis=0) / weights.sum(axis=0)
    return mean
