"""Loads the data sets that a job names, each once."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import DownloadError, InputError, MissingDataError, RayEvalError
from ray_eval.datasets.load import load
from ray_eval.datasets.retrieval import Corpus, with_corpus
from ray_eval.datasets.variants import with_subsets, with_swapped_options
from ray_eval.job.benchmark_spec import BenchmarkSpec
from ray_eval.job.schema import Job, TaskSpec
from ray_eval.job.shots_spec import ShotsSpec
from ray_eval.store import fetch_file


class Data(NamedTuple):
    """What a task needs of one of its benchmarks."""

    scored: Dataset
    examples: Dataset | None


# Loads a benchmark, given its split and the path of its own copy.
_Read = Callable[[BenchmarkSpec, str | None, str | None], Dataset]
_Find = Callable[[BenchmarkSpec], Dataset | None]


def load_datasets(job: Job, data: str | None) -> list[list[Data]]:
    """Those of each task. One message names all the data that is missing."""
    names = {spec.name for task in job.tasks for spec in task.benchmarks}
    alone = len(names.intersection(BENCHMARKS)) == 1
    corpus = cache(Corpus)
    # Not `cache`, since a plug-in's options need not be hashable.
    files: dict[object, Dataset] = {}

    def read(spec: BenchmarkSpec, split: str | None, path: str | None) -> Dataset:
        if (key := (spec.source, split, path)) not in files:
            benchmark = spec.benchmark
            address = path if benchmark.is_own else path or data
            dataset = load(benchmark, split, address, alone=alone or bool(path))
            files[key] = replace(dataset, variant=spec.variant)
        return files[key]

    def scored(spec: BenchmarkSpec) -> Dataset:
        if (key := repr(spec.to_dict())) not in files:
            files[key] = prepared(spec)
        return files[key]

    def prepared(spec: BenchmarkSpec) -> Dataset:
        dataset = read(spec, spec.split, spec.path)
        if spec.corpus and not dataset.benchmark.open_book_split:
            raise InputError(f"{spec.name} retrieves nothing. Remove its `corpus`.")
        dataset = with_corpus(dataset, corpus(spec.corpus)) if spec.corpus else dataset
        dataset = with_subsets(dataset, spec.subsets)
        return dataset if spec.swap_seed is None else with_swapped_options(dataset, spec.swap_seed)

    loaded: list[list[Data]] = [[] for _ in job.tasks]
    missing: dict[tuple[str, str], RayEvalError] = {}

    def attempt(spec: BenchmarkSpec, purpose: str, find: _Find) -> Dataset | None:
        try:
            return None if (spec.name, purpose) in missing else find(spec)
        except (MissingDataError, DownloadError) as error:
            missing[spec.name, purpose] = error
            return None

    for task, found in zip(job.tasks, loaded, strict=True):
        for spec in (_with_split(it, task) for it in task.benchmarks):
            dataset = attempt(spec, "", scored)
            examples = attempt(spec, "For `shots`: ", partial(_examples, task.shots, data, read))
            found += [Data(dataset, examples)] if dataset else []
    if missing:
        passing = all(isinstance(error, DownloadError) for error in missing.values())
        lines = [f"{purpose}{error}" for (_, purpose), error in missing.items()]
        lines += _way_on(job, {name for name, _ in missing})
        raise (DownloadError if passing else MissingDataError)("\n".join(lines))
    _refuse_namesakes([it.scored for task in loaded for it in task])
    return loaded


def _with_split(spec: BenchmarkSpec, task: TaskSpec) -> BenchmarkSpec:
    """Contexts need passages, which an open-domain benchmark's own split does not have."""
    split = spec.benchmark.open_book_split
    if spec.split or spec.corpus or not split or not any(it.label for it in task.contexts):
        return spec
    return spec.model_copy(update={"split": split})


def _examples(
    shots: ShotsSpec | None, data: str | None, read: _Read, spec: BenchmarkSpec
) -> Dataset | None:
    if not (shots and any(shots.count)):
        return None
    benchmark = spec.benchmark
    scored = spec.split or benchmark.default_split
    held_out = (name for name in ("train", "dev") if name in benchmark.splits and name != scored)
    split = shots.split or next(held_out, None)
    if shots.path:
        return read(spec, split, shots.path)
    if not split:
        raise InputError(
            f"{spec.name} has no training split to draw examples from. Name a file of them, as in "
            "`shots: {count: 5, path: train.jsonl}`, or allow its other rows with "
            f"`shots: {{count: 5, split: {scored}}}`."
        )
    if split == scored:
        return read(spec, split, spec.path)
    if spec.path:
        with suppress(MissingDataError):
            return read(spec, split, _beside(spec.path, scored) or spec.path)
    return read(spec, split, data and _beside(data, scored))


def _beside(address: str, split: str) -> str | None:
    """Where the other splits are, if the address is a file or a folder of this one alone."""
    folder, _, name = address.rstrip("/").rpartition("/")
    return (folder or ".") if name.lower() == split or fetch_file(address) else None


def _refuse_namesakes(datasets: Collection[Dataset]) -> None:
    fingerprints = {dataset.label: dataset.fingerprint for dataset in datasets}
    asked = {dataset.benchmark.name: _manner(dataset) for dataset in datasets}
    for dataset in datasets:
        is_other = asked[name := dataset.benchmark.name] != _manner(dataset)
        if dataset.benchmark.is_own and (
            is_other or fingerprints[dataset.label] != dataset.fingerprint
        ):
            raise InputError(
                f"{name} is defined twice, in different ways. Give each its own `name`."
            )
        if fingerprints[dataset.label] != dataset.fingerprint:
            raise InputError(
                f"{dataset.benchmark.name} is in the job twice, with different data. "
                "Run each copy as a job of its own."
            )


def _manner(dataset: Dataset) -> object:
    """What a fingerprint leaves out."""
    return dataset.benchmark.version, dataset.samples[0].problem.instruction


def _way_on(job: Job, missing: Collection[str]) -> Iterator[str]:
    rests = [[it for it in task.benchmarks if it.name not in missing] for task in job.tasks]
    steps = [
        f"add 'tasks.{index}.benchmarks=[{','.join(map(_written, rest))}]'"
        if rest
        else f"remove the task of {task.benchmarks[0].name}"
        for index, (task, rest) in enumerate(zip(job.tasks, rests, strict=True))
        if len(rest) < len(task.benchmarks)
    ]
    if any(rests):
        yield f"To run the rest, {' and '.join(steps)}."


def _written(spec: BenchmarkSpec) -> str:
    keys = spec.to_dict()
    return json.dumps(keys, ensure_ascii=False) if len(keys) > 1 else spec.name
