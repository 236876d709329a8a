"""Loads the data sets that a job names, each once."""

from collections.abc import Collection, Iterator
from functools import cache

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError, MissingDataError
from ray_eval.datasets.load import load
from ray_eval.datasets.retrieval import Corpus, with_corpus
from ray_eval.datasets.variants import with_subsets, with_swapped_options
from ray_eval.job.schema import BenchmarkSpec, Job, TaskSpec


def load_datasets(job: Job, data: str | None) -> list[list[Dataset]]:
    """Those of each task. One message names all the data that is missing."""
    wanted = [[_with_split(spec, task) for spec in task.benchmarks] for task in job.tasks]
    specs = dict.fromkeys(spec for task in wanted for spec in task)
    alone = len({spec.name for spec in specs}) == 1
    corpus = cache(Corpus)
    loaded, missing = {}, {}
    for spec in specs:
        benchmark = BENCHMARKS[spec.name]
        try:
            dataset = load(benchmark, spec.split, spec.path or data, alone=alone or bool(spec.path))
        except MissingDataError as error:
            missing[spec.name] = str(error)
            continue
        if spec.corpus and not benchmark.open_book_split:
            raise InputError(f"{spec.name} retrieves nothing. Remove its `corpus`.")
        dataset = with_corpus(dataset, corpus(spec.corpus)) if spec.corpus else dataset
        dataset = with_subsets(dataset, spec.subsets)
        seed = spec.swap_seed
        loaded[spec] = dataset if seed is None else with_swapped_options(dataset, seed)
    if missing:
        raise MissingDataError("\n".join([*missing.values(), *_way_on(job, missing)]))
    _refuse_namesakes(loaded.values())
    return [[loaded[spec] for spec in task] for task in wanted]


def _with_split(spec: BenchmarkSpec, task: TaskSpec) -> BenchmarkSpec:
    """Contexts need passages, which an open-domain benchmark's own split does not have."""
    split = BENCHMARKS[spec.name].open_book_split
    if spec.split or spec.corpus or not split or not any(it.label for it in task.contexts):
        return spec
    return spec.model_copy(update={"split": split})


def _refuse_namesakes(datasets: Collection[Dataset]) -> None:
    fingerprints = {dataset.label: dataset.fingerprint for dataset in datasets}
    for dataset in datasets:
        if fingerprints[dataset.label] != dataset.fingerprint:
            raise InputError(
                f"{dataset.benchmark.name} is in the job twice, with different data. "
                "Run each copy as a job of its own."
            )


def _way_on(job: Job, missing: Collection[str]) -> Iterator[str]:
    for index, task in enumerate(job.tasks):
        rest = [spec for spec in task.benchmarks if spec.name not in missing]
        plain = all(spec.model_fields_set == {"name"} for spec in rest)
        if plain and 0 < len(rest) < len(task.benchmarks):
            names = ",".join(spec.name for spec in rest)
            yield f"To run the rest, add 'tasks.{index}.benchmarks=[{names}]'."
