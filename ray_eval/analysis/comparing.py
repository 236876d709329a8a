"""Compares two finished runs, or two parts of one."""

from collections.abc import Iterator, Sequence

from ray_eval.analysis.matching import Matches
from ray_eval.analysis.measuring import Measured, measure
from ray_eval.analysis.pairing import pair_up, side_of
from ray_eval.analysis.setups import differences, setup_of, unknowns
from ray_eval.analysis.verdicts import conclude
from ray_eval.core.cell import CellName
from ray_eval.core.comparison import Comparisons, Policy
from ray_eval.core.errors import first_few
from ray_eval.store.base import in_parallel
from ray_eval.store.finished import Finished

# Enough to hide a store's latency. More would contend for the interpreter, and hold more replies.
_CELLS_AT_ONCE = 4


def measure_runs(
    base: Finished, candidate: Finished, matches: Matches, *, subsets: bool = False
) -> list[Measured]:
    def measured(cells: tuple[CellName, CellName]) -> list[Measured]:
        return measure(
            pair_up(side_of(base, cells[0]), side_of(candidate, cells[1])), subsets=subsets
        )

    return [it for found in in_parallel(measured, matches.pairs, _CELLS_AT_ONCE) for it in found]


def comparisons_of(
    base: Finished,
    candidate: Finished,
    matches: Matches,
    measured: Sequence[Measured],
    policy: Policy,
    *,
    gating: bool = False,
) -> Comparisons:
    cells, overall = conclude(measured, policy, gating=gating)
    flawed = (it.missing or it.verdict == "not_comparable" for it in cells if it.primary)
    return Comparisons(
        base=base.address,
        candidate=candidate.address,
        level=policy.level,
        correction=policy.correction,
        complete=bool(cells) and not any(flawed),
        comparisons=cells,
        overall=overall,
        notes=(*_unmatched(matches), *filter(None, [base.overtaken, candidate.overtaken])),
        caveats=tuple(dict.fromkeys(_caveats(base, candidate, matches))),
    )


def _caveats(base: Finished, candidate: Finished, matches: Matches) -> Iterator[str]:
    """Those differences that leave a verdict standing, though they may be its cause."""
    yield from (*base.caveats, *candidate.caveats)
    same_run = base.run.id == candidate.run.id and base.run.store.uri == candidate.run.store.uri
    for before, after in matches.pairs:
        setups = setup_of(base.record, before), setup_of(candidate.record, after)
        yield from (it.detail for it in differences(*setups, same_method=False) if not it.confounds)
        yield from unknowns(*setups, same_run=same_run)


def _unmatched(matches: Matches) -> Iterator[str]:
    for names, how in (
        (matches.absent, "the candidate lacks"),
        (matches.extra, "the base has no match for"),
        (matches.unused, "the candidate has no model named"),
    ):
        if names:
            yield f"not compared, since {how}: {first_few(names)}"
