"""Everything about a job that can be checked without a cluster."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from ray_eval.config.job import Job
from ray_eval.config.lm_eval import LmEvalSpec
from ray_eval.core.errors import InputError
from ray_eval.core.processes import CORES, in_background
from ray_eval.data.load import data_address
from ray_eval.exports import export_warnings
from ray_eval.plan.models import ResolvedModel, resolve_model
from ray_eval.plan.patterns import expand_patterns
from ray_eval.plan.tasks import Task, idle_sampling, load_tasks
from ray_eval.runner.gate import Gating, plan_gate
from ray_eval.runner.highlight import Highlighter, resolve_highlighter
from ray_eval.runner.judge import resolve_judge
from ray_eval.scorers.rubric import is_pairwise
from ray_eval.store import Address, Store, in_parallel, open_store, runs

# Data that loads within this time is checked before anything is asked of the cluster.
_PATIENCE_SECONDS = 5.0
# Resolving a model reads its weights, to know them by their content.
_MODELS_AT_ONCE = 4


@dataclass(frozen=True)
class JobInputs:
    """The data, and all that can be checked only with it."""

    tasks: Sequence[Task]
    judge: ResolvedModel | None
    highlighter: Highlighter | None
    gating: Gating | None
    warnings: Sequence[str]


@dataclass(frozen=True)
class ResolvedJob:
    job: Job
    store: Store
    data: str | None
    run_id: str | None
    limit: int | None
    use_cache: bool
    models: Sequence[ResolvedModel]
    # The names of each pattern's checkpoints, the oldest first.
    series: Sequence[Sequence[str]]
    # The newest checkpoint of each training run among them.
    newest: Sequence[str]
    # Large data goes on loading while the engines start.
    inputs: Future[JobInputs]


def preflight(
    job: Job,
    data: Address | None,
    run_id: str | None,
    limit: int | None,
    use_cache: bool = True,
) -> ResolvedJob:
    """The checks come in the order of their cost, so that a mistake shows within seconds."""
    if run_id is not None:
        runs.check_run_id(run_id)
    if limit is not None and limit < 1:
        raise InputError(f"the limit is {limit}. Give 1 or more, or none for all samples.")
    target, mirror = _open(job.store), data_address(data)
    job, series, newest, skipped = expand_patterns(job)
    inputs = in_background(lambda: _inputs(job, mirror, run_id, limit, skipped))
    if wait([inputs], _PATIENCE_SECONDS).done:
        inputs.result()
    else:
        entries = (it for task in job.tasks for it in task.benchmarks if isinstance(it, LmEvalSpec))
        in_parallel(LmEvalSpec.check, entries, CORES)
    resolve = partial(resolve_model, scores_prompts=job.scores_prompts, is_sampled=job.is_sampled)
    models = in_parallel(resolve, job.models, _MODELS_AT_ONCE)
    return ResolvedJob(
        job, target, mirror, run_id, limit, use_cache, models, series, newest, inputs
    )


def _inputs(
    job: Job, mirror: str | None, run_id: str | None, limit: int | None, skipped: Sequence[str]
) -> JobInputs:
    tasks = load_tasks(job, mirror, limit)
    gating = plan_gate(job, tasks, run_id, limit)
    judge = resolve_judge(job, tasks)
    highlighter = resolve_highlighter(job.highlighter, mirror) if job.highlights else None
    warnings = [*skipped, *dict.fromkeys(warning for task in tasks for warning in task.warnings)]
    warnings += [*idle_sampling(job, tasks), *export_warnings(job.export)]
    if not (gating or job.models[1:]) and any(is_pairwise(it.benchmark.scorer) for it in tasks):
        warnings.append("a lone model is its own baseline, so its win_rate is 50. Add another.")
    return JobInputs(tasks, judge, highlighter, gating, warnings)


def _open(uri: str) -> Store:
    store = open_store(uri)
    if "/runtime_resources/working_dir_files/" in store.uri:
        raise InputError(
            f"the store {uri!r} is inside the job's working directory, which Ray deletes "
            "afterwards. Name s3://bucket/prefix, or an absolute path on the head node."
        )
    store.check()
    return store
