"""The whole flow of a run, from top to bottom.

check the job -> place the models -> highlight -> plan -> choose and lock the run
  -> subtract what is stored -> generate and score -> judge -> metrics -> gate -> report -> export
"""

import gc
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rich.console import Console

from ray_eval.config.reading import written_job
from ray_eval.core.processes import rarely_collected
from ray_eval.core.progress import ProgressReporter
from ray_eval.core.results import Results
from ray_eval.executor import open_executor
from ray_eval.executor.base import Executor
from ray_eval.exports import announcing_failure, export_run
from ray_eval.plan.backlog import (
    Backlog,
    backlogs_of,
    check_endpoints,
    discard_outdated_scores,
    without_known_scores,
)
from ray_eval.plan.models import PlacedModel, plain_text_warnings
from ray_eval.plan.patterns import nothing_new
from ray_eval.plan.tasks import ModelPlan, plan_model
from ray_eval.report.html import report_run
from ray_eval.report.terminal import Log, reporting
from ray_eval.runner.baseline import (
    StoredBaseline,
    baseline_manifest,
    finalise_baseline,
    plan_baseline,
    regenerate_outdated,
    score_baseline,
)
from ray_eval.runner.gate import Gating, gate_job
from ray_eval.runner.highlight import highlight_tasks
from ray_eval.runner.judge import needs_endpoint, pin_judge
from ray_eval.runner.lock import RunLock, locked
from ray_eval.runner.manifest import (
    choose_run,
    earlier_manifest,
    new_manifest,
    resumed_manifest,
    with_versions,
)
from ray_eval.runner.metrics import compute_metrics, mark_finished
from ray_eval.runner.preflight import ResolvedJob, preflight
from ray_eval.runner.verdicts import judge_replies, opponents_in
from ray_eval.store import Address, runs
from ray_eval.store.cache import has_replies
from ray_eval.store.run_index import update_index
from ray_eval.store.runs import Manifest, Run, delete_verdict, is_complete


@dataclass(frozen=True)
class RunPlan:
    """All that is settled before a run asks a model anything."""

    run: Run
    manifest: Manifest
    models: Sequence[ModelPlan]
    judge: PlacedModel | None
    gating: Gating | None = None
    # This is set if the gate's baseline is another run.
    baseline: StoredBaseline | None = None


@rarely_collected()
def run(
    job: Address | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    store: Address | None = None,
    data: Address | None = None,
    run_id: str | None = None,
    limit: int | None = None,
    cache: bool = True,
    local: bool = False,
    quiet: bool = False,
) -> Results:
    """Evaluate a job, given as a file or as a mapping with the same keys.

    An unfinished run of the same job is resumed. Samples that fail make the results incomplete,
    and raise nothing unless every model failed before it gave an answer. An exception raised
    after the run has begun has the run's address as its last note. If the job has a gate, its
    verdict is in the results' `gate`. Neither a regression nor a failed export raises anything.

    With `local`, it runs in this process with no Ray, one model at a time.
    """
    began, written = time.monotonic(), written_job(job, overrides, store)
    say = Log(Console(stderr=True)).say
    with announcing_failure(written.name, written.webhooks(), say):
        checked = written.checked()
        resolve = partial(preflight, checked, data, run_id, limit, cache)
        results = _evaluate(resolve, began, local=local, quiet=quiet)
    with _noting(address := str(results.run)):
        exports = export_run(address, checked.export)
    for outcome in exports:
        # Nothing else tells of an export that failed, so that is said even to a quiet caller.
        if outcome.error or not quiet:
            say(str(outcome))
    return results


def _evaluate(
    resolve: Callable[[], ResolvedJob], began: float, *, local: bool, quiet: bool
) -> Results:
    """The job is resolved in here, so that no caller holds on to its samples."""
    resolved = resolve()
    with (
        open_executor(resolved.job, resolved.store, began, local=local) as executor,
        reporting(quiet=quiet, bars=not local) as reporter,
    ):
        models = [executor.place(model) for model in resolved.models]
        _start_early(resolved, models, executor)
        newest = [model for model in models if model.name in resolved.newest]
        name, run_id, limit = resolved.job.name, resolved.run_id, resolved.limit
        if news := nothing_new(resolved.store, name, newest, run_id, limit):
            reporter.say(news)
        plan = _plan(resolved, models, executor, reporter)
        results = _start_or_resume(plan, executor, reporter)
    finished, gating, warnings = plan.run, plan.gating, resolved.inputs.result().warnings
    # These hold every sample, whose memory the gate and the report can use.
    del plan, resolved
    gc.collect()
    with _noting(finished.uri), reporting(quiet=quiet) as reporter:
        gate = gate_job(finished, gating, warnings, news) if gating else None
        report_run(finished, reporter)
    return replace(results, gate=gate)


def _start_early(resolved: ResolvedJob, models: Sequence[PlacedModel], executor: Executor) -> None:
    """While the data loads, start the engines of the models that have no cached replies."""
    # The highlighter needs the GPUs first, and an endpoint may yet refuse the job.
    if not (resolved.job.highlights or needs_endpoint(resolved.job)):
        new = (
            it for it in models if not (resolved.use_cache and has_replies(resolved.store, it.key))
        )
        executor.start_engines(list(new))


