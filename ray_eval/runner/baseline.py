"""Measures a gate's baseline as its candidates are: by the same scorers, on the same engine."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ray_eval.config.job import Job, ModelSpec
from ray_eval.config.sections import checked
from ray_eval.core.cell import Cell
from ray_eval.core.errors import InputError, RayEvalError, explain
from ray_eval.core.generation import Runtime, Sampling
from ray_eval.core.items import WorkItem
from ray_eval.core.progress import ProgressReporter
from ray_eval.core.secrets import MASK
from ray_eval.engines.base import LOCAL_ENGINES
from ray_eval.executor.base import Executor, Outcome
from ray_eval.plan.backlog import Backlog, subtract_stored
from ray_eval.plan.models import PlacedModel, ResolvedModel, resolve_model
from ray_eval.plan.tasks import ModelPlan, Task, keyed_items, plan_cell
from ray_eval.runner.gate import Gating, candidates_of
from ray_eval.runner.lock import RunLock
from ray_eval.runner.metrics import compute_metrics, mark_finished
from ray_eval.runner.rescore import Rescoring, over_stored, stage, unloaded_model
from ray_eval.runner.verdicts import Judgement
from ray_eval.store import cache, samples
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import Manifest, Origin, Run

# Its progress goes under another name, since a candidate is often its namesake.
_PREFIX = "baseline "
_COMMIT_DIGITS = 40


@dataclass(frozen=True)
class BaselineModel:
    name: str
    rescoring: Rescoring
    # The items that would be asked today just as they were then, and so can be generated again.
    repeatable: ModelPlan


@dataclass(frozen=True)
class StoredBaseline:
    source: ScoredRun
    models: Sequence[BaselineModel]

    @property
    def plans(self) -> list[ModelPlan]:
        return [it.rescoring.plan for it in self.models]

    @property
    def keys(self) -> dict[str, str]:
        return {it.name: it.repeatable.model.key for it in self.models}


def plan_baseline(gating: Gating | None, job: Job, tasks: Sequence[Task]) -> StoredBaseline | None:
    if not gating or isinstance(source := gating.baseline, str):
        return None
    return StoredBaseline(source, [_model(source, name, job, tasks) for name in source.models])


def baseline_manifest(source: ScoredRun, today: Manifest) -> Manifest:
    """Take what made the replies from the source, and what scores them from today's run."""
    then, model, cells = source.manifest, next(iter(today.models)), {}
    for cell in source.cells:
        if info := today.cells.get(str(replace(cell, model=model))):
            cells[str(cell)] = replace(then.cells[str(cell)], judge=info.judge)
    scoring = ("started_at", "versions", "code", "data", "data_address", "metrics", "judge")
    return replace(
        then,
        **{name: getattr(today, name) for name in scoring},
        job=then.job | {"models": [then.entries[name] for name in source.models]},
        models={name: then.models[name] for name in source.models},
        cells=cells,
        baseline_keys=today.baseline_keys,
        rescored_from=Origin(source.run.id, then.age, source.address),
    )


def resolve_again(source: ScoredRun, model: BaselineModel) -> ResolvedModel:
    """Find the baseline's model as its own job had it, and a hub model at the same commit."""
    name = model.name
    entry, known = source.manifest.entries[name], source.manifest.models[name]
    args = {key: it for key, it in entry.get("engine_args", {}).items() if it != MASK}
    keys = entry | {"name": name, "engine": known.engine, "engine_args": args, "replicas": None}
    # The fingerprint of a folder is a shorter hash, and is no revision.
    if len(known.checkpoint or "") == _COMMIT_DIGITS:
        keys["revision"] = known.checkpoint
    cells = [cell for cell, _ in model.repeatable.cells]
    return resolve_model(
        checked(ModelSpec, keys, source.address),
        _PREFIX,
        scores_prompts=any(it.sampling.only_scores or it.sampling.as_lm_eval for it in cells),
        is_sampled=not all(cell.sampling.greedy for cell in cells),
    )


