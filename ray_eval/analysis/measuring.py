"""Measures each metric's difference between two runs, with its interval, p-value and causes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from math import isfinite

import numpy as np

from ray_eval.analysis.derived import SUITE
from ray_eval.analysis.paired import Array, Change, change_of, interval, mean_of, p_value, shifts_of
from ray_eval.analysis.pairing import Matches, Pairs, pair_up, side_of, unscored
from ray_eval.analysis.setups import is_by_subset
from ray_eval.analysis.summary import scaled
from ray_eval.benchmarks import VLUE_COLUMNS
from ray_eval.core.cell import UNANSWERED, CellName, Status
from ray_eval.core.results import OVERALL, Comparison
from ray_eval.core.scorer import SCALES, Floats, Metric, Unit
from ray_eval.store import in_parallel
from ray_eval.store.finished import ScoredRun

_FAILURES = tuple(map(str, UNANSWERED))
_CAUSES = ("wrong", *_FAILURES)


@dataclass(frozen=True)
class Measured:
    """A comparison that awaits its verdict, which depends on how many others there are."""

    comparison: Comparison
    # This is None if there can be no verdict.
    change: Change | None = None


def measure(pairs: Pairs, *, subsets: bool) -> list[Measured]:
    """Subsets are primary, and always there, where the protocol reports each of them."""
    by_subset = is_by_subset(pairs.candidate)
    names = sorted(set(pairs.subsets.tolist()) - {""}) if subsets or by_subset else []
    parts = [("all", pairs), *((name, pairs.within(name)) for name in names)]
    return [
        _measured(part, metric, subset, primary=subset == "all" or by_subset)
        for subset, part in parts
        for metric in pairs.metrics
    ]


def by_contrast(measured: Sequence[Measured]) -> list[list[Measured]]:
    """Return each cell's first primary metric in points, for each pair of things compared."""
    groups: dict[object, dict[CellName, Measured]] = defaultdict(dict)
    for it in measured:
        of = it.comparison
        if it.change and it.change.is_bounded and of.primary and of.subset == "all":
            groups[_contrast(of)].setdefault(of.cell, it)
    return [list(group.values()) for group in groups.values()]


def overall(members: Sequence[Measured], name: str) -> Measured:
    blank = replace(_shared(members, OVERALL, name, "percent"), primary=True)
    return _mean(blank, members, [it.comparison.n for it in members])


def vlue_changes(measured: Sequence[Measured]) -> Iterator[Measured]:
    """Give the change in the VLUE score, wherever all of its columns can be compared."""
    suites = defaultdict(list)
    for it in measured:
        of = it.comparison
        if it.change and of.subset == "all" and of.metric in VLUE_COLUMNS.get(of.benchmark, ()):
            suites[_contrast(of), of.method, of.context].append(it)
    for members in suites.values():
        if len(members) == sum(map(len, VLUE_COLUMNS.values())):
            blank = _shared(members, SUITE, "score", "fraction")
            yield _mean(blank, members, [1] * len(members))


def _measured(pairs: Pairs, metric: Metric, subset: str, *, primary: bool) -> Measured:
    base_unscored, pairs = int(unscored(pairs.base_statuses, metric).sum()), pairs.scored(metric)
    # A judge also reads the replies in which the parser found nothing.
    failures = [it for it in _FAILURES if not (metric.judged and it == Status.UNPARSED)]
    blank = Comparison(
        **asdict(pairs.candidate),
        base_model=pairs.base.model,
        base_method=pairs.base.method,
        base_context=pairs.base.context,
        subset=subset,
        metric=metric.name,
        primary=primary and metric.primary,
        unit=metric.unit,
        lower_is_better=metric.lower_is_better,
        n=len(pairs.statuses),
        missing=len(pairs.left_out),
        base_unscored=base_unscored,
        base_unanswered=int(np.isin(pairs.base_statuses, failures).sum()),
        marks=pairs.marks,
        notes=pairs.notes,
    )
    if not blank.n:
        return Measured(blank)
    shifts = shifts_of(metric, pairs.counts)
    change = change_of(metric, pairs.counts, shifts)
    flips = replace(blank, gained=int((shifts > 0).sum()), lost=int((shifts < 0).sum()))
    tested = _tested(flips, change)
    if tested.delta is None:
        return Measured(tested)
    is_exact = metric.right_or_wrong and len(change.clusters) == change.samples
    return Measured(
        replace(
            tested,
            test="mcnemar" if is_exact else "permutation",
            causes=_causes(pairs, metric, shifts),
        ),
        change if pairs.comparable else None,
    )


