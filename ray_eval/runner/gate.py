"""Whether a candidate has regressed, asked by itself or at the end of a run."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ray_eval.analysis.gating import gate_runs, undecided
from ray_eval.analysis.measuring import measure_runs
from ray_eval.analysis.pairing import CellFilter, match
from ray_eval.benchmarks.lm_eval import PREFIX
from ray_eval.config.job import Job
from ray_eval.config.sections import check_metrics, read_policy
from ray_eval.core.cell import benchmark_in
from ray_eval.core.errors import (
    DamagedError,
    InputError,
    NewerFormatError,
    RayEvalError,
    UnfinishedError,
    explain,
    first_few,
    unknown,
)
from ray_eval.core.results import Gate, Policy, Result, Results
from ray_eval.core.scorer import SCALES
from ray_eval.plan.tasks import Task
from ray_eval.report.differences import junit_of, markdown_of
from ray_eval.runner.manifest import now
from ray_eval.scorers.rubric import is_pairwise
from ray_eval.store import Address, put_file
from ray_eval.store.finished import ScoredRun, is_address, open_finished, parse_address
from ray_eval.store.latest import open_baseline, open_candidate, open_sides
from ray_eval.store.run_index import Entry, newest_first, with_manifests
from ray_eval.store.runs import (
    Manifest,
    Run,
    is_done,
    read_gate,
    read_manifest,
    read_results,
    write_acceptance,
    write_gate,
)


@dataclass(frozen=True)
class Gating:
    policy: Policy
    # A model of the job, or another run.
    baseline: str | ScoredRun


def plan_gate(
    job: Job, tasks: Sequence[Task], run_id: str | None, limit: int | None
) -> Gating | None:
    """Find the baseline before the run, so that a mistake costs no GPU time."""
    if not job.gate:
        return None
    policy, name = job.gate.policy, job.gate.baseline
    names = [model.label for model in job.models]
    benchmarks = {task.dataset.benchmark.name for task in tasks}
    if lacking := [it for it in policy.required or () if it not in benchmarks]:
        raise InputError(f"gate.required has {lacking[0]}, and no task does. Add it to one.")
    if unbuilt := [it for it in policy.tolerance.keys() - benchmarks if it.startswith(PREFIX)]:
        raise InputError(f"gate.tolerance: {unknown('benchmark', min(unbuilt), benchmarks)}")
    check_metrics(policy, {metric.name for task in tasks for metric in task.benchmark.metrics})
    if name in names:
        if len(names) == 1:
            raise InputError(f"gate.baseline is {name}, the only model. Add one to hold to it.")
        return Gating(policy, name)
    if not is_address(name):
        raise InputError(f"gate.baseline: {unknown('model', name, names)} Or write RUN@name.")
    is_cut = limit and any(task.dataset.rows > limit for task in tasks)
    cells = [task.cell_name(model) for model in names for task in tasks]
    try:
        baseline = open_baseline(name, job.name, limit if is_cut else None, cells, before=run_id)
    except InputError as error:
        raise InputError(f"gate.baseline: {error} For a first run, add gate=null.") from error
    # A pattern's checkpoints have new names every night, so the newest stands for them all.
    is_one_series = list(baseline.models) in (baseline.manifest.series or ())
    if is_one_series and not set(names).issubset(baseline.models):
        baseline = replace(baseline, models=baseline.models[-1:])
    if len(baseline.models) > 1 and (strange := [it for it in names if it not in baseline.models]):
        raise InputError(
            f"gate.baseline has several models, and none named {strange[0]}. "
            f"Pick one, as in {name}@{baseline.models[0]}."
        )
    if {cell.column for cell in baseline.cells}.isdisjoint(task.column for task in tasks):
        raise InputError(
            f"gate.baseline has none of the job's cells, such as {tasks[0].column}. "
            "Name a run of the same tasks, or make one with gate=null and `ray-eval accept` it."
        )
    columns = {cell.column for cell in baseline.cells}
    for task in tasks:
        if is_pairwise(task.benchmark.scorer) and task.column not in columns:
            raise InputError(
                f"{task.column} is judged against gate.baseline, which has no such cell. Make a "
                "new baseline with gate=null, or add the baseline's model to this job."
            )
    return Gating(policy, baseline)


def candidates_of(run: Run, manifest: Manifest, gating: Gating) -> list[str]:
    """List the models to gate, but no checkpoint that has had a verdict and has a successor."""
    models = [it for it in manifest.models if it != gating.baseline]
    series = manifest.series or ()
    decided = _decided(run, manifest, gating) if any(names[1:] for names in series) else set()
    settled = set()
    for names in series:
        settled |= decided.intersection(names[:-1] if decided.issuperset(names) else names)
    return [it for it in models if it not in settled] or models


def _decided(this: Run, today: Manifest, gating: Gating) -> set[str]:
    """Return the checkpoints on which an earlier night gave a verdict, under the same gate."""
    checkpoints = today.in_series
    undecided = set(checkpoints)

    def shares(manifest: Manifest, model: str) -> bool:
        cells = (f"{model}/{column}" for column in today.prompts)
        return all(manifest.cells.get(it) == today.cells[it] for it in cells)

    entries = newest_first(this.store, readable_only=True)

    def has_one(entry: Entry) -> bool:
        return any(entry.facts.models.get(it) == today.models[it].key for it in undecided)

    for entry, manifest in with_manifests(filter(has_one, entries), readable_only=True):
        # A run that had the same newest checkpoints was this night's, and is being tried again.
        is_earlier = not all(shares(manifest, model) for model in today.newest or checkpoints)
        same_gate = manifest.job.get("gate") == today.job.get("gate")
        same_base = not isinstance(gating.baseline, str) or shares(manifest, gating.baseline)
        if is_earlier and same_gate and same_base:
            with suppress(DamagedError, NewerFormatError):
                alike = [model for model in undecided if shares(manifest, model)]
                if alike and (gate := read_gate(entry.run)):
                    undecided -= {
                        it for it in alike if gate.verdicts.get(it) in ("pass", "regression")
                    }
    return checkpoints - undecided


def gate(
    base: Address,
    candidate: Address,
    *,
    policy: Address | Mapping[str, Any] | None = None,
    markdown: Address | None = None,
    junit: Address | None = None,
) -> Gate:
    """A regression raises nothing: check `verdict`. `markdown` and `junit` name files to write."""

    def written(found: Gate) -> Gate:
        for address, render in ((markdown, markdown_of), (junit, junit_of)):
            if address:
                put_file(os.fspath(address), render(found).encode())
        return found

    rules = Policy()
    try:
        if policy is not None:
            rules = read_policy(policy, [*_benchmarks(base), *_benchmarks(candidate)])
        before, after = open_sides(base, candidate)
        check_metrics(rules, {result.metric for result in after.results.results})
        found = _gated(before, after, rules)
    except RayEvalError as error:
        # Files from an earlier night must not be left to say that this one passed.
        found = written(undecided(os.fspath(base), os.fspath(candidate), rules, explain(error)))
        if isinstance(error, UnfinishedError):
            return found
        raise
    return written(found)


def accept(run: Address) -> str:
    """Let a run that did not pass its gate be taken as the `latest` baseline. Gives its address."""
    _, named, model = parse_address(run)
    if model is not None or (named and named.inner):
        raise InputError("a run is accepted whole. Remove what follows its id.")
    found = open_candidate(run)
    if not is_done(found.run, found.manifest):
        raise InputError(f"{found.run.uri} has unscored samples. Run its job again to finish it.")
    write_acceptance(found.run, now())
    return found.run.uri


def gate_job(run: Run, gating: Gating, warnings: Sequence[str] = (), news: str = "") -> Gate:
    """Gate the run and store the verdict, with `news` at its head and `warnings` as notes."""
    this = open_finished(run.uri)
    base = gating.baseline
    base = replace(this, models=[base]) if isinstance(base, str) else base
    candidates = candidates_of(run, this.manifest, gating)
    others = [it for it in this.models if it not in (*candidates, gating.baseline)]
    rescored = rescored_baseline(run, base)
    found = _gated(base, replace(this, models=candidates), gating.policy, others, rescored)
    notes = [*found.notes, *warnings]
    if others:
        notes.append(f"not gated again, after an earlier night's verdict: {first_few(others)}")
    is_fit = is_done(run, this.manifest) and not this.manifest.limit
    if base.caveats and is_fit and found.verdict != "pass":
        notes.append(f"to make this run the baseline: ray-eval accept {shlex.quote(run.uri)}")
    found = replace(found, caveats=(*filter(None, [news]), *found.caveats), notes=tuple(notes))
    write_gate(run, found, markdown_of(found), junit_of(found))
    return found


def _benchmarks(address: Address) -> list[str]:
    """List the benchmarks of the run, or of any that `latest` may be. Errors come later."""
    with suppress(InputError):
        store, run, _ = parse_address(address)
        if not run:
            return [name for entry in newest_first(store) for name in entry.facts.benchmarks]
        if manifest := read_manifest(run):
            return [*map(benchmark_in, manifest.data)]
    return []


def _gated(
    base: ScoredRun,
    candidate: ScoredRun,
    policy: Policy,
    others: Sequence[str] = (),
    rescored: ScoredRun | None = None,
) -> Gate:
    """The base says which cells there must be, and `rescored` has its scores, if it is given."""
    matches, scored = match(base, candidate, CellFilter()), rescored or base
    measured = measure_runs(scored, candidate, matches)
    found = gate_runs(scored, candidate, matches, measured, policy, others)
    return replace(found, base=base.address, rescored_base=rescored.address if rescored else "")


def rescored_baseline(run: Run, source: ScoredRun) -> ScoredRun | None:
    """Open the baseline as this run scored it, or return None if it has not scored `source`."""
    manifest = read_manifest(run.baseline)
    if not (
        manifest and manifest.rescored_from and manifest.rescored_from.address == source.address
    ):
        return None
    results, doubt = read_results(run.baseline), manifest.outdated
    caveats = list(source.caveats)
    for old, new in _moved(source.results, results):
        change = (
            f"the baseline's {new.cell} has {new.metric} {new.value:.3g}, and had {old.value:.3g}"
        )
        caveats.append(f"{change} in its own run")
        # A judge or a scorer that fails everything would make any candidate look as good.
        if (new.value or 0) < (old.value or 0) / 2 - _NOISE * SCALES[new.unit]:
            doubt = doubt or (
                f"{change}. Check the scorer and the judge. If they are right, rescore "
                f"{source.run.id} and gate against that"
            )
    return ScoredRun(
        run.baseline, manifest, results, source.models, caveats=(*caveats,), doubt=doubt
    )


# Near zero, a few samples can halve a score.
_NOISE = 0.025


def _moved(stored: Results, today: Results) -> Iterator[tuple[Result, Result]]:
    """Give the primary metrics that have changed, over the same number of samples."""
    before = {(it.cell, it.metric, it.n): it for it in stored.results if it.subset == "all"}
    for new in today.results:
        old = before.get((new.cell, new.metric, new.n))
        is_headline = new.primary and new.subset == "all"
        if old and is_headline and len({old.value, new.value} - {None}) == 2:
            yield old, new