def _model(source: ScoredRun, name: str, job: Job, tasks: Sequence[Task]) -> BaselineModel:
    entry = source.manifest.entries[name]
    spec = ModelSpec(model=entry["model"], name=name, system=entry.get("system", ""))
    model = unloaded_model(spec, source.manifest.models[name])
    cells: list[tuple[Cell, Sequence[WorkItem]]] = []
    for task in tasks:
        if described := source.manifest.cells.get(str(task.cell_name(name))):
            # It keeps its own sampling, since a change of that may be what is being gated.
            given = described.sampling
            sampling = replace(Sampling(**given), stop=tuple(given["stop"]))
            cell = plan_cell(job, model, task, sampling)
            cells.append((cell, keyed_items(cell, task.view.samples, task.request_keys)))
    model = replace(model, spec=spec.model_copy(update={"name": _PREFIX + name}))
    rescoring = over_stored(source.run, ModelPlan(model, cells))
    repeatable = []
    for (cell, stored), (_, planned) in zip(rescoring.plan.cells, cells, strict=True):
        keys = {item.score_key for item in planned}
        repeatable.append((cell, [item for item in stored if item.score_key in keys]))
    return BaselineModel(name, rescoring, ModelPlan(model, repeatable))


# The first round may show that the cluster has changed again, and the second then catches up.
_ROUNDS = 2


@dataclass(frozen=True)
class _Gated:
    """A model on either side of the gate."""

    run: Run
    plan: ModelPlan
    is_baseline: bool
    # This gives another run's model in a form that can be started, and raises if it is gone.
    load: Callable[[], PlacedModel] | None = None


class _LostBaselineError(InputError):
    """The baseline's replies are outdated, and it cannot be asked again."""


def score_baseline(
    run: Run, baseline: StoredBaseline, executor: Executor, reporter: ProgressReporter
) -> None:
    """Score the baseline's replies into `run.baseline`, and take over none of its old scores."""
    samples.delete_folder(run, run.baseline.inner.strip("/"))
    backlogs = [stage(run.baseline, it.rescoring) for it in baseline.models]
    replies = sum(backlog.total for backlog in backlogs)
    reporter.say(f"scoring the {replies:,} replies of the baseline, {baseline.source.address}")
    executor.run(run.baseline, backlogs, reporter)


def regenerate_outdated(
    run: Run,
    manifest: Manifest,
    plans: Sequence[ModelPlan],
    gating: Gating,
    baseline: StoredBaseline | None,
    outcomes: dict[str, Outcome],
    executor: Executor,
    reporter: ProgressReporter,
) -> str:
    """Bring both sides' replies to one engine version and device, and add to `outcomes`.

    Return the reason why that could not be done, if it could not.
    """
    names = [*candidates_of(run, manifest, gating), gating.baseline]
    gated = [
        _Gated(run, plan, plan.model.name == gating.baseline)
        for plan in plans
        if plan.model.name in names
    ]
    if baseline:
        gated += [
            _Gated(run.baseline, it.repeatable, True, partial(_load, baseline, it, executor))
            for it in baseline.models
        ]
    reason = ""
    for group in _on_one_engine(gated):
        try:
            for _ in range(_ROUNDS):
                if not _regenerate(group, manifest.use_cache, outcomes, executor, reporter):
                    break
        except _LostBaselineError as error:
            reporter.say(f"warning: {(reason := str(error))}")
    return reason


def finalise_baseline(
    run: Run,
    manifest: Manifest,
    baseline: StoredBaseline,
    stopped: Mapping[str, RayEvalError],
    judgement: Judgement | None,
    executor: Executor,
    lock: RunLock,
) -> tuple[str, ...]:
    """Store the baseline's metrics, and return the failures that a rerun could mend."""
    results, manifest = compute_metrics(
        run.baseline, manifest, baseline.plans, stopped, judgement, executor, lock
    )
    mark_finished(run.baseline, manifest, results, lock)
    # It is never resumed, but scored afresh, so it needs no parts even if it is incomplete.
    samples.delete_parts(run.baseline)
    inherited = Counter(cell for it in baseline.models for cell, _ in it.rescoring.errors)
    has_own = any(
        it.unscored > inherited[it.cell]
        for it in results.results
        if it.primary and str(it.cell) in manifest.cells
    )
    return tuple(f"the baseline's {it}" for it in results.failures) if has_own else ()