def _tested(blank: Comparison, change: Change) -> Comparison:
    base, candidate, delta = change.base, change.candidate, change.delta
    low, high = interval(change)
    if blank.lower_is_better:
        base, candidate, delta, low, high = 1 - base, 1 - candidate, 0 - delta, -high, -low
    return replace(
        blank,
        base=scaled(base, blank.unit),
        candidate=scaled(candidate, blank.unit),
        delta=scaled(delta, blank.unit),
        ci_low=scaled(low, blank.unit),
        ci_high=scaled(high, blank.unit),
        p=p_value(change.shifts, change.delta) if isfinite(change.delta) else None,
    )


def _causes(pairs: Pairs, metric: Metric, shifts: Floats) -> dict[str, float]:
    """The candidate's outcomes replace the base's one cause at a time, so the parts sum exactly.

    A sample's cause is how it failed, on its worse side if it failed on both.
    """
    worse = np.where(shifts > 0, pairs.base_statuses, pairs.statuses)
    better = np.where(shifts > 0, pairs.statuses, pairs.base_statuses)
    causes: Array = np.zeros(len(shifts), int)
    for statuses in (better, worse):
        for index, failure in enumerate(_FAILURES, 1):
            causes[statuses == failure] = index
    counts = pairs.counts
    replaced = causes[:, None] < np.arange(len(_CAUSES) + 1)
    sums = counts.base.sum(axis=1, keepdims=True) + (counts.candidate - counts.base) @ replaced
    parts = np.diff(counts.value(metric, sums)) * SCALES[metric.unit] * _sign(metric)
    return (
        dict(zip(_CAUSES, parts.round(12).tolist(), strict=True)) if isfinite(parts.sum()) else {}
    )


def _contrast(of: Comparison) -> tuple[str, ...]:
    """Return what is being set against what."""
    methods = (of.base_method, of.method) if of.base_method != of.method else ("", "")
    contexts = (of.base_context, of.context) if of.base_context != of.context else ("", "")
    return of.base_model, of.model, *methods, *contexts


def _shared(members: Sequence[Measured], benchmark: str, metric: str, unit: Unit) -> Comparison:
    """Make a comparison with the names that all of the members have in common."""
    parts = [it.comparison for it in members]

    def common(name: str) -> str:
        values = {getattr(it, name) for it in parts}
        return str(values.pop()) if len(values) == 1 else ""

    names = ("model", "method", "context", "base_model", "base_method", "base_context")
    cells = {it.cell: it for it in parts}.values()
    return replace(
        Comparison(
            **{name: common(name) for name in names},  # type: ignore[arg-type]
            benchmark=benchmark,
            metric=metric,
            primary=False,
            unit=unit,
        ),
        test="permutation",
        n=sum(it.n for it in cells),
        missing=sum(it.missing for it in cells),
        gained=sum(it.gained for it in cells),
        lost=sum(it.lost for it in cells),
        marks=tuple(dict.fromkeys(mark for it in parts for mark in it.marks)),
    )


def _mean(blank: Comparison, members: Sequence[Measured], weights: Sequence[int]) -> Measured:
    change = mean_of([it.change for it in members if it.change], weights)
    parts = [it.comparison for it in members]
    causes = {
        cause: float(
            np.average(
                [it.causes[cause] / SCALES[it.unit] * _sign(it) for it in parts], weights=weights
            )
            * SCALES[blank.unit]
        )
        for cause in _CAUSES
        if all(it.causes for it in parts)
    }
    return Measured(replace(_tested(blank, change), causes=causes), change)


def drop_in_points(of: Comparison) -> float:
    """Return how much worse the candidate is, in hundredths of the scale whatever the unit.

    A number that has no scale, such as a perplexity, has the base's figure as its scale.
    """
    scale = abs(of.base or 1) if of.unit == "number" else SCALES[of.unit]
    return -_sign(of) * (of.delta or 0) * 100 / scale


def _sign(of: Metric | Comparison) -> int:
    return -1 if of.lower_is_better else 1


# This hides a store's latency. More would contend for the interpreter, and hold more replies.


def measure_runs(
    base: ScoredRun, candidate: ScoredRun, matches: Matches, *, subsets: bool = False
) -> list[Measured]:
    def measured(cells: tuple[CellName, CellName]) -> list[Measured]:
        return measure(
            pair_up(side_of(base, cells[0]), side_of(candidate, cells[1])), subsets=subsets
        )

    cells = in_parallel(measured, matches.pairs, candidate.cells_at_once)
    return [it for found in cells for it in found]
