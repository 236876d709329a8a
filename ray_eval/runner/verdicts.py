"""Has the judge read the replies, once generation is over."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from ray_eval.analysis.pairing import baselines_of
from ray_eval.core.cell import UNSCORED, Cell, CellName, Flag, Grade, JudgeVerdict, Status
from ray_eval.core.generation import Reply
from ray_eval.core.items import WorkItem
from ray_eval.core.keys import digest
from ray_eval.core.plugins import plugin_errors
from ray_eval.core.progress import ProgressReporter
from ray_eval.core.sample import Problem, Sample
from ray_eval.executor.base import Executor
from ray_eval.plan.backlog import subtract_stored
from ray_eval.plan.models import PlacedModel
from ray_eval.plan.tasks import ModelPlan, keyed_items, request_keys
from ray_eval.runner.judge import judge_cell, judge_name
from ray_eval.scorers.judge import verdict_score
from ray_eval.scorers.rubric import Rubric, is_pairwise
from ray_eval.store import samples
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import Manifest, Run

# A run, a cell of it, and a sample's score key.
Place = tuple[Run, CellName, str]
_TOO_LONG = "the reply exceeds the judge's window. Raise its engine_args.max_model_len."
_NO_OPPONENT = "the baseline has no reply to it. If the question is new, make a new baseline."
_TIE = 0.5


class Opponent(NamedTuple):
    """The model that a pairwise judge sets another against, and the run that has its replies."""

    run: Run
    model: str
    label: str


# Each model's opponent, by the model's run and name.
Opponents = Mapping[tuple[Run, str], Opponent]


def opponents_in(run: Run, manifest: Manifest, stored: ScoredRun | None) -> Opponents:
    """A model's opponent is its baseline, which is `stored` if that is another run.

    A baseline's opponent is itself.
    """
    if not stored:
        own = Opponent(run, manifest.baseline_model, manifest.baseline_model)
        return {(run, model): own for model in manifest.models}
    bases = {it: Opponent(run.baseline, it, f"{it} in {stored.run.id}") for it in stored.models}
    paired = baselines_of(stored.models, list(manifest.models))
    of_bases = {(run.baseline, name): base for name, base in bases.items()}
    return of_bases | {(run, model): bases[name] for model, name in paired.items()}


@dataclass(frozen=True)
class Judgement:
    judge: str
    marks: tuple[str, ...]
    verdicts: Mapping[Place, JudgeVerdict]
    versions: dict[str, str]
    opponents: Opponents = field(default_factory=dict)

    def name_for(self, run: Run, cell: Cell) -> str:
        """A win rate means nothing without the model that it is against."""
        if not is_pairwise(cell.benchmark.scorer):
            return self.judge
        return f"{self.judge} against {self.opponents[run, cell.name.model].label}"


def judge_replies(
    run: Run,
    plans: Mapping[Run, Sequence[ModelPlan]],
    opponents: Opponents,
    judge: PlacedModel,
    executor: Executor,
    reporter: ProgressReporter,
    use_cache: bool,
) -> Judgement:
    """`plans` has the run's own, and those of its gate's baseline, so that both have one judge."""
    cases = _cases(plans, opponents)
    problems = (it for case in cases.values() if isinstance(case, tuple) for it in case)
    plan = _plan(judge, dict.fromkeys(problems))
    [(cell, items)] = plan.cells
    found: dict[Problem, JudgeVerdict] = {}
    versions: dict[str, str] = {}
    if items:
        backlog = subtract_stored(plan, run, other_runs=use_cache)
        stored = backlog.answered
        reporter.say(f"{judge.name}: {len(items):,} distinct replies, {stored:,} already judged")
        [outcome] = executor.run(run, [backlog], reporter).values()
        grades = _grades(run, cell, items, outcome.failure)
        pairs = zip(items, grades, strict=True)
        found = {item.sample.problem: _verdict(judge, item, grade) for item, grade in pairs}
        versions = outcome.versions
    verdicts = {
        place: _combined(*(found[it] for it in case)) if isinstance(case, tuple) else case
        for place, case in cases.items()
    }
    return Judgement(judge_name(judge), cell.marks, verdicts, versions, opponents)


def _grades(
    run: Run, cell: Cell, items: Sequence[WorkItem], why_missing: Exception | None = None
) -> list[Grade]:
    collected = samples.collect(run, cell, items, why_missing, ("reply", "prediction"))
    return samples.grades(collected.table)


def response_of(cell: Cell, sample: Sample, grade: Grade) -> str:
    """Return what the judge is to read, which is empty if the sample fails unseen.

    It reads every reply that finished, even one in which the parser found no answer.
    """
    finished = grade.status in (Status.OK, Status.UNPARSED)
    if not (finished and grade.reply) or Flag.INVALID_PROGRAM in grade.scores:
        return ""
    response = cell.method.postprocess(Reply(grade.reply, "stop"), sample.problem).text
    return response if response.strip() else ""


# What the judge is asked about a sample, or the verdict if that needs no asking.
_Case = tuple[Problem, ...] | JudgeVerdict


def _cases(plans: Mapping[Run, Sequence[ModelPlan]], opponents: Opponents) -> dict[Place, _Case]:
    cells = {
        (run, cell.name): (cell, items)
        for run, own in plans.items()
        for plan in own
        for cell, items in plan.cells
        if cell.benchmark.judged_metric
    }

    @cache
    def responses(run: Run, name: CellName) -> dict[str, str]:
        """Map the id of each sample that is scored to its response."""
        cell, items = cells[run, name]
        pairs = zip(items, _grades(run, cell, items), strict=True)
        return {
            item.sample.id: response_of(cell, item.sample, grade)
            for item, grade in pairs
            if grade.status not in UNSCORED
        }

    cases: dict[Place, _Case] = {}
    for (run, name), (cell, items) in cells.items():
        scorer, own = cell.benchmark.scorer, responses(run, name)
        for item in (item for item in items if item.sample.id in own):
            place, response = (run, name, item.score_key), own[item.sample.id]
            with plugin_errors(scorer.plugin):
                if isinstance(scorer, Rubric) and scorer.pairwise:
                    holder, model, _ = opponents[run, name.model]
                    other = responses(holder, replace(name, model=model)).get(item.sample.id)
                    cases[place] = _pair(scorer, response, other, item.sample)
                elif response:
                    cases[place] = (scorer.judge_prompt(response, item.sample),)
    return cases


def _pair(scorer: Rubric, own: str, other: str | None, sample: Sample) -> _Case:
    """Judges favour a place, so the two replies are shown in both orders."""
    if other is None:
        return JudgeVerdict("", None, error=_NO_OPPONENT)
    if own == other or not (own and other):
        return JudgeVerdict("", _TIE if own == other else float(bool(own)))
    return scorer.pair_prompt(own, other, sample), scorer.pair_prompt(other, own, sample)


def _combined(first: JudgeVerdict, swapped: JudgeVerdict | None = None) -> JudgeVerdict:
    if swapped is None or first.score is None:
        return first
    if swapped.score is None:
        return swapped
    return JudgeVerdict(
        digest(first.key, swapped.key),
        (first.score + 1 - swapped.score) / 2,
        f"With this reply as A: {first.text}\nWith this reply as B: {swapped.text}",
        flag=Flag.INCONSISTENT if first.score + swapped.score != 1 else None,
    )


def _plan(judge: PlacedModel, problems: Iterable[Problem]) -> ModelPlan:
    """Plan one call for each problem, however many cells have it."""
    cell = judge_cell(judge)
    asked = [Sample(digest(problem), problem, None) for problem in problems]
    return ModelPlan(judge, [(cell, keyed_items(cell, asked, request_keys(cell.method, asked)))])


def _verdict(judge: PlacedModel, item: WorkItem, grade: Grade) -> JudgeVerdict:
    if grade.status is Status.OK:
        score = verdict_score(str(grade.prediction), item.sample.problem)
        return JudgeVerdict(item.key, score, grade.reply)
    cause = _TOO_LONG if grade.status is Status.TOO_LONG else grade.error
    return JudgeVerdict(item.key, None, error=f"{judge.name}: {cause}")
