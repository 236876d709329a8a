"""Chooses a job's judge, and has it read the replies once generation is over."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from ray_eval.config.job import NO_JUDGE, Job, ModelSpec
from ray_eval.core.cell import Cell, CellName, Flag, Grade, JudgeVerdict, Status, WorkItem
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Reply, Sampling
from ray_eval.core.keys import cell_key, digest
from ray_eval.core.plugins import plugin_errors
from ray_eval.core.results import ProgressReporter
from ray_eval.core.sample import Sample
from ray_eval.executor.base import Executor
from ray_eval.plan.backlog import subtract_stored
from ray_eval.plan.models import (
    FRESH_HOURS,
    PlacedModel,
    ResolvedModel,
    check_endpoint,
    resolve_model,
)
from ray_eval.plan.tasks import ModelPlan, Task, keyed_items, request_keys
from ray_eval.scorers.judge import VERDICTS, Judge
from ray_eval.store import samples
from ray_eval.store.runs import Manifest, Run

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


def judge_cases(
    cell: Cell, items: Sequence[WorkItem], grades: Sequence[Grade]
) -> Mapping[str, Sample]:
    """Return what to put to the judge, by score key.

    It reads every reply that finished, even one in which the parser found no answer.
    """
    found, scorer = {}, cell.benchmark.scorer
    for item, grade in zip(items, grades, strict=True):
        finished = grade.status in (Status.OK, Status.UNPARSED)
        if finished and grade.reply and Flag.INVALID_PROGRAM not in grade.scores:
            response = cell.method.postprocess(Reply(grade.reply, "stop"), item.sample.problem).text
            if response.strip():
                with plugin_errors(scorer.plugin):
                    problem = scorer.judge_prompt(response, item.sample)
                found[item.score_key] = Sample(digest(problem), problem, None)
    return found


def plan_judge(judge: PlacedModel, samples: Iterable[Sample]) -> ModelPlan:
    """Plan one call for each case, however many cells have it."""
    cell = judge_cell(judge)
    distinct = list({sample.id: sample for sample in samples}.values())
    items = keyed_items(cell, distinct, request_keys(cell.method, distinct))
    return ModelPlan(judge, [(cell, items)])


_TOO_LONG = "the reply exceeds the judge's window. Raise its engine_args.max_model_len."


@dataclass(frozen=True)
class Judgement:
    judge: str
    marks: tuple[str, ...]
    # The verdicts by run, cell and score key, of the samples that were put to the judge.
    verdicts: Mapping[tuple[Run, CellName, str], JudgeVerdict]
    versions: dict[str, str]


def judge_replies(
    run: Run,
    plans: Mapping[Run, Sequence[ModelPlan]],
    judge: PlacedModel,
    executor: Executor,
    reporter: ProgressReporter,
    use_cache: bool,
) -> Judgement:
    """`plans` has the run's own, and those of its gate's baseline, so that both have one judge."""
    asked: dict[tuple[Run, CellName, str], Sample] = {}
    for holder, own in plans.items():
        for cell, items in (pair for plan in own for pair in plan.cells):
            if cell.benchmark.judged_metric:
                found = judge_cases(
                    cell, items, samples.grades(samples.collect(holder, cell, items))
                )
                asked |= {(holder, cell.name, key): sample for key, sample in found.items()}
    plan = plan_judge(judge, asked.values())
    [(cell, items)] = plan.cells
    if not items:
        return Judgement(judge_name(judge), cell.marks, {}, {})

    backlog = subtract_stored(plan, run, other_runs=use_cache)
    stored = backlog.answered
    reporter.say(f"{judge.name}: {len(items):,} distinct replies, {stored:,} already judged")
    [outcome] = executor.run(run, [backlog], reporter).values()

    grades = samples.grades(samples.collect(run, cell, items, outcome.failure))
    pairs = zip(items, grades, strict=True)
    by_case = {item.sample.id: _verdict(judge, item, grade) for item, grade in pairs}
    verdicts = {key: by_case[sample.id] for key, sample in asked.items()}
    return Judgement(judge_name(judge), cell.marks, verdicts, outcome.versions)


def _verdict(judge: PlacedModel, item: WorkItem, grade: Grade) -> JudgeVerdict:
    if grade.status is Status.OK:
        return JudgeVerdict(item.key, grade.prediction == "1", grade.reply)
    cause = _TOO_LONG if grade.status is Status.TOO_LONG else grade.error
    return JudgeVerdict(item.key, None, error=f"{judge.name}: {cause}")
