"""Gives measured differences their verdicts, corrected for how many there are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import nan

import numpy as np

from ray_eval.analysis.measuring import Measured, by_contrast, drop_in_points, overall, vlue_changes
from ray_eval.analysis.paired import Change, adjusted, detectable_drop
from ray_eval.analysis.pairing import Matches
from ray_eval.analysis.setups import differences, setup_of, unknowns
from ray_eval.analysis.summary import scaled
from ray_eval.core.errors import first_few
from ray_eval.core.results import (
    NOT_GATED,
    OVERALL,
    Comparison,
    Comparisons,
    ComparisonVerdict,
    Policy,
)
from ray_eval.core.scorer import Floats
from ray_eval.store.finished import ScoredRun

_ROUNDING = 1e-9
# A base that scores no more than this has too little to lose for more samples to be asked for.
_FLOOR = 0.05


def with_verdicts(
    measured: Sequence[Measured], policy: Policy, *, gating: bool = False
) -> tuple[tuple[Comparison, ...], tuple[Comparison, ...]]:
    """Return the cells' comparisons, and the overall ones.

    Each test is two-sided, so a false drop takes half of the level. The primary metrics have one
    half, and the overall means the other. The other metrics are corrected among themselves.
    In a gate, all metrics that gate count as primary, and each kind has an overall mean.
    """
    names = policy.gating_metrics if gating else []
    before = [*measured, *vlue_changes(measured)]
    cells = [_as_primary(it) if _is_one_of(names, it) else it for it in before]
    kinds = {"mean": measured} | {
        f"mean {name}": [_as_primary(it) for it in before if _is_one_of([name], it)]
        for name in names
    }
    found: dict[int, Comparison] = {}
    for primary in (True, False):
        places = [i for i, it in enumerate(cells) if it.comparison.primary is primary]
        found |= dict(zip(places, _family([cells[i] for i in places], policy, gating), strict=True))
    in_order = (found[i] for i in range(len(cells)))
    groups = [(it, name) for name in kinds for it in by_contrast(kinds[name]) if len(it) > 1]
    means = _family([overall(*group) for group in groups], policy, gating)
    return (
        tuple(_tolerating(it, policy.tolerated(it.cell.benchmark_name)) for it in in_order),
        tuple(
            _tolerating(mean, _overall_tolerance([it.comparison for it in members], policy))
            for mean, (members, _) in zip(means, groups, strict=True)
        ),
    )


def _is_one_of(names: Sequence[str], found: Measured) -> bool:
    of = found.comparison
    return of.metric in names and of.subset == "all" and not of.primary


def _as_primary(found: Measured) -> Measured:
    return replace(found, comparison=replace(found.comparison, primary=True))


def _family(members: Sequence[Measured], policy: Policy, gating: bool) -> Iterator[Comparison]:
    tested = [it.comparison for it in members if it.change]
    corrected = iter(_corrected(tested, policy, gating).tolist())
    for it in members:
        if it.change is None:
            yield it.comparison
            continue
        p = next(corrected)
        direction: ComparisonVerdict = "regression" if it.change.delta < 0 else "improvement"
        # A drop on its own meets the strictest threshold, under either correction.
        level = policy.level / len(tested)
        drop = nan if _hides_a_collapse(it.change, level) else detectable_drop(it.change, level)
        yield replace(
            it.comparison,
            p_adjusted=p,
            verdict=direction if p <= policy.level else "not_significant",
            detectable_drop=scaled(drop, it.comparison.unit),
        )


def _hides_a_collapse(change: Change, level: float) -> bool:
    """Tell whether the base has so few right answers that losing all would not be significant."""
    right = change.base * len(change.clusters)
    return change.is_bounded and bool(
        change.base > _FLOOR + _ROUNDING and 0.5 ** (right - 1) > level
    )


def _corrected(tested: Sequence[Comparison], policy: Policy, gating: bool) -> Floats:
    p = np.array([it.p for it in tested])
    if not (gating and policy.correction == "bh"):
        return adjusted(p, policy.correction)
    # Each real gain, of which training makes many, would otherwise lower the bar for a false drop.
    fell = np.array([drop_in_points(it) > 0 for it in tested], bool)
    drops, gains = (adjusted(np.where(side, p, 1), "bh") for side in (fell, ~fell))
    return np.where(fell, drops, gains)


def _overall_tolerance(cells: Sequence[Comparison], policy: Policy) -> float:
    """Drops that are each tolerated are so together, but one cell's allowance is no other's."""
    default = policy.tolerated("default")
    borne = [
        min(policy.tolerated(it.cell.benchmark_name), max(drop_in_points(it), default))
        for it in cells
    ]
    implied = float(np.average(borne, weights=[it.n for it in cells]))
    return policy.tolerance.get(OVERALL, implied)


def _tolerating(found: Comparison, tolerance: float) -> Comparison:
    is_borne = found.verdict == "regression" and drop_in_points(found) <= tolerance + _ROUNDING
    return replace(found, verdict="tolerated") if is_borne else found


def comparisons_of(
    base: ScoredRun,
    candidate: ScoredRun,
    matches: Matches,
    measured: Sequence[Measured],
    policy: Policy,
    *,
    gating: bool = False,
) -> Comparisons:
    cells, overall = with_verdicts(measured, policy, gating=gating)
    flawed = (it.missing or it.verdict == "not_comparable" for it in cells if it.primary)
    return Comparisons(
        base=base.address,
        candidate=candidate.address,
        level=policy.level,
        correction=policy.correction,
        complete=bool(cells) and not any(flawed),
        comparisons=cells,
        overall=overall,
        notes=(
            *_unmatched(matches),
            *_ungated(candidate, matches),
            *filter(None, [base.overtaken, candidate.overtaken]),
        ),
        caveats=tuple(dict.fromkeys(_caveats(base, candidate, matches))),
    )


def _caveats(base: ScoredRun, candidate: ScoredRun, matches: Matches) -> Iterator[str]:
    """Give the differences that leave a verdict standing, though they may be its cause."""
    yield from (*base.caveats, *candidate.caveats)
    same_run = base.run.id == candidate.run.id and base.run.store.uri == candidate.run.store.uri
    for before, after in matches.pairs:
        setups = setup_of(base.manifest, before), setup_of(candidate.manifest, after)
        yield from (it.detail for it in differences(*setups, same_method=False) if not it.confounds)
        yield from unknowns(*setups, same_run=same_run)


def _ungated(candidate: ScoredRun, matches: Matches) -> Iterator[str]:
    cells = {cell for _, cell in matches.pairs}
    results = (it for it in candidate.results.results if it.subset == "all" and it.cell in cells)
    names = (f"{it.metric} of {it.benchmark}" for it in results if NOT_GATED in it.marks)
    if distinct := list(dict.fromkeys(names)):
        yield f"not gated, since no paired test applies: {first_few(distinct)}"


def _unmatched(matches: Matches) -> Iterator[str]:
    for names, how in (
        (matches.absent, "the candidate lacks"),
        (matches.extra, "the base has no match for"),
        (matches.unused, "the candidate has no model named"),
    ):
        if names:
            yield f"not compared, since {how}: {first_few(names)}"
