"""Has a gate's baseline measured as its candidates are: by the same scorers, on the same engine."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ray_eval.api.finalise import conclude, evaluate
from ray_eval.api.judge_pass import Judgement
from ray_eval.core.errors import InputError, RayEvalError, explain
from ray_eval.core.generation import Runtime
from ray_eval.core.progress import Watcher
from ray_eval.engines.base import OWN_ENGINES
from ray_eval.job.backlog import Backlog, subtract_stored
from ray_eval.job.baseline import Gating, candidates_of
from ray_eval.job.lease import Lease
from ray_eval.job.models import Model
from ray_eval.job.plan import ModelPlan
from ray_eval.job.rescoring import stage
from ray_eval.job.stored_baseline import BaselineModel, StoredBaseline, locate_again
from ray_eval.pipeline.executor import Executor, Outcome
from ray_eval.store import cache, samples
from ray_eval.store.runs import Record, Run

# The first round may show that the cluster has changed again, and the second then catches up.
_ROUNDS = 2


@dataclass(frozen=True)
class _Gated:
    """A model on either side of the gate."""

    run: Run
    plan: ModelPlan
    is_baseline: bool
    # For another run's model, gives it in a form that can be started. Raises if it is gone.
    load: Callable[[], Model] | None = None


class _LostBaselineError(InputError):
    """The baseline's replies are outdated, and it cannot be asked again."""


def score_baseline(
    run: Run, baseline: StoredBaseline, executor: Executor, watcher: Watcher
) -> None:
    """Into `run.baseline`. No score is taken over, whatever the scorers' versions say."""
    samples.delete_folder(run, run.baseline.inner.strip("/"))
    backlogs = [stage(run.baseline, it.rescoring) for it in baseline.models]
    replies = sum(backlog.total for backlog in backlogs)
    watcher.say(f"scoring the {replies:,} replies of the baseline, {baseline.source.address}")
    executor.run(run.baseline, backlogs, watcher)


def regenerate_outdated(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    gating: Gating,
    baseline: StoredBaseline | None,
    outcomes: dict[str, Outcome],
    executor: Executor,
    watcher: Watcher,
) -> str:
    """Brings both sides' replies to one engine version and device, and adds to `outcomes`.

    Gives the reason why that could not be done, if it could not.
    """
    names = [*candidates_of(run, record, gating), gating.baseline]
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
                if not _regenerate(group, record["use_cache"], outcomes, executor, watcher):
                    break
        except _LostBaselineError as error:
            watcher.say(f"warning: {(reason := str(error))}")
    return reason


def finalise_baseline(
    run: Run,
    record: Record,
    baseline: StoredBaseline,
    stopped: Mapping[str, RayEvalError],
    judgement: Judgement | None,
    lease: Lease,
) -> tuple[str, ...]:
    """Gives the failures that are this run's own, and that running it again could mend."""
    results = evaluate(run.baseline, record, baseline.plans, stopped, judgement, lease)
    conclude(run.baseline, record, results, lease)
    # It is never resumed, but scored afresh, so it needs no parts even if it is incomplete.
    samples.delete_parts(run.baseline)
    inherited = Counter(cell for it in baseline.models for cell, _ in it.rescoring.errors)
    has_own = any(
        it.unscored > inherited[it.cell]
        for it in results.results
        if it.primary and str(it.cell) in record["cells"]
    )
    return tuple(f"the baseline's {it}" for it in results.failures) if has_own else ()


def _on_one_engine(gated: Sequence[_Gated]) -> list[list[_Gated]]:
    """Where the job itself gives the two sides different engines, nothing can make them alike."""
    groups = defaultdict(list)
    for it in gated:
        if (config := it.plan.model.config).engine in OWN_ENGINES:
            groups[config.engine, config.gpus > 0].append(it)
    return list(groups.values())


def _regenerate(
    group: Sequence[_Gated],
    use_cache: bool,
    outcomes: dict[str, Outcome],
    executor: Executor,
    watcher: Watcher,
) -> bool:
    """Tells whether there was anything to do."""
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
        watcher.say(
            f"{backlog.model.name}: the gate needs both sides from one engine and device, so "
            f"{len(old):,} replies ({_in_words(old)}) are replaced; "
            f"{len(backlog.to_generate):,} to generate"
        )
        backlogs[it.run].append(backlog)
    for run, own in backlogs.items():
        outcomes |= executor.run(run, own, watcher)
    return bool(outdated)


def _current(group: Sequence[_Gated], outcomes: Mapping[str, Outcome]) -> set[tuple[str, str]]:
    """The platforms of the engines that have just run, or else of the last that stored a reply."""
    names = (it.plan.model.name for it in group)
    runtimes = [it for name in names if name in outcomes for it in outcomes[name].runtimes]
    cells = [cell for it in group for cell, _ in it.plan.cells]
    return {
        it.platform
        for it in runtimes or [cache.newest_runtime(group[0].run.store, cells)]
        if it.engine
    }


def _replies(gated: _Gated) -> dict[str, Runtime]:
    """What made each of the model's replies, by score key."""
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


def _load(baseline: StoredBaseline, model: BaselineModel, executor: Executor) -> Model:
    loaded = executor.place(locate_again(baseline.source, model))
    if loaded.key != model.repeatable.model.key:
        raise InputError(f"{loaded.spec.model} has other weights or settings now.")
    return loaded
