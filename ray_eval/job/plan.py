"""The job's matrix, spelled out as cells and keyed items."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core import identity
from ray_eval.core.benchmark import Dataset
from ray_eval.core.cell import Cell, CellName, Item
from ray_eval.core.errors import InputError, MissingDataError
from ray_eval.core.generation import Sampling
from ray_eval.core.method import Method
from ray_eval.core.sample import Sample
from ray_eval.datasets.load import first, load
from ray_eval.datasets.variants import with_subsets, with_swapped_options
from ray_eval.job.models import Model
from ray_eval.job.schema import NO_JUDGE, BenchmarkSpec, Job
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
    loaded = _load_all(job, data)
    datasets: dict[str, Dataset] = {}
    tasks: dict[tuple[str, str], Task] = {}
    for entry in job.tasks:
        for dataset in (loaded[spec] for spec in entry.benchmarks):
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
    return ModelPlan(
        model, [(cell, keyed_items(cell, task.samples, task.request_keys)) for cell, task in cells]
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


def _load_all(job: Job, data: str | None) -> dict[BenchmarkSpec, Dataset]:
    """One message names all the data that is missing."""
    specs = dict.fromkeys(spec for task in job.tasks for spec in task.benchmarks)
    alone = len({spec.name for spec in specs}) == 1
    loaded, missing = {}, {}
    for spec in specs:
        try:
            loaded[spec] = _load(spec, spec.path or data, alone=alone or bool(spec.path))
        except MissingDataError as error:
            missing[spec.name] = str(error)
    if missing:
        raise MissingDataError("\n".join([*missing.values(), *_way_on(job, missing)]))
    return loaded


def _load(spec: BenchmarkSpec, address: str | None, *, alone: bool) -> Dataset:
    dataset = with_subsets(
        load(BENCHMARKS[spec.name], spec.split, address, alone=alone), spec.subsets
    )
    return dataset if spec.swap_seed is None else with_swapped_options(dataset, spec.swap_seed)


def _way_on(job: Job, missing: Collection[str]) -> Iterator[str]:
    for index, task in enumerate(job.tasks):
        rest = [spec for spec in task.benchmarks if spec.name not in missing]
        plain = all(spec.model_fields_set == {"name"} for spec in rest)
        if plain and 0 < len(rest) < len(task.benchmarks):
            names = ",".join(spec.name for spec in rest)
            yield f"To run the rest, add 'tasks.{index}.benchmarks=[{names}]'."


def _task(dataset: Dataset, method: Method, limit: int | None) -> Task:
    samples = first(dataset.samples, limit)
    return Task(dataset, method, samples, request_keys(method, samples))


def _cell(job: Job, model: Model, task: Task) -> Cell:
    benchmark = task.dataset.benchmark
    given = job.sampling.given | model.spec.sampling.given
    sampling = task.method.sampling(replace(Sampling(benchmark.max_tokens), **given))
    marks = task.dataset.marks
    if model.config.engine == "simulated":
        marks = ("simulated", *marks)
    if len(task.samples) < len(task.dataset.samples):
        marks = (*marks, "limited")
    if benchmark.judged_metric and job.judge == NO_JUDGE:
        marks = (*marks, "no_judge")
    name = CellName(model.name, task.dataset.label, task.method.label)
    key = identity.cell_key(benchmark, task.method, sampling)
    excluded = tuple(sample.subset for sample in task.dataset.excluded)
    return Cell(name, benchmark, task.method, sampling, model.key, key, marks, excluded)
