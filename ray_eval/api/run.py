"""`run`: check, highlight, plan, and carry out what the store lacks."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ray_eval.api.conduct import conduct, noting
from ray_eval.api.gate import gate_job
from ray_eval.api.highlight_pass import highlight_tasks
from ray_eval.api.report import report_run
from ray_eval.core.collector import rarely_collected
from ray_eval.core.progress import Watcher
from ray_eval.core.results import Results
from ray_eval.job.backlog import Backlog, backlogs_of, check_endpoints, discard_outdated_scores
from ray_eval.job.baseline import Gating
from ray_eval.job.judging import needs_endpoint, pin_judge
from ray_eval.job.lease import leased
from ray_eval.job.models import Model, plain_text_warnings
from ray_eval.job.patterns import nothing_new
from ray_eval.job.plan import ModelPlan, plan_model
from ray_eval.job.preflight import Address, preflight
from ray_eval.job.record import carry_over, new_record
from ray_eval.job.resume import begun, choose_run
from ray_eval.job.stored_baseline import StoredBaseline, plan_baseline
from ray_eval.pipeline.choice import open_executor
from ray_eval.pipeline.executor import Executor
from ray_eval.report.progress import watching
from ray_eval.store import runs
from ray_eval.store.base import Store
from ray_eval.store.cache import has_replies
from ray_eval.store.gates import delete_gate
from ray_eval.store.runs import Record, Run, is_complete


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
        watching(quiet=quiet, bars=not local) as watcher,
    ):
        models = [executor.place(model) for model in checked.models]
        # The highlighter needs the GPUs first, and an endpoint may yet refuse the job.
        if not (checked.job.highlights or needs_endpoint(checked.job)):
            executor.start_engines([it for it in models if _is_new(it, checked.store, cache)])
        newest = [model for model in models if model.name in checked.newest]
        if news := nothing_new(checked.store, checked.job.name, newest, run_id, limit):
            watcher.say(news)
        inputs = checked.inputs.result()
        judge = executor.place(inputs.judge) if inputs.judge else None
        for warning in (*inputs.warnings, *plain_text_warnings([*models, judge])):
            watcher.say(f"warning: {warning}")
        tasks, highlighting = inputs.tasks, None
        if highlighter := inputs.highlighter:
            # Before the run is chosen: the prompts are part of what makes it the same job.
            scorer = executor.place(highlighter.scorer)
            tasks, highlighting = highlight_tasks(
                checked.store, tasks, highlighter.recaller, scorer, models, judge, executor, watcher
            )
        plans = [plan_model(checked.job, model, tasks) for model in models]
        record = new_record(checked.job, tasks, plans, judge, checked.data, limit, cache)
        record |= {"highlighter": highlighting, "series": checked.series, "newest": checked.newest}
        gating, baseline = inputs.gating, None
        if gating and not isinstance(source := gating.baseline, str):
            baseline = plan_baseline(source, checked.job, tasks)
            record["baseline_keys"] = {it.name: it.repeatable.model.key for it in baseline.models}
        this = choose_run(checked.store, run_id, record)
        results = _finish(this, record, plans, judge, gating, baseline, executor, watcher)
    with noting(this), watching(quiet=quiet) as watcher:
        gate = gate_job(this, gating, inputs.warnings, news) if gating else None
        report_run(this, watcher)
    return replace(results, gate=gate)


def _is_new(model: Model, store: Store, use_cache: bool) -> bool:
    """Whether it has a start worth hiding, and will need it whatever the data holds."""
    return not model.config.endpoint and not (use_cache and has_replies(store, model.key))


def _finish(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    judge: Model | None,
    gating: Gating | None,
    baseline: StoredBaseline | None,
    executor: Executor,
    watcher: Watcher,
) -> Results:
    if not is_complete(begun(run, record)):
        # The driver that holds the run may be waiting for these very GPUs.
        with leased(run, watcher, executor.release, executor.deadline) as lease:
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
                lease.say(f"{'resuming' if earlier else 'starting'} {run.uri}: {_work(backlogs)}")
                return conduct(
                    run, record, plans, backlogs, judge, executor, lease, gating, baseline
                )
    watcher.say(f"{run.uri} is already complete")
    return runs.read_results(run)


def _work(backlogs: Sequence[Backlog]) -> str:
    total = sum(backlog.total for backlog in backlogs)
    stored = sum(backlog.answered for backlog in backlogs)
    cells = sum(len(backlog.cells) for backlog in backlogs)
    return f"{total:,} samples in {cells} cell(s), {stored:,} already answered"
