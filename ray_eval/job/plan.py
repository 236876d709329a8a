"""The job's matrix, spelled out as cells and keyed items."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core import identity
from ray_eval.core.benchmark import Dataset
from ray_eval.core.cell import Cell, CellName, Item
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Sampling
from ray_eval.core.method import Method
from ray_eval.core.sample import Sample
from ray_eval.datasets.load import first, load
from ray_eval.job.models import Model
from ray_eval.job.schema import BenchmarkSpec, Job
from ray_eval.methods import METHODS
from ray_eval.methods.running import first_prompts


@dataclass(frozen=True)
class Task:
    """A data set under a method: a column of the matrix, the same for every model."""

    dataset: Dataset
    method: Method
    samples: Sequence[Sample]
    request_keys: Sequence[str]


@dataclass(frozen=True)
class ModelPlan:
    model: Model
    cells: Sequence[tuple[Cell, Sequence[Item]]]


def load_tasks(job: Job, data: str | None, limit: int | None) -> list[Task]:
    alone = len({spec.name for task in job.tasks for spec in task.benchmarks}) == 1

    @cache
    def dataset_of(spec: BenchmarkSpec) -> Dataset:
        address = spec.path or data
        return load(BENCHMARKS[spec.name], spec.split, address, alone=alone or bool(spec.path))

    datasets: dict[str, Dataset] = {}
    tasks: dict[tuple[str, str], Task] = {}
    for entry in job.tasks:
        for dataset in map(dataset_of, entry.benchmarks):
            if datasets.setdefault(dataset.label, dataset).fingerprint != dataset.fingerprint:
                raise InputError(
                    f"{dataset.label} is in the job twice, with different data. "
                    "Run each copy as a job of its own."
                )
            for method in entry.methods or [METHODS[dataset.benchmark.default_method]()]:
                tasks[dataset.label, method.label] = _task(dataset, method, limit)
    return list(tasks.values())


def plan_model(job: Job, model: Model, tasks: Sequence[Task]) -> ModelPlan:
    cells = [(_cell(job, model, task), task) for task in tasks]
    return ModelPlan(model, [(cell, _items(cell, task)) for cell, task in cells])


def describe(plans: Sequence[ModelPlan]) -> dict[str, Any]:
    """For each cell, what it computes. Two runs that agree on this are the same job."""
    return {
        str(cell.name): {
            "model": cell.model_key,
            "sampling": asdict(cell.sampling) | {"stop": list(cell.sampling.stop)},
            "method": cell.key,
            "samples": identity.digest([(item.sample.id, item.key) for item in items]),
            "golds": identity.digest([item.sample.gold for item in items]),
        }
        for plan in plans
        for cell, items in plan.cells
    }


def _task(dataset: Dataset, method: Method, limit: int | None) -> Task:
    samples = first(dataset.samples, limit)
    problems = [sample.problem for sample in samples]
    keys = map(identity.request_key, problems, first_prompts(method, problems))
    return Task(dataset, method, samples, list(keys))


def _cell(job: Job, model: Model, task: Task) -> Cell:
    benchmark = task.dataset.benchmark
    sampling = replace(
        Sampling(benchmark.max_tokens), **job.sampling.given | model.spec.sampling.given
    )
    marks = task.dataset.marks
    if model.config.engine == "simulated":
        marks = ("simulated", *marks)
    if len(task.samples) < len(task.dataset.samples):
        marks = (*marks, "limited")
    name = CellName(model.name, task.dataset.label, task.method.label)
    key = identity.cell_key(benchmark, task.method, sampling)
    return Cell(name, benchmark, task.method, sampling, model.key, key, marks)


def _items(cell: Cell, task: Task) -> list[Item]:
    items = []
    for sample, request in zip(task.samples, task.request_keys, strict=True):
        key = identity.generation_key(cell.model_key, cell.key, request)
        items.append(Item(cell.name, sample, key, identity.score_key(key, cell.benchmark, sample)))
    return items
