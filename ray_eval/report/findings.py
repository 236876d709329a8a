"""Chooses what a run is set against, and compares the two."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ray_eval.analysis.comparing import with_verdicts
from ray_eval.analysis.gating import gate_runs
from ray_eval.analysis.measuring import measure_runs
from ray_eval.analysis.pairing import CellFilter, Matches, match
from ray_eval.analysis.trends import Trends, earlier_runs, trends_of
from ray_eval.core.cell import CellName
from ray_eval.core.errors import InputError, RayEvalError, explain, unknown
from ray_eval.core.results import Comparison, Gate, Policy
from ray_eval.store import Address
from ray_eval.store.finished import ScoredRun, is_address, open_finished
from ray_eval.store.runs import read_gate


@dataclass(frozen=True)
class Findings:
    # It has the models that were picked, and the baseline if that is one of the run's.
    run: ScoredRun
    base: ScoredRun
    # The cell of `base` that each of the run's cells is set against.
    bases: Mapping[CellName, CellName]
    policy: Policy
    comparisons: Sequence[Comparison]
    # This is set if models are held to a baseline, and the run is finished.
    gate: Gate | None = None
    is_the_jobs: bool = False
    notes: Sequence[str] = ()
    trends: Trends = Trends((), (), ())  # noqa: RUF009


def findings_of(run: ScoredRun, baseline: Address | None = None) -> Findings:
    """By default the baseline is that of the job's gate, and otherwise the job's first model."""
    gate, keeps_gate = read_gate(run.run), run.is_whole and not baseline
    policy = gate.policy if gate else Policy()
    base, notes = (_named(run, os.fspath(baseline)), []) if baseline else _default(run, gate)
    if base and base.run.uri == run.run.uri:
        kept = {it.model for it in run.results.results} & {*run.models, *base.models}
        models = [it for it in run.manifest.models if it in kept]
        run = replace(run, models=models)
        base = base if len(models) > 1 and base.cells else None
    if gate and keeps_gate:
        found = _under_the_gate(run, base, gate)
    else:
        found = _against(run, base, policy) if base else _within_run(run)
    # The samples that are scored first are the longest, and so say nothing of a trend.
    trends = found.trends if run.is_partial else trends_of(earlier_runs(run), run)
    return replace(found, notes=notes, trends=trends)


def _named(run: ScoredRun, name: str) -> ScoredRun:
    if name in run.manifest.models:
        return replace(run, models=[name])
    if not is_address(name):
        raise InputError(f"{unknown('model', name, run.manifest.models)} Or write RUN@name.")
    base = open_finished(name)
    if base.run.uri == run.run.uri and len(base.models) > 1:
        raise InputError(f"the baseline is the run itself. Pick a model, as in {base.models[0]}.")
    return base


def _default(run: ScoredRun, gate: Gate | None) -> tuple[ScoredRun | None, list[str]]:
    # By name, since the store may have been moved, and a rescoring has no gate of its own.
    if gate is None or run.manifest.gates_against:
        return replace(run, models=[run.manifest.baseline_model]), []
    try:
        return open_finished(gate.rescored_base or gate.base), []
    except RayEvalError as error:
        return None, [f"The baseline's samples cannot be shown: {explain(error)}"]


def _under_the_gate(run: ScoredRun, base: ScoredRun | None, gate: Gate) -> Findings:
    """Keep what the job's gate decided. `base` is None if the baseline's run has gone."""
    decided = (*gate.comparisons, *gate.overall)
    if base is None:
        return Findings(run, run, {}, gate.policy, decided, gate, is_the_jobs=True)
    matches = match(base, run, CellFilter())
    rest = replace(matches, pairs=[it for it in matches.pairs if it[1].model not in gate.verdicts])
    cells, means = with_verdicts(measure_runs(base, run, rest), gate.policy)
    comparisons = (*decided, *cells, *means)
    return Findings(run, base, _bases(matches), gate.policy, comparisons, gate, is_the_jobs=True)


def _against(run: ScoredRun, base: ScoredRun, policy: Policy) -> Findings:
    matches = match(base, run, CellFilter())
    gate = gate_runs(base, run, matches, measure_runs(base, run, matches), policy)
    comparisons = (*gate.comparisons, *gate.overall)
    return Findings(
        run, base, _bases(matches), policy, comparisons, None if run.is_partial else gate
    )


def _within_run(run: ScoredRun) -> Findings:
    """Set each model's methods, and its contexts, against its first on each benchmark."""
    firsts: dict[tuple[str, ...], CellName] = {}
    pairs = []
    for cell in run.cells:
        by_method = firsts.setdefault((cell.model, cell.benchmark, "context", cell.context), cell)
        by_context = firsts.setdefault((cell.model, cell.benchmark, "method", cell.method), cell)
        if (base := by_context if by_method == cell else by_method) != cell:
            pairs.append((base, cell))
    matches = Matches(pairs, (), (), ())
    cells, means = with_verdicts(measure_runs(run, run, matches), Policy())
    return Findings(run, run, _bases(matches), Policy(), (*cells, *means))


def _bases(matches: Matches) -> dict[CellName, CellName]:
    return {cell: base for base, cell in matches.pairs}
