"""Made-up outcomes of two models on the same samples, in each shape that the benchmarks have."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.random import Generator

from ray_eval.analysis.paired import Array, Counts
from ray_eval.analysis.pairing import Pairs
from ray_eval.core.cell import CellName
from ray_eval.core.scorer import Floats, Metric, label_f1

# With the share of the golds that each has.
_LABELS = {"a": 0.5, "b": 0.25, "c": 0.15, "d": 0.07, "e": 0.03}
_METRICS = {
    "accuracy": Metric("score", unit="fraction", right_or_wrong=True),
    "overlap": Metric("score", unit="fraction"),
    "macro_f1": Metric("macro_f1", partial(label_f1, _LABELS, np.ones_like), "fraction"),
}


@dataclass(frozen=True)
class Design:
    rows: int
    kind: Literal["accuracy", "overlap", "macro_f1"] = "accuracy"
    # The shares of rows that only the base gets right, only the candidate, and both.
    lost: float = 0.05
    gained: float = 0.05
    kept: float = 0.6
    # The mean size of a cluster, and the share of clusters whose rows all fare alike.
    cluster: int = 1
    together: float = 0.7

    @property
    def metric(self) -> Metric:
        return replace(_METRICS[self.kind], primary=True)


def luck_of(design: Design, random: Generator) -> tuple[Floats, Array]:
    """For each row, a uniform number that settles its outcome, and its cluster."""
    sizes = 1 + random.poisson(design.cluster - 1, design.rows)
    clusters = np.repeat(np.arange(design.rows), sizes)[: design.rows]
    is_shared = (random.random(design.rows) < design.together)[clusters]
    shared, own = random.random(design.rows)[clusters], random.random(design.rows)
    return np.where(is_shared, shared, own), clusters


def counts_of(design: Design, luck: Floats, clusters: Array, random: Generator) -> Counts:
    fate = np.digitize(luck, np.cumsum([design.lost, design.gained, design.kept]))
    rights = np.isin(fate, (0, 2)), np.isin(fate, (1, 2))
    ones = np.ones(design.rows)
    if design.kind == "macro_f1":
        labels = np.arange(len(_LABELS))[:, None]
        gold = random.choice(len(_LABELS), design.rows, p=list(_LABELS.values()))
        mistaken = (gold + random.integers(1, len(_LABELS), design.rows)) % len(_LABELS)
        has, said = gold == labels, (np.where(right, gold, mistaken) == labels for right in rights)
        sides = [np.vstack([ones, it & has, it & ~has, ~it & has]) for it in said]
        names = [f"{outcome} {label}" for outcome in ("tp", "fp", "fn") for label in _LABELS]
        return Counts(["n", *names], sides[0], sides[1], clusters)
    # Most overlaps are whole, and the rest of any size.
    credit = np.minimum(2 * random.random(design.rows), 1) if design.kind == "overlap" else ones
    base, candidate = (np.vstack([ones, right * credit]) for right in rights)
    return Counts(["n", "score"], base, candidate, clusters)


def drawn(design: Design, random: Generator) -> Counts:
    return counts_of(design, *luck_of(design, random), random)


def pairs_of(design: Design, counts: Counts, benchmark: str = "b", method: str = "m") -> Pairs:
    ok = np.full(design.rows, "ok")
    return Pairs(
        CellName("base", benchmark, method),
        CellName("candidate", benchmark, method),
        [design.metric],
        counts,
        ids=np.arange(design.rows),
        subsets=np.full(design.rows, ""),
        base_statuses=ok,
        statuses=ok,
        left_out=np.array([], str),
    )
