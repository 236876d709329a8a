"""After generation, the judge has the cluster to itself and reads the replies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ray_eval.core.cell import CellName, Grade, Item, Status, Verdict
from ray_eval.core.progress import Watcher
from ray_eval.core.sample import Sample
from ray_eval.job.backlog import subtract_stored
from ray_eval.job.judging import cases, judge_name, plan_judge
from ray_eval.job.models import Model
from ray_eval.job.plan import ModelPlan
from ray_eval.pipeline.executor import Executor
from ray_eval.store import samples
from ray_eval.store.runs import Run

_TOO_LONG = "the reply exceeds the judge's window. Raise its engine_args.max_model_len."


@dataclass(frozen=True)
class Judgement:
    judge: str
    marks: tuple[str, ...]
    # By run, cell and score key, for the samples that were put to the judge.
    verdicts: Mapping[tuple[Run, CellName, str], Verdict]
    versions: dict[str, str]


def judge_replies(
    run: Run,
    plans: Mapping[Run, Sequence[ModelPlan]],
    judge: Model,
    executor: Executor,
    watcher: Watcher,
    *,
    use_cache: bool,
) -> Judgement:
    """`plans` has the run's own, and those of its gate's baseline, so that both have one judge."""
    asked: dict[tuple[Run, CellName, str], Sample] = {}
    for holder, own in plans.items():
        for cell, items in (pair for plan in own for pair in plan.cells):
            if cell.benchmark.judged_metric:
                found = cases(cell, items, samples.grades(samples.collect(holder, cell, items)))
                asked |= {(holder, cell.name, key): sample for key, sample in found.items()}
    plan = plan_judge(judge, asked.values())
    [(cell, items)] = plan.cells
    if not items:
        return Judgement(judge_name(judge), cell.marks, {}, {})

    backlog = subtract_stored(plan, run, other_runs=use_cache)
    stored = backlog.answered
    watcher.say(f"{judge.name}: {len(items):,} distinct replies, {stored:,} already judged")
    [outcome] = executor.run(run, [backlog], watcher).values()

    grades = samples.grades(samples.collect(run, cell, items, outcome.failure))
    pairs = zip(items, grades, strict=True)
    by_case = {item.sample.id: _verdict(judge, item, grade) for item, grade in pairs}
    verdicts = {key: by_case[sample.id] for key, sample in asked.items()}
    return Judgement(judge_name(judge), cell.marks, verdicts, outcome.versions)


def _verdict(judge: Model, item: Item, grade: Grade) -> Verdict:
    if grade.status is Status.OK:
        return Verdict(item.key, grade.prediction == "1", grade.reply)
    cause = _TOO_LONG if grade.status is Status.TOO_LONG else grade.error
    return Verdict(item.key, None, error=f"{judge.name}: {cause}")
