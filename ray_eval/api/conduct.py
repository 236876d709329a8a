"""A run from its first record to its last: generate and score, judge, finalise."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ray_eval.api.baseline_pass import finalise_baseline, regenerate_outdated, score_baseline
from ray_eval.api.finalise import conclude, evaluate
from ray_eval.api.judge_pass import judge_replies
from ray_eval.core.results import Results
from ray_eval.job.backlog import Backlog
from ray_eval.job.baseline import Gating
from ray_eval.job.known_scores import without_known_scores
from ray_eval.job.lease import Lease
from ray_eval.job.models import Model
from ray_eval.job.plan import ModelPlan
from ray_eval.job.stored_baseline import StoredBaseline, baseline_record
from ray_eval.pipeline.executor import Executor
from ray_eval.store import runs
from ray_eval.store.runs import Record, Run


def conduct(
    run: Run,
    record: Record,
    plans: Sequence[ModelPlan],
    backlogs: Sequence[Backlog],
    judge: Model | None,
    executor: Executor,
    lease: Lease,
    gating: Gating | None = None,
    baseline: StoredBaseline | None = None,
) -> Results:
    """Whatever it raises has the run's address as its last note."""
    lease.confirm()
    runs.write_record(run, record)
    with noting(run):
        if "rescored_from" not in record:
            executor.start_engines([backlog.model for backlog in backlogs if backlog.to_generate])
            backlogs = without_known_scores(run, backlogs)
        outcomes = executor.run(run, backlogs, lease)
        if baseline:
            score_baseline(run, baseline, executor, lease)
        outdated = gating and regenerate_outdated(
            run, record, plans, gating, baseline, outcomes, executor, lease
        )
        for name, known in record["models"].items():
            known["versions"] = outcomes[name].versions or known.get("versions", {})
        stopped = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
        judgement = None
        if judge:
            judged = {run: plans, run.baseline: baseline.plans if baseline else ()}
            use_cache = record["use_cache"]
            judgement = judge_replies(run, judged, judge, executor, lease, use_cache=use_cache)
            record["judge"]["versions"] = judgement.versions
        results = evaluate(run, record, plans, stopped, judgement, lease)
        if baseline:
            own = baseline_record(baseline.source, record) | {"outdated": outdated}
            if failures := finalise_baseline(run, own, baseline, stopped, judgement, lease):
                results = replace(results, complete=False, failures=(*results.failures, *failures))
        results = replace(results, timings=(*runs.read_timings(run), executor.timings()))
        conclude(run, record, results, lease)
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
