"""The job's matrix, spelled out as tasks, cells and keyed work items."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ray_eval.config.job import NO_JUDGE, Job, ModelSpec
from ray_eval.core import limits
from ray_eval.core.benchmark import Benchmark, Dataset
from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import InputError
from ray_eval.core.generation import SAMPLED_TEMPERATURE, Sampling
from ray_eval.core.items import WorkItem
from ray_eval.core.keys import cell_key, generation_key, request_key, scorer_version
from ray_eval.core.method import Method
from ray_eval.core.sample import Sample, texts
from ray_eval.data.options import one_letter_warning
from ray_eval.engines.base import CONSTRAINING_ENGINES
from ray_eval.methods import METHODS
from ray_eval.methods.lm_eval import LmEvalRequests
from ray_eval.methods.running import first_prompts
from ray_eval.plan.checks import check_task
from ray_eval.plan.models import PlacedModel
from ray_eval.plan.views import View, load_views
from ray_eval.scorers.grading import bad_golds_warning


@dataclass(frozen=True)
class Task:
    """A view under a method: a column of the matrix, the same for every model."""

    view: View
    method: Method
    # What the job sets for it, and then the task. A model's own settings come over both.
    given: Mapping[str, Any] = field(default_factory=dict)

    def sampling(self, model: ModelSpec) -> Sampling:
        given = {**self.given, **model.sampling.given}
        if own := self.benchmark.sampling:
            return own if own.only_scores else replace(own, **given)
        temperature = SAMPLED_TEMPERATURE if self.view.repeats > 1 else 0.0
        schema = self.benchmark.scorer.constraint()
        usual = Sampling(self.benchmark.default_max_tokens, temperature, json_schema=schema)
        return self.method.sampling(replace(usual, **given))

    @property
    def dataset(self) -> Dataset:
        return self.view.dataset

    @cached_property
    def benchmark(self) -> Benchmark:
        """This is the data set's benchmark, with the metrics that the method and repeats add."""
        added: dict[str, Any] = {"pass_at": self.method.passes_at, "repeats": self.view.repeats}
        return replace(self.dataset.benchmark, **added)

    @property
    def column(self) -> str:
        return self.cell_name("").column

    def cell_name(self, model: str) -> CellName:
        view = self.view
        return CellName(model, view.label, self.method.label, view.setting(view.context))

    @property
    def warnings(self) -> list[str]:
        source = self.view.shots and self.view.shots.source
        reasons = any(part.reasons for part in self.method.parts)
        bare = reasons and source and not any(sample.solution for sample in source.samples)
        unreasoned = (
            f"the examples of {self.view.label} have no reasoning, so the model may skip its own "
            f"under {self.method.label}."
        )
        bad_golds = bad_golds_warning(self.view.label, self.view.samples)
        found = [self.view.warning, bad_golds, one_letter_warning(self.dataset)]
        return [*filter(None, found), *([unreasoned] if bare else [])]

    @cached_property
    def request_keys(self) -> list[str]:
        return request_keys(self.method, self.view.samples)


@dataclass(frozen=True)
class ModelPlan:
    model: PlacedModel
    cells: Sequence[tuple[Cell, Sequence[WorkItem]]]


def load_tasks(job: Job, data: str | None, limit: int | None) -> list[Task]:
    tasks: dict[tuple[str, str], Task] = {}
    for entry, views in zip(job.tasks, load_views(job, data, limit), strict=True):
        given = job.sampling.given | entry.sampling.given
        for view in views:
            for method in entry.methods or [_default_method(view.dataset.benchmark)]:
                check_task(job, view, method, given)
                own = Task(_with_labels(view, method) if method.ranks else view, method, given)
                _refuse_greedy_repeats(job, own)
                task = tasks.setdefault((view.name, method.label), own)
                if (task.given, len(task.view.samples)) != (given, len(view.samples)):
                    raise InputError(
                        f"{task.column} is in the job twice, with another `sampling` or `limit`. "
                        "Keep one, or list the model twice with a `sampling` of its own."
                    )
                if view.shots and task.view.samples != own.view.samples:
                    raise InputError(
                        f"{view.name} is in the job twice, with different examples. "
                        "Run each as a job of its own."
                    )
    samples = len(job.models) * sum(len(task.view.samples) for task in tasks.values())
    if samples > limits.SAMPLES:
        raise InputError(
            f"the job has {samples:,} samples, and the limit is {limits.SAMPLES:,}. "
            "Split it, or add --limit."
        )
    return list(tasks.values())


