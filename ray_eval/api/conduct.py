"""A run from its first record to its last: generate and score, judge, finalise."""

from collections.abc import Sequence

from ray_eval.api.finalise import finalise
from ray_eval.api.judge_pass import judge_replies
from ray_eval.core.results import Results
from ray_eval.job.backlog import Backlog
from ray_eval.job.lease import Lease
from ray_eval.job.models import Model
from ray_eval.job.placement import Capacity
from ray_eval.job.plan import ModelPlan
from ray_eval.store import runs
from ray_eval.store.runs import Record, Run


def conduct(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    backlogs: Sequence[Backlog],
    judge: Model | None,
    capacity: Capacity,
    lease: Lease,
) -> Results:
    """Whatever it raises has the run's address as its last note."""
    from ray_eval.pipeline.fleet import run_models

    lease.confirm()
    runs.write_record(run, record)
    try:
        outcomes = run_models(run, backlogs, capacity, lease)
        for name, outcome in outcomes.items():
            known = record["models"][name]
            known["versions"] = outcome.versions or known.get("versions", {})
        stopped = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
        judgement = None
        if judge:
            use_cache = record["use_cache"]
            judgement = judge_replies(run, plans, judge, capacity, lease, use_cache=use_cache)
            record["judge"]["versions"] = judgement.versions
        results = finalise(run, record, plans, stopped, judgement, lease)
        if len(stopped) == len(plans) and not any(result.n for result in results.results):
            name, failure = next(iter(stopped.items()))
            raise type(failure)(f"model {name}: {failure}")
    except BaseException as error:
        error.add_note(run.uri)
        raise
    return results