def _plan(
    resolved: ResolvedJob,
    models: Sequence[PlacedModel],
    executor: Executor,
    reporter: ProgressReporter,
) -> RunPlan:
    """Spell the job out as keyed samples, and choose the run that they belong to."""
    job, store, inputs = resolved.job, resolved.store, resolved.inputs.result()
    judge = executor.place(inputs.judge) if inputs.judge else None
    for warning in (*inputs.warnings, *plain_text_warnings([*models, judge])):
        reporter.say(f"warning: {warning}")
    tasks, highlighter = inputs.tasks, None
    if inputs.highlighter:
        # This comes before the run is chosen, since the prompts are part of what the job is.
        tasks, highlighter = highlight_tasks(
            store, tasks, inputs.highlighter, models, judge, executor, reporter
        )
    plans = [plan_model(job, model, tasks) for model in models]
    baseline = plan_baseline(inputs.gating, job, tasks)
    manifest = replace(
        new_manifest(job, tasks, plans, judge, resolved.data, resolved.limit, resolved.use_cache),
        highlighter=highlighter,
        series=resolved.series,
        newest=resolved.newest,
        baseline_keys=baseline.keys if baseline else {},
    )
    return RunPlan(
        choose_run(store, resolved.run_id, manifest),
        manifest,
        plans,
        judge,
        inputs.gating,
        baseline,
    )


def _start_or_resume(plan: RunPlan, executor: Executor, reporter: ProgressReporter) -> Results:
    """Lock the run, and carry out whatever the store lacks of it."""
    run, manifest = plan.run, plan.manifest
    if not is_complete(earlier_manifest(run, manifest)):
        # The driver that holds the run may be waiting for these very GPUs.
        with locked(run, reporter, executor.release, executor.deadline) as lock:
            # Another driver may have been at work meanwhile.
            if not is_complete(earlier := earlier_manifest(run, manifest)):
                judge, manifest = pin_judge(plan.judge, manifest, earlier)
                if earlier:
                    discard_outdated_scores(
                        run, plan.models, same_code=earlier.code == manifest.code
                    )
                backlogs = backlogs_of(plan.models, run, use_cache=manifest.use_cache)
                check_endpoints(backlogs)
                if earlier:
                    manifest = resumed_manifest(earlier, manifest)
                    delete_verdict(run)
                lock.say(f"{'resuming' if earlier else 'starting'} {run.uri}: {_work(backlogs)}")
                return execute(
                    replace(plan, manifest=manifest, judge=judge), backlogs, executor, lock
                )
    reporter.say(f"{run.uri} is already complete")
    return runs.read_results(run)


def execute(
    plan: RunPlan, backlogs: Sequence[Backlog], executor: Executor, lock: RunLock
) -> Results:
    """Generate, score and judge the backlogs, and store the samples and their metrics."""
    run, manifest, baseline = plan.run, plan.manifest, plan.baseline
    lock.confirm()
    runs.write_manifest(run, manifest)
    update_index(run)
    with _noting(run.uri):
        if not manifest.rescored_from:
            executor.start_engines([backlog.model for backlog in backlogs if backlog.to_generate])
            backlogs = without_known_scores(run, backlogs)
        outcomes = executor.run(run, backlogs, lock)

        # A gate needs both of its sides scored by today's code, and generated on one engine.
        if baseline:
            score_baseline(run, baseline, executor, lock)
        outdated = ""
        if plan.gating:
            outdated = regenerate_outdated(
                run, manifest, plan.models, plan.gating, baseline, outcomes, executor, lock
            )

        judgement = None
        if plan.judge:
            judged = {run: plan.models, run.baseline: baseline.plans if baseline else ()}
            opponents = opponents_in(run, manifest, baseline.source if baseline else None)
            judgement = judge_replies(
                run, judged, opponents, plan.judge, executor, lock, manifest.use_cache
            )

        stopped = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
        manifest = with_versions(manifest, outcomes, judgement)
        results, manifest = compute_metrics(
            run, manifest, plan.models, stopped, judgement, executor, lock
        )
        if baseline:
            own = replace(baseline_manifest(baseline.source, manifest), outdated=outdated)
            if failures := finalise_baseline(
                run, own, baseline, stopped, judgement, executor, lock
            ):
                results = replace(results, complete=False, failures=(*results.failures, *failures))
        results = replace(results, timings=(*runs.read_timings(run), executor.timings()))
        mark_finished(run, manifest, results, lock)

        if stopped.keys() >= manifest.models.keys() and not any(it.n for it in results.results):
            name, failure = next(iter(stopped.items()))
            raise type(failure)(f"model {name}: {failure}")
    return results


def _work(backlogs: Sequence[Backlog]) -> str:
    total = sum(backlog.total for backlog in backlogs)
    stored = sum(backlog.answered for backlog in backlogs)
    cells = sum(len(backlog.cells) for backlog in backlogs)
    return f"{total:,} samples in {cells} cell(s), {stored:,} already answered"


@contextmanager
def _noting(address: str) -> Iterator[None]:
    """Give whatever the block raises the run's address as its last note."""
    try:
        yield
    except BaseException as error:
        error.add_note(address)
        raise
