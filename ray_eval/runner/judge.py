"""Chooses a job's judge, and settles which stored verdicts are its own."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ray_eval.config.job import NO_JUDGE, Job, ModelSpec
from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Sampling
from ray_eval.core.keys import cell_key, digest
from ray_eval.plan.models import (
    FRESH_HOURS,
    PlacedModel,
    ResolvedModel,
    check_endpoint,
    resolve_model,
)
from ray_eval.plan.tasks import Task
from ray_eval.scorers.judge import VERDICTS, Judge
from ray_eval.store.runs import Manifest

DEFAULT_JUDGE = ModelSpec(model="gpt-4o-mini", engine="openai")
_PREFIX = "judge "
_AS_OF = "that of "


def resolve_judge(job: Job, tasks: Sequence[Task]) -> ResolvedModel | None:
    """Return None if no benchmark has a judge, or if the job does without one."""
    benchmarks = [task.dataset.benchmark for task in tasks]
    judged = sorted({benchmark.name for benchmark in benchmarks if benchmark.judged_metric})
    if not judged or job.judge == NO_JUDGE:
        return None
    spec = job.judge if isinstance(job.judge, ModelSpec) else DEFAULT_JUDGE
    try:
        return resolve_model(spec, _PREFIX)
    except InputError as error:
        can_do_without = all(benchmark.unjudged_metrics for benchmark in benchmarks)
        without = ", or `judge=none` to go on with symbolic_accuracy alone" * can_do_without
        raise InputError(
            f"a judge is needed for {' and '.join(judged)}, and cannot start: {error.__cause__} "
            f"Or add `judge=<model>` for a local judge{without}."
        ) from error


def needs_endpoint(job: Job) -> bool:
    """Tell whether a model or the judge is an endpoint, before any data is loaded."""
    benchmarks = (spec.benchmark for task in job.tasks for spec in task.benchmarks)
    is_judged = job.judge != NO_JUDGE and any(it.judged_metric for it in benchmarks)
    judge = job.judge if isinstance(job.judge, ModelSpec) else DEFAULT_JUDGE
    return any(spec.engine == "openai" for spec in (*job.models, *[judge] * is_judged))


def judge_name(judge: PlacedModel) -> str:
    revision = judge.spec.revision
    return judge.name.removeprefix(_PREFIX) + (f"@{revision}" if revision else "")


def judge_cell(judge: PlacedModel) -> Cell:
    # The job's sampling is for the models under test.
    sampling = replace(Sampling(VERDICTS.scorer.max_tokens), **judge.spec.sampling.given)
    key = cell_key(VERDICTS, Judge(), sampling)
    key = digest(key, judge.snapshot) if judge.snapshot else key
    marks = ("simulated",) if judge.config.engine == "simulated" else ()
    name = CellName(judge.name, VERDICTS.name, Judge.name)
    return Cell(name, VERDICTS, Judge(), sampling, judge.key, key, marks, system=judge.spec.system)


def check_judge(judge: PlacedModel | None) -> str:
    """Try the judge's endpoint, and return the dated snapshot that it names, if any."""
    return check_endpoint(judge, [judge_cell(judge).sampling]) if judge else ""


def pin_judge(
    judge: PlacedModel | None, manifest: Manifest, earlier: Manifest | None = None
) -> tuple[PlacedModel | None, Manifest]:
    """Check the judge, settle which stored verdicts are its own, and say so in the manifest.

    An endpoint can change behind its name. Without a `revision` it is known by the snapshot that
    it names, or else only by the time of this run, whose `earlier` attempt may be recent enough.
    """
    if not (judge and manifest.judge):
        return None, manifest
    snapshot = check_judge(judge)
    if judge.is_pinned:
        snapshot = ""
    elif snapshot and (endpoint := judge.config.endpoint):
        config = replace(judge.config, endpoint=replace(endpoint, snapshot=snapshot))
        judge = replace(judge, config=config)
    else:
        snapshot = _AS_OF + (_recent_time(earlier) or manifest.started_at)
    info = replace(manifest.judge, snapshot=snapshot)
    return replace(judge, snapshot=snapshot), replace(manifest, judge=info)


def _recent_time(earlier: Manifest | None) -> str:
    snapshot = (earlier.judge.snapshot or "") if earlier and earlier.judge else ""
    if not snapshot.startswith(_AS_OF):
        return ""
    since = datetime.now(UTC) - datetime.fromisoformat(time := snapshot.removeprefix(_AS_OF))
    return time if since < timedelta(hours=FRESH_HOURS) else ""