def _default_method(benchmark: Benchmark) -> Method:
    return LmEvalRequests() if benchmark.is_lm_evals else METHODS[benchmark.default_method]()


def plan_model(job: Job, model: PlacedModel, tasks: Sequence[Task]) -> ModelPlan:
    cells = [(plan_cell(job, model, task, task.sampling(model.spec)), task) for task in tasks]
    return ModelPlan(
        model,
        [(cell, keyed_items(cell, task.view.samples, task.request_keys)) for cell, task in cells],
    )


def plan_cell(job: Job, model: PlacedModel, task: Task, sampling: Sampling) -> Cell:
    view, benchmark, marks = task.view, task.benchmark, task.view.marks
    # Our own log-likelihoods are always of plain text, with no template and no system prompt.
    requests = view.samples[0].problem.requests
    is_chat = requests[0].prompt[0].role != "text" if requests else not sampling.only_scores
    if model.lacks_template and is_chat:
        marks = ("plain_text", *marks)
    if model.config.engine == "simulated":
        marks = ("simulated", *marks)
    if benchmark.judged_metric and job.judge == NO_JUDGE:
        marks = (*marks, "no_judge")
    if sampling.json_schema and model.config.engine not in CONSTRAINING_ENGINES:
        marks = (*marks, "unconstrained")
    if benchmark.greedy and not sampling.greedy:
        marks = (*marks, "off_protocol")
    return Cell(
        task.cell_name(model.name),
        benchmark,
        task.method,
        sampling,
        model.key,
        cell_key(benchmark, task.method, sampling),
        marks=tuple(dict.fromkeys(marks)),
        excluded=view.excluded,
        documents=view.dataset.documents,
        unmarked=view.setting(view.context.unmarked) if view.context.highlight else None,
        system=model.spec.system if is_chat else "",
    )


def idle_sampling(job: Job, tasks: Sequence[Task]) -> Iterator[str]:
    """Give a warning for each model whose settings suggest that it was meant to be sampled."""
    for model in job.models:
        samplings = [task.sampling(model) for task in tasks]
        if all(it.greedy for it in samplings) and any(it.top_k or it.min_p for it in samplings):
            yield f"{model.label} is greedy, so `top_k` and `min_p` do nothing. Set `temperature`."


def request_keys(method: Method, samples: Sequence[Sample]) -> list[str]:
    problems = [sample.problem for sample in samples]
    repeats = (sample.repeat for sample in samples)
    return list(map(request_key, problems, first_prompts(method, problems), repeats))


def keyed_items(cell: Cell, samples: Sequence[Sample], requests: Sequence[str]) -> list[WorkItem]:
    items, version = [], scorer_version(cell.benchmark)
    for sample, request in zip(samples, requests, strict=True):
        key = generation_key(cell.model_key, cell.key, request)
        items.append(WorkItem(cell.name, sample, key, version))
    return items


def _with_labels(view: View, method: Method) -> View:
    """Add the labels to the problems, only for a method that ranks them, or keys would change."""
    labels = view.dataset.benchmark.labels
    for sample in view.samples:
        has_choices = sample.problem.options or sample.problem.labels or labels
        if not has_choices or texts(sample.gold)[1:]:
            raise InputError(
                f"{method.label} needs options or labels of which one is right, and sample "
                f"{sample.id} of {view.label} has no such. Choose another method."
            )
    if not labels:
        return view
    samples = [replace(it, problem=replace(it.problem, labels=labels)) for it in view.samples]
    return replace(view, samples=samples)


def _refuse_greedy_repeats(job: Job, task: Task) -> None:
    for model in job.models if task.view.repeats > 1 else ():
        if task.sampling(model).greedy:
            raise InputError(
                f"{model.label} has a `temperature` of 0, so its repeats of {task.view.label} "
                "would all be the same. Remove that setting, or raise it for this task."
            )
