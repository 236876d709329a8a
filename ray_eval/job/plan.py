"""The job's matrix, spelled out as cells and keyed items."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ray_eval.core import identity, limits
from ray_eval.core.benchmark import Dataset
from ray_eval.core.cell import Cell, CellName, Item
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Sampling
from ray_eval.core.method import Method
from ray_eval.core.sample import Sample
from ray_eval.job.models import Model
from ray_eval.job.schema import NO_JUDGE, Job
from ray_eval.job.views import View, load_views
from ray_eval.methods import METHODS
from ray_eval.methods.running import first_prompts


@dataclass(frozen=True)
class Task:
    """A view under a method: a column of the matrix, the same for every model."""

    view: View
    method: Method

    @property
    def dataset(self) -> Dataset:
        return self.view.dataset

    @property
    def warnings(self) -> list[str]:
        source = self.view.shots and self.view.shots.source
        reasons = any(part.reasons for part in self.method.parts)
        bare = reasons and source and not any(sample.solution for sample in source.samples)
        unreasoned = (
            f"the examples of {self.view.label} have no reasoning, so the model may skip its own "
            f"under {self.method.label}."
        )
        return [*filter(None, [self.view.warning]), *([unreasoned] if bare else [])]

    @cached_property
    def request_keys(self) -> list[str]:
        return request_keys(self.method, self.view.samples)


@dataclass(frozen=True)
class ModelPlan:
    model: Model
    cells: Sequence[tuple[Cell, Sequence[Item]]]


def load_tasks(job: Job, data: str | None, limit: int | None) -> list[Task]:
    tasks: dict[tuple[str, str], Task] = {}
    for entry, views in zip(job.tasks, load_views(job, data, limit), strict=True):
        for view in views:
            for method in entry.methods or [METHODS[view.dataset.benchmark.default_method]()]:
                _check_documents(view, method)
                _check_shots(view, method)
                task = tasks.setdefault((view.name, method.label), Task(view, method))
                if view.shots and task.view.samples != view.samples:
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


def plan_model(job: Job, model: Model, tasks: Sequence[Task]) -> ModelPlan:
    cells = [(_cell(job, model, task), task) for task in tasks]
    return ModelPlan(
        model,
        [(cell, keyed_items(cell, task.view.samples, task.request_keys)) for cell, task in cells],
    )


def request_keys(method: Method, samples: Sequence[Sample]) -> list[str]:
    problems = [sample.problem for sample in samples]
    return list(map(identity.request_key, problems, first_prompts(method, problems)))


def keyed_items(cell: Cell, samples: Sequence[Sample], requests: Sequence[str]) -> list[Item]:
    items = []
    for sample, request in zip(samples, requests, strict=True):
        key = identity.generation_key(cell.model_key, cell.key, request)
        items.append(Item(cell.name, sample, key, identity.score_key(key, cell.benchmark, sample)))
    return items


def describe(plans: Sequence[ModelPlan], judge: Cell | None) -> dict[str, Any]:
    """For each cell, what it computes. Two runs that agree on this are the same job."""
    judged_by = {"judge": judge and identity.digest(judge.model_key, judge.key)}
    return {
        str(cell.name): {
            "model": cell.model_key,
            "sampling": asdict(cell.sampling) | {"stop": list(cell.sampling.stop)},
            "method": cell.key,
            "samples": identity.digest([(item.sample.id, item.key) for item in items]),
            "golds": identity.digest([item.sample.gold for item in items]),
            **(judged_by if cell.benchmark.judged_metric else {}),
        }
        for plan in plans
        for cell, items in plan.cells
    }


def _check_documents(view: View, method: Method) -> None:
    problems = (sample.problem.with_evidence() for sample in view.whole)
    if method.shows_evidence and not any(problem.documents for problem in problems):
        retrieves = view.dataset.benchmark.open_book_split
        remedy = (
            "Add a context such as {k: 5} to its task" if retrieves else "Choose another method"
        )
        raise InputError(f"{method.label} needs documents, and {view.label} has none. {remedy}.")


def _check_shots(view: View, method: Method) -> None:
    if view.shots and not all(part.takes_shots for part in method.parts):
        raise InputError(
            f"{method.label} shows solutions in a form of its own, so `shots` cannot apply. "
            "Give it a task without them."
        )


def _cell(job: Job, model: Model, task: Task) -> Cell:
    view, benchmark = task.view, task.dataset.benchmark
    given = job.sampling.given | model.spec.sampling.given
    sampling = task.method.sampling(replace(Sampling(benchmark.max_tokens), **given))
    marks = view.marks
    if model.config.engine == "simulated":
        marks = ("simulated", *marks)
    if benchmark.judged_metric and job.judge == NO_JUDGE:
        marks = (*marks, "no_judge")
    if benchmark.greedy and not sampling.greedy:
        marks = (*marks, "off_protocol")
    return Cell(
        CellName(model.name, view.label, task.method.label, view.setting(view.context)),
        benchmark,
        task.method,
        sampling,
        model.key,
        identity.cell_key(benchmark, task.method, sampling),
        marks=tuple(dict.fromkeys(marks)),
        excluded=view.excluded,
        documents=view.dataset.documents,
        unmarked=view.setting(view.context.unmarked) if view.context.highlight else None,
    )
