"""`run`: check, highlight, plan, generate and score, judge, finalise."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ray_eval.api.finalise import finalise
from ray_eval.api.highlight_pass import highlight_tasks
from ray_eval.api.judge_pass import judge_replies
from ray_eval.core.errors import InputError
from ray_eval.core.progress import Watcher
from ray_eval.core.results import Results
from ray_eval.datasets.load import data_address
from ray_eval.job.backlog import Backlog, subtract_stored
from ray_eval.job.highlighting import locate_highlighter
from ray_eval.job.judging import locate_judge
from ray_eval.job.models import Model, check_endpoint, locate, place
from ray_eval.job.placement import Capacity
from ray_eval.job.plan import ModelPlan, load_tasks, plan_model
from ray_eval.job.record import choose_run, new_record
from ray_eval.job.schema import read_job
from ray_eval.report.progress import watching
from ray_eval.store import open_store, runs
from ray_eval.store.base import Store
from ray_eval.store.runs import Record, Run

Address = str | os.PathLike[str]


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
    # The checks come in the order of their cost, so that a mistake shows within seconds.
    spec = read_job(job, overrides, os.fspath(store) if store else None)
    _check_options(run_id, limit)
    target = _open(spec.store)
    tasks = load_tasks(spec, data_address(data), limit)
    located = [locate(model) for model in spec.models]
    found_judge = locate_judge(spec, tasks)
    highlights = any(task.view.context.highlight for task in tasks)
    highlighter = locate_highlighter(spec.highlighter, data_address(data)) if highlights else None

    from ray_eval.pipeline import cluster  # Ray is slow to import

    with cluster.connected(), watching(quiet=quiet) as watcher:
        capacity, software = cluster.survey(target)
        models = [place(model, capacity, software) for model in located]
        judge = place(found_judge, capacity, software) if found_judge else None
        for warning in dict.fromkeys(warning for task in tasks for warning in task.warnings):
            watcher.say(f"warning: {warning}")
        highlighting = None
        if highlighter:
            # Before the run is chosen, since the prompts are part of what makes it the same job.
            scorer = place(highlighter.scorer, capacity, software)
            tasks, highlighting = highlight_tasks(
                target, tasks, highlighter.recaller, scorer, models, capacity, watcher
            )
        plans = [plan_model(spec, model, tasks) for model in models]
        record = new_record(spec, tasks, plans, judge, limit, cache)
        record["highlighter"] = highlighting
        this, earlier = choose_run(target, run_id, record)
        if earlier and earlier["state"] == "complete":
            watcher.say(f"{this.uri} is already complete")
            return runs.read_results(this)
        backlogs = [
            subtract_stored(plan, this, other_runs=cache and plan.model.is_pinned) for plan in plans
        ]
        for backlog in backlogs:
            if backlog.to_generate:
                check_endpoint(backlog.model)
        if judge:
            check_endpoint(judge)

        record["started_at"] = (earlier or record)["started_at"]
        runs.write_record(this, record)
        watcher.say(f"{'resuming' if earlier else 'starting'} {this.uri}: {_workload(backlogs)}")
        try:
            return _carry_out(this, record, plans, backlogs, judge, capacity, watcher)
        except BaseException as error:
            error.add_note(this.uri)
            raise


def _check_options(run_id: str | None, limit: int | None) -> None:
    if run_id is not None:
        runs.check_run_id(run_id)
    if limit is not None and limit < 1:
        raise InputError(f"the limit is {limit}. Give 1 or more, or none for all samples.")


def _open(uri: str) -> Store:
    store = open_store(uri)
    if "/runtime_resources/working_dir_files/" in store.uri:
        raise InputError(
            f"the store {uri!r} is inside the job's working directory, which Ray deletes "
            "afterwards. Name s3://bucket/prefix, or an absolute path on the head node."
        )
    store.check()
    return store


def _workload(backlogs: Sequence[Backlog]) -> str:
    total = sum(backlog.total for backlog in backlogs)
    stored = total - sum(len(backlog.to_generate) for backlog in backlogs)
    cells = sum(len(backlog.cells) for backlog in backlogs)
    return f"{total:,} samples in {cells} cell(s), {stored:,} already answered"


def _carry_out(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    backlogs: Sequence[Backlog],
    judge: Model | None,
    capacity: Capacity,
    watcher: Watcher,
) -> Results:
    from ray_eval.pipeline.fleet import run_models

    outcomes = run_models(run, backlogs, capacity, watcher)
    for name, outcome in outcomes.items():
        record["models"][name]["versions"] = outcome.versions
    stopped = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
    judgement = None
    if judge:
        use_cache = record["use_cache"]
        judgement = judge_replies(run, plans, judge, capacity, watcher, use_cache=use_cache)
        record["judge"]["versions"] = judgement.versions
    results = finalise(run, record, plans, stopped, judgement)
    if len(stopped) == len(plans) and not any(result.n for result in results.results):
        name, failure = next(iter(stopped.items()))
        raise type(failure)(f"model {name}: {failure}")
    return results
