"""How often the gate alarms, and how often its intervals hold the truth, on simulated nights.

Usage: python -m perf.nights [--nights 1000]
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing import Pool

import numpy as np

from perf.outcomes import Design, counts_of, drawn, luck_of, pairs_of
from ray_eval.analysis.comparing import with_verdicts
from ray_eval.analysis.gating import decide
from ray_eval.analysis.measuring import Measured, measure
from ray_eval.analysis.paired import change_of, detectable_drop, interval, p_value, shifts_of
from ray_eval.analysis.summary import estimates
from ray_eval.core.results import Comparisons, Gate, Policy

METHODS = 6
GSM8K = Design(1319)
# Each runs under every method: 108 cells.
BENCHMARKS = (
    GSM8K,
    *(Design(rows) for rows in (49, 254, 351, 600, 675, 2750, 3000)),
    Design(600, lost=0.01, gained=0.01, kept=0.01),
    *(Design(rows, cluster=4) for rows in (1436, 3498)),
    *(Design(rows, "overlap") for rows in (1106, 2032, 3610)),
    Design(1190, "overlap", cluster=5),
    *(Design(rows, "macro_f1") for rows in (693, 1000)),
    Design(2264, "macro_f1", cluster=3),
)
COVERED = {
    "1,319 rows": Design(1319, lost=0.075, gained=0.025),
    "49 rows": Design(49, lost=0.12, gained=0.04),
    "49 rows, accuracy 6% to 0": Design(49, lost=0.06, gained=0, kept=0),
    "1,000 rows, accuracy 0.4% to 0.1%": Design(1000, lost=0.004, gained=0.001, kept=0),
    "1,436 rows in clusters of 4": Design(1436, lost=0.08, gained=0.04, cluster=4),
    "300 rows in clusters of 20": Design(300, lost=0.15, gained=0.05, cluster=20),
    "49 rows in clusters of 4": Design(49, lost=0.12, gained=0.04, cluster=4),
    "600 rows in clusters of 5, 2% to 0": Design(600, lost=0.02, gained=0, kept=0, cluster=5),
    "overlap F1, 49 rows": Design(49, "overlap", lost=0.12, gained=0.04),
    "overlap F1, clusters of 5": Design(1190, "overlap", lost=0.08, gained=0.04, cluster=5),
    "macro-F1, 49 rows": Design(49, "macro_f1", lost=0.12, gained=0.04),
    "macro-F1, 693 rows": Design(693, "macro_f1", lost=0.08, gained=0.04),
}
DETECTED = {
    "1,319 rows": GSM8K,
    "254 rows": Design(254),
    "1,436 rows in clusters of 4": Design(1436, cluster=4),
    "1,000 rows, none of which flips by chance": Design(1000, lost=0, gained=0),
}
# How often a question fares under one method as it does under the others.
_ALIKE = 0.5
_POPULATION = 2_000_000


def night(seed: int, drop: float = 0, benchmarks: Sequence[Design] = BENCHMARKS) -> list[Measured]:
    """Every cell loses `drop` more of its rows than it gains."""
    random, measured = np.random.default_rng(seed), []
    for number, usual in enumerate(benchmarks):
        design = replace(usual, lost=usual.lost + drop, kept=usual.kept - drop)
        shared, clusters = luck_of(design, random)
        for method in range(METHODS):
            # Drawn for whole clusters, which thus stay independent of each other.
            is_alike = (random.random(design.rows) < _ALIKE)[clusters]
            luck = np.where(is_alike, shared, random.random(design.rows)[clusters])
            counts = counts_of(design, luck, clusters + number * _POPULATION, random)
            measured += measure(pairs_of(design, counts, f"b{number}", f"m{method}"), subsets=False)
    return measured


def gate(measured: Sequence[Measured], policy: Policy) -> Gate:
    cells, overall = with_verdicts(measured, policy, gating=True)
    found = Comparisons(
        base="base",
        candidate="candidate",
        level=policy.level,
        correction=policy.correction,
        complete=True,
        comparisons=cells,
        overall=overall,
    )
    return decide(found, policy, ["candidate"])


def alarms(seed: int, benchmarks: Sequence[Design] = BENCHMARKS) -> dict[str, bool]:
    quiet = night(seed, 0, benchmarks)
    worse = replace(GSM8K, lost=0.075, gained=0.025)
    counts = drawn(worse, np.random.default_rng([seed, 1]))
    planted = gate([*measure(pairs_of(worse, counts), subsets=False), *quiet[1:]], Policy())
    holm = gate(quiet, Policy())
    return {
        "no change, Holm": holm.verdict == "regression",
        "no change, Benjamini-Hochberg": bool(gate(quiet, Policy(correction="bh")).regressions),
        "no change, and inconclusive": holm.verdict == "inconclusive",
        "no change, uncorrected": any(
            (it.p or 0) <= 0.05 and (it.delta or 0) < 0 for it in holm.comparisons
        ),
        "one cell loses 7.5% and gains 2.5%": planted.comparisons[0].verdict == "regression",
    }


def spread_alarms(seed: int, benchmarks: Sequence[Design] = BENCHMARKS) -> dict[str, bool]:
    found = gate(night(seed, 0.0075, benchmarks), Policy())
    return {
        "every cell loses 0.75% more": found.verdict == "regression",
        "the same, by a cell's own test": any(
            it.verdict == "regression" for it in found.comparisons
        ),
    }


def coverage(design: Design, trials: int, *, single: bool = False) -> float:
    """Of the change's interval, or with `single` of the base's own."""
    random, metric = np.random.default_rng(0), design.metric
    population = drawn(replace(design, rows=_POPULATION, cluster=1), random)
    base, candidate = (
        population.value(metric, side.sum(axis=1, keepdims=True))[0]
        for side in (population.base, population.candidate)
    )
    held = 0
    for counts in (drawn(design, random) for _ in range(trials)):
        if single:
            scores = [dict(zip(counts.names, row, strict=True)) for row in counts.base.T.tolist()]
            _, low, high = next(estimates([metric], scores, [*map(str, counts.clusters)]))
        else:
            low, high = interval(change_of(metric, counts, shifts_of(metric, counts)))
        held += low <= (base if single else candidate - base) <= high
    return float(held / trials)


def power(design: Design, level: float, trials: int) -> float:
    """How often a drop is caught whose size is what comparisons with no change call detectable."""
    random, metric = np.random.default_rng(0), design.metric
    caught = 0
    for _ in range(trials):
        quiet = drawn(design, random)
        drop = detectable_drop(change_of(metric, quiet, shifts_of(metric, quiet)), level)
        worse = drawn(replace(design, lost=design.lost + drop, kept=design.kept - drop), random)
        change = change_of(metric, worse, shifts_of(metric, worse))
        caught += change.delta < 0 and p_value(change.shifts, change.delta) <= level
    return caught / trials


def _coverages(design: Design, trials: int) -> tuple[float, float]:
    return coverage(design, 10 * trials), coverage(design, trials, single=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    nights = parser.parse_args().nights
    with Pool() as pool:
        print(f"Nights that alarm, of {nights:,}")
        for play in (alarms, spread_alarms):
            played = pool.map(play, range(nights))
            for name in played[0]:
                print(f"  {np.mean([it[name] for it in played]):6.1%}  {name}", flush=True)
        print(f"Coverage of a change in {10 * nights:,} trials, and of a result in {nights:,}")
        shares = pool.starmap(_coverages, [(it, nights) for it in COVERED.values()], 1)
        for name, (paired, single) in zip(COVERED, shares, strict=True):
            print(f"  {paired:6.1%}  {single:6.1%}  {name}")
    print(f"Detectable drops that are caught among 108 comparisons, of {nights:,}")
    for name, design in DETECTED.items():
        print(f"  {power(design, 0.05 / 108, nights):6.1%}  {name}")


if __name__ == "__main__":
    main()
