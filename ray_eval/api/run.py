"""`run`: check, highlight, plan, and carry out what the store lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

from ray_eval.api.conduct import conduct
from ray_eval.api.highlight_pass import highlight_tasks
from ray_eval.core.progress import Watcher
from ray_eval.core.results import Results
from ray_eval.job.backlog import Backlog, backlogs_of, check_endpoints
from ray_eval.job.lease import leased
from ray_eval.job.models import Model, place
from ray_eval.job.placement import Capacity
from ray_eval.job.plan import ModelPlan, plan_model
from ray_eval.job.preflight import Address, preflight
from ray_eval.job.record import carry_over, new_record
from ray_eval.job.resume import begun, choose_run
from ray_eval.report.progress import watching
from ray_eval.store import runs
from ray_eval.store.runs import Record, Run, is_complete


def run(
    job: Address | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    store: Address | None = None,
    data: Address | None = None,
    run_id: str | None = None,
    limit: int | None = None,
    cache: bool = True,
    quiet: bool = False,
) -> Results:
    """Evaluate a job, given as a file or as a mapping with the same keys.

    An unfinished run of the same job is resumed. Samples that fail make the results incomplete,
    and raise nothing unless every model failed before it gave an answer. An exception raised
    after the run has begun has the run's address as its last note.
    """
    checked = preflight(job, overrides, store, data, run_id, limit)

    from ray_eval.pipeline import cluster  # Ray is slow to import

    with cluster.connected(), watching(quiet=quiet) as watcher:
        capacity, software = cluster.survey(checked.store)
        models = [place(model, capacity, software) for model in checked.models]
        judge = place(checked.judge, capacity, software) if checked.judge else None
        for warning in checked.warnings:
            watcher.say(f"warning: {warning}")
        tasks, highlighting = checked.tasks, None
        if highlighter := checked.highlighter:
            # Before the run is chosen, since the prompts are part of what makes it the same job.
            scorer = place(highlighter.scorer, capacity, software)
            tasks, highlighting = highlight_tasks(
                checked.store, tasks, highlighter.recaller, scorer, models, capacity, watcher
            )
        plans = [plan_model(checked.job, model, tasks) for model in models]
        record = new_record(checked.job, tasks, plans, judge, checked.data, limit, cache)
        record["highlighter"] = highlighting
        this = choose_run(checked.store, run_id, record)
        return _finish(this, record, plans, judge, capacity, watcher)


def _finish(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    judge: Model | None,
    capacity: Capacity,
    watcher: Watcher,
) -> Results:
    if not is_complete(begun(run, record)):
        with leased(run, watcher) as lease:
            # Another driver may have been at work meanwhile.
            if not is_complete(earlier := begun(run, record)):
                backlogs = backlogs_of(plans, run, use_cache=record["use_cache"])
                check_endpoints(backlogs, judge)
                if earlier:
                    carry_over(earlier, record)
                lease.say(f"{'resuming' if earlier else 'starting'} {run.uri}: {_work(backlogs)}")
                return conduct(run, record, plans, backlogs, judge, capacity, lease)
    watcher.say(f"{run.uri} is already complete")
    return runs.read_results(run)


def _work(backlogs: Sequence[Backlog]) -> str:
    total = sum(backlog.total for backlog in backlogs)
    stored = total - sum(len(backlog.to_generate) for backlog in backlogs)
    cells = sum(len(backlog.cells) for backlog in backlogs)
    return f"{total:,} samples in {cells} cell(s), {stored:,} already answered"
