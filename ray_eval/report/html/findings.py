"""What a report's cells are compared with, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ray_eval.analysis.comparing import measure_runs
from ray_eval.analysis.gating import gate_runs
from ray_eval.analysis.matching import Choice, Matches, match
from ray_eval.analysis.verdicts import conclude
from ray_eval.core.cell import CellName
from ray_eval.core.comparison import Comparison, Gate, Policy
from ray_eval.store.finished import Finished


@dataclass(frozen=True)
class Findings:
    policy: Policy
    comparisons: Sequence[Comparison]
    # For the run's cells, the cell of `base` that each is set against.
    bases: Mapping[CellName, CellName]
    base: Finished
    # None if there is no baseline.
    gate: Gate | None = None
    is_the_jobs: bool = False


def under_the_gate(run: Finished, base: Finished | None, gate: Gate) -> Findings:
    """What the job's gate decided stands. `base` is None if the baseline's run has gone."""
    decided = (*gate.comparisons, *gate.overall)
    if base is None:
        return Findings(gate.policy, decided, {}, run, gate, is_the_jobs=True)
    matches = match(base, run, Choice())
    rest = replace(matches, pairs=[it for it in matches.pairs if it[1].model not in gate.verdicts])
    cells, means = conclude(measure_runs(base, run, rest), gate.policy)
    comparisons = (*decided, *cells, *means)
    return Findings(gate.policy, comparisons, _bases(matches), base, gate, is_the_jobs=True)


def against(run: Finished, base: Finished, policy: Policy) -> Findings:
    matches = match(base, run, Choice())
    gate = gate_runs(base, run, matches, measure_runs(base, run, matches), policy)
    return Findings(policy, (*gate.comparisons, *gate.overall), _bases(matches), base, gate)


def within(run: Finished) -> Findings:
    """On each benchmark, a lone model's methods are set against the first, and so its contexts."""
    firsts: dict[tuple[str, ...], CellName] = {}
    pairs = []
    for cell in run.cells:
        by_method = firsts.setdefault((cell.benchmark, "context", cell.context), cell)
        by_context = firsts.setdefault((cell.benchmark, "method", cell.method), cell)
        if (base := by_context if by_method == cell else by_method) != cell:
            pairs.append((base, cell))
    matches = Matches(pairs, (), (), ())
    cells, means = conclude(measure_runs(run, run, matches), Policy())
    return Findings(Policy(), (*cells, *means), _bases(matches), run)


def _bases(matches: Matches) -> dict[CellName, CellName]:
    return {cell: base for base, cell in matches.pairs}
