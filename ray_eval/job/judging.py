"""Chooses a job's judge, and plans its work from the replies that have been scored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ray_eval.core import identity
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.cell import Cell, CellName, Flag, Grade, Item, Status
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Reply, Sampling
from ray_eval.core.sample import Problem, Sample
from ray_eval.job.models import FRESH_HOURS, Located, Model, check_endpoint, locate
from ray_eval.job.plan import ModelPlan, Task, keyed_items, request_keys
from ray_eval.job.schema import NO_JUDGE, Job, ModelSpec
from ray_eval.scoring.judge import VERDICTS, Judge, case
from ray_eval.store.runs import Record

DEFAULT_JUDGE = ModelSpec(model="gpt-4o-mini", engine="openai")
_PREFIX = "judge "
_AS_OF = "that of "


def locate_judge(job: Job, tasks: Sequence[Task]) -> Located | None:
    """None if no benchmark has a judge, or if the job does without one."""
    benchmarks = [task.dataset.benchmark for task in tasks]
    judged = sorted({benchmark.name for benchmark in benchmarks if benchmark.judged_metric})
    if not judged or job.judge == NO_JUDGE:
        return None
    spec = job.judge if isinstance(job.judge, ModelSpec) else DEFAULT_JUDGE
    try:
        return locate(spec, _PREFIX)
    except InputError as error:
        can_do_without = all(benchmark.unjudged_metrics for benchmark in benchmarks)
        without = ", or `judge=none` to go on with symbolic_accuracy alone" * can_do_without
        raise InputError(
            f"a judge is needed for {' and '.join(judged)}, and cannot start: {error.__cause__} "
            f"Or add `judge=<model>` for a local judge{without}."
        ) from error


def needs_endpoint(job: Job) -> bool:
    """Whether a model or the judge is an endpoint, which is known before any data is loaded."""
    benchmarks = (spec.benchmark for task in job.tasks for spec in task.benchmarks)
    is_judged = job.judge != NO_JUDGE and any(it.judged_metric for it in benchmarks)
    judge = job.judge if isinstance(job.judge, ModelSpec) else DEFAULT_JUDGE
    return any(spec.engine == "openai" for spec in (*job.models, *[judge] * is_judged))


def judge_name(judge: Model) -> str:
    """As results give it."""
    revision = judge.spec.revision
    return judge.name.removeprefix(_PREFIX) + (f"@{revision}" if revision else "")


def judge_cell(judge: Model) -> Cell:
    # The job's sampling is for the models under test.
    sampling = replace(Sampling(VERDICTS.max_tokens), **judge.spec.sampling.given)
    key = identity.cell_key(VERDICTS, Judge(), sampling)
    key = identity.digest(key, judge.snapshot) if judge.snapshot else key
    marks = ("simulated",) if judge.config.engine == "simulated" else ()
    name = CellName(judge.name, VERDICTS.name, Judge.name)
    return Cell(name, VERDICTS, Judge(), sampling, judge.key, key, marks, system=judge.spec.system)


def check_judge(judge: Model | None) -> str:
    """Gives the dated snapshot that its endpoint names, if it names one."""
    return check_endpoint(judge, [judge_cell(judge).sampling]) if judge else ""


def pin_judge(judge: Model | None, record: Record, earlier: Record | None = None) -> Model | None:
    """Checks the judge, settles which stored verdicts are its own, and says so in `record`.

    An endpoint can change behind its name. Without a `revision` it is known by the snapshot that
    it names, or else only by the time of this run, whose `earlier` attempt may be recent enough.
    """
    if not judge:
        return None
    snapshot = check_judge(judge)
    if judge.is_pinned:
        snapshot = ""
    elif snapshot and (endpoint := judge.config.endpoint):
        config = replace(judge.config, endpoint=replace(endpoint, snapshot=snapshot))
        judge = replace(judge, config=config)
    else:
        snapshot = _AS_OF + (_recent_time(earlier) or record["started_at"])
    record["judge"]["snapshot"] = snapshot
    return replace(judge, snapshot=snapshot)


def _recent_time(earlier: Record | None) -> str:
    snapshot: str = earlier["judge"].get("snapshot", "") if earlier else ""
    if not snapshot.startswith(_AS_OF):
        return ""
    since = datetime.now(UTC) - datetime.fromisoformat(time := snapshot.removeprefix(_AS_OF))
    return time if since < timedelta(hours=FRESH_HOURS) else ""


def cases(cell: Cell, items: Sequence[Item], grades: Sequence[Grade]) -> Mapping[str, Sample]:
    """What to put to the judge, by score key.

    It reads every reply that finished, even one in which the parser found no answer.
    """
    found = {}
    for item, grade in zip(items, grades, strict=True):
        finished = grade.status in (Status.OK, Status.UNPARSED)
        if finished and grade.reply and Flag.INVALID_PROGRAM not in grade.scores:
            response = cell.method.conclude(Reply(grade.reply, "stop"), item.sample.problem).text
            if response.strip():
                problem = case_of(cell.benchmark, response, item.sample)
                found[item.score_key] = Sample(identity.digest(problem), problem, None)
    return found


def case_of(benchmark: Benchmark, response: str, sample: Sample) -> Problem:
    return benchmark.case(response, sample) if benchmark.case else case(response, str(sample.gold))


def plan_judge(judge: Model, samples: Iterable[Sample]) -> ModelPlan:
    """One call for each case, however many cells have it."""
    cell = judge_cell(judge)
    distinct = list({sample.id: sample for sample in samples}.values())
    items = keyed_items(cell, distinct, request_keys(cell.method, distinct))
    return ModelPlan(judge, [(cell, items)])