def _on_one_engine(gated: Sequence[_Gated]) -> list[list[_Gated]]:
    """Group the models by engine, since nothing can make two different engines alike."""
    groups = defaultdict(list)
    for it in gated:
        if (config := it.plan.model.config).engine in LOCAL_ENGINES:
            groups[config.engine, config.gpus > 0].append(it)
    return list(groups.values())


def _regenerate(
    group: Sequence[_Gated],
    use_cache: bool,
    outcomes: dict[str, Outcome],
    executor: Executor,
    reporter: ProgressReporter,
) -> bool:
    """Replace the group's outdated replies, and tell whether there were any."""
    held = [(it, replies) for it in group if (replies := _replies(it))]
    platforms = {made.platform for _, replies in held for made in replies.values()}
    is_alike = len(platforms) == 1 and Runtime().platform not in platforms
    if is_alike or len({it.is_baseline for it, _ in held}) < 2:
        return False
    current = _current(group, outcomes)
    outdated = [
        (it, old)
        for it, replies in held
        if (old := {key: made for key, made in replies.items() if made.platform not in current})
    ]
    # All are planned before anything is discarded, since the baseline may be gone.
    planned = [_replacement(it, old, current, use_cache) for it, old in outdated]
    backlogs = defaultdict(list)
    for (it, old), backlog in zip(outdated, planned, strict=True):
        for cell in backlog.cells:
            samples.discard(it.run, cell, old)
        reporter.say(
            f"{backlog.model.name}: the gate needs both sides from one engine and device, so "
            f"{len(old):,} replies ({_in_words(old)}) are replaced; "
            f"{len(backlog.to_generate):,} to generate"
        )
        backlogs[it.run].append(backlog)
    for run, own in backlogs.items():
        outcomes |= executor.run(run, own, reporter)
    return bool(outdated)


def _current(group: Sequence[_Gated], outcomes: Mapping[str, Outcome]) -> set[tuple[str, str]]:
    """Return the platforms of the engines that just ran, or of the last that stored a reply."""
    names = (it.plan.model.name for it in group)
    runtimes = [it for name in names if name in outcomes for it in outcomes[name].runtimes]
    cells = [cell for it in group for cell, _ in it.plan.cells]
    return {
        it.platform
        for it in runtimes or [cache.newest_runtime(group[0].run.store, cells)]
        if it.engine
    }


def _replies(gated: _Gated) -> dict[str, Runtime]:
    """Return what made each of the model's replies, by score key."""
    found: dict[str, Runtime] = {}
    for cell, items in gated.plan.cells:
        stored = dict(samples.runtimes_by_key(gated.run, cell.name))
        found |= {it.score_key: stored[it.score_key] for it in items if it.score_key in stored}
    return found


def _replacement(
    gated: _Gated, old: Mapping[str, Runtime], current: set[tuple[str, str]], use_cache: bool
) -> Backlog:
    backlog = subtract_stored(
        gated.plan,
        gated.run,
        other_runs=use_cache,
        usable=lambda runtime, _: runtime.platform in current,
        outdated=old.keys(),
    )
    try:
        return (
            replace(backlog, model=gated.load()) if gated.load and backlog.to_generate else backlog
        )
    except RayEvalError as error:
        raise _LostBaselineError(
            f"the baseline's engine, device and dtype ({_in_words(old)}) may not be the "
            f"candidate's, and it cannot be run again: {explain(error)} Restore it, or choose "
            "another baseline"
        ) from error


def _in_words(replies: Mapping[str, Runtime]) -> str:
    return "; ".join(sorted(map(str, set(replies.values()))))


def _load(baseline: StoredBaseline, model: BaselineModel, executor: Executor) -> PlacedModel:
    loaded = executor.place(resolve_again(baseline.source, model))
    if loaded.key != model.repeatable.model.key:
        raise InputError(f"{loaded.spec.model} has other weights or settings now.")
    return loaded
