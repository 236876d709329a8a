"""`run`: check, highlight, plan, and carry out what the store lacks."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ray_eval.core.processes import rarely_collected
from ray_eval.core.results import ProgressReporter, Results
from ray_eval.executor import open_executor
from ray_eval.executor.base import Executor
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
from ray_eval.report.progress import reporting
from ray_eval.runner.baseline import (
    StoredBaseline,
    baseline_record,
    finalise_baseline,
    plan_baseline,
    regenerate_outdated,
    score_baseline,
)
from ray_eval.runner.gate import Gating, gate_job
from ray_eval.runner.highlight import highlight_tasks
from ray_eval.runner.judge import judge_replies, needs_endpoint, pin_judge
from ray_eval.runner.lock import RunLock, locked
from ray_eval.runner.manifest import begun, carry_over, choose_run, new_record
from ray_eval.runner.metrics import conclude, evaluate
from ray_eval.runner.preflight import Address, preflight
from ray_eval.store import Store, runs
from ray_eval.store.cache import has_replies
from ray_eval.store.runs import Record, Run, delete_gate, is_complete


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
    verdict is in the results' `gate`, and a regression raises nothing.

    With `local`, it runs in this process with no Ray, one model at a time.
    """
    began = time.monotonic()
    checked = preflight(job, overrides, store, data, run_id, limit)
    with (
        open_executor(checked.job, checked.store, began, local=local) as executor,
        reporting(quiet=quiet, bars=not local) as reporter,
    ):
        models = [executor.place(model) for model in checked.models]
        # The highlighter needs the GPUs first, and an endpoint may yet refuse the job.
        if not (checked.job.highlights or needs_endpoint(checked.job)):
            executor.start_engines([it for it in models if _is_new(it, checked.store, cache)])
        newest = [model for model in models if model.name in checked.newest]
        if news := nothing_new(checked.store, checked.job.name, newest, run_id, limit):
            reporter.say(news)
        inputs = checked.inputs.result()
        judge = executor.place(inputs.judge) if inputs.judge else None
        for warning in (*inputs.warnings, *plain_text_warnings([*models, judge])):
            reporter.say(f"warning: {warning}")
        tasks, highlighting = inputs.tasks, None
        if highlighter := inputs.highlighter:
            # Before the run is chosen: the prompts are part of what makes it the same job.
            scorer = executor.place(highlighter.scorer)
            tasks, highlighting = highlight_tasks(
                checked.store,
                tasks,
                highlighter.recaller,
                scorer,
                models,
                judge,
                executor,
                reporter,
            )
        plans = [plan_model(checked.job, model, tasks) for model in models]
        record = new_record(checked.job, tasks, plans, judge, checked.data, limit, cache)
        record |= {"highlighter": highlighting, "series": checked.series, "newest": checked.newest}
        gating, baseline = inputs.gating, None
        if gating and not isinstance(source := gating.baseline, str):
            baseline = plan_baseline(source, checked.job, tasks)
            record["baseline_keys"] = {it.name: it.repeatable.model.key for it in baseline.models}
        this = choose_run(checked.store, run_id, record)
        results = _finish(this, record, plans, judge, gating, baseline, executor, reporter)
    with noting(this), reporting(quiet=quiet) as reporter:
        gate = gate_job(this, gating, inputs.warnings, news) if gating else None
        report_run(this, reporter)
    return replace(results, gate=gate)


def _is_new(model: PlacedModel, store: Store, use_cache: bool) -> bool:
    """Whether it has a start worth hiding, and will need it whatever the data holds."""
    return not model.config.endpoint and not (use_cache and has_replies(store, model.key))


def _finish(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    judge: PlacedModel | None,
    gating: Gating | None,
    baseline: StoredBaseline | None,
    executor: Executor,
    reporter: ProgressReporter,
) -> Results:
    if not is_complete(begun(run, record)):
        # The driver that holds the run may be waiting for these very GPUs.
        with locked(run, reporter, executor.release, executor.deadline) as lock:
            # Another driver may have been at work meanwhile.
            if not is_complete(earlier := begun(run, record)):
                judge = pin_judge(judge, record, earlier)
                if earlier:
                    discard_outdated_scores(
                        run, plans, same_code=earlier.get("code") == record["code"]
                    )
                backlogs = backlogs_of(plans, run, use_cache=record["use_cache"])
                check_endpoints(backlogs)
                if earlier:
                    carry_over(earlier, record)
                    delete_gate(run)
                lock.say(f"{'resuming' if earlier else 'starting'} {run.uri}: {_work(backlogs)}")
                return conduct(
                    run, record, plans, backlogs, judge, executor, lock, gating, baseline
                )
    reporter.say(f"{run.uri} is already complete")
    return runs.read_results(run)


def _work(backlogs: Sequence[Backlog]) -> str:
    total = sum(backlog.total for backlog in backlogs)
    stored = sum(backlog.answered for backlog in backlogs)
    cells = sum(len(backlog.cells) for backlog in backlogs)
    return f"{total:,} samples in {cells} cell(s), {stored:,} already answered"


def conduct(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    backlogs: Sequence[Backlog],
    judge: PlacedModel | None,
    executor: Executor,
    lock: RunLock,
    gating: Gating | None = None,
    baseline: StoredBaseline | None = None,
) -> Results:
    """Whatever it raises has the run's address as its last note."""
    lock.confirm()
    runs.write_record(run, record)
    with noting(run):
        if "rescored_from" not in record:
            executor.start_engines([backlog.model for backlog in backlogs if backlog.to_generate])
            backlogs = without_known_scores(run, backlogs)
        outcomes = executor.run(run, backlogs, lock)
        if baseline:
            score_baseline(run, baseline, executor, lock)
        outdated = gating and regenerate_outdated(
            run, record, plans, gating, baseline, outcomes, executor, lock
        )
        for name, known in record["models"].items():
            known["versions"] = outcomes[name].versions or known.get("versions", {})
        stopped = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
        judgement = None
        if judge:
            judged = {run: plans, run.baseline: baseline.plans if baseline else ()}
            use_cache = record["use_cache"]
            judgement = judge_replies(run, judged, judge, executor, lock, use_cache=use_cache)
            record["judge"]["versions"] = judgement.versions
        results = evaluate(run, record, plans, stopped, judgement, lock)
        if baseline:
            own = baseline_record(baseline.source, record) | {"outdated": outdated}
            if failures := finalise_baseline(run, own, baseline, stopped, judgement, lock):
                results = replace(results, complete=False, failures=(*results.failures, *failures))
        results = replace(results, timings=(*runs.read_timings(run), executor.timings()))
        conclude(run, record, results, lock)
        if stopped.keys() >= record["models"].keys() and not any(it.n for it in results.results):
            name, failure = next(iter(stopped.items()))
            raise type(failure)(f"model {name}: {failure}")
    return results


@contextmanager
def noting(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        error.add_note(run.uri)
        raise
