"""`data pull` and `data check`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ray_eval.benchmarks import BENCHMARKS, get_benchmark
from ray_eval.core.benchmark import Benchmark, Download
from ray_eval.core.errors import InputError
from ray_eval.datasets.download import cached, download
from ray_eval.datasets.load import data_address, load
from ray_eval.store import open_store


@dataclass(frozen=True, kw_only=True)
class DataStatus:
    """`detail` is where the data was found, or why it cannot be used."""

    benchmark: str
    split: str
    state: Literal["reference", "custom", "unusable"]
    rows: int | None
    expected_rows: int
    detail: str


def pull_data(
    benchmarks: Sequence[str] = (), *, to: str | os.PathLike[str] | None = None
) -> list[str]:
    """Download every split of the benchmarks (by default, of all), and give the files' addresses.

    They go to the local cache and, with `to`, also into a mirror: a folder or `s3://`.
    """
    files = [
        split.source
        for benchmark in _chosen(benchmarks)
        for split in benchmark.splits.values()
        if isinstance(split.source, Download)
    ]
    if to is None:
        return [str(download(file)) for file in files]
    mirror = open_store(os.fspath(to))
    mirror.check()
    for file in files:
        content = download(file).read_bytes()
        if mirror.get(file.path) not in (None, content):
            raise InputError(
                f"{mirror.uri}/{file.path} is not the reference copy, and was left as it is. "
                "Move it away, or pull into another mirror."
            )
        mirror.put(file.path, content)
    return [f"{mirror.uri}/{file.path}" for file in files]


def check_data(
    benchmarks: Sequence[str] = (), *, data: str | os.PathLike[str] | None = None
) -> list[DataStatus]:
    """Load each benchmark's default split from `data` or the local cache. Downloads nothing."""
    chosen = _chosen(benchmarks)
    return [_status(benchmark, data_address(data), len(chosen) == 1) for benchmark in chosen]


def _chosen(names: Sequence[str]) -> list[Benchmark]:
    return [
        get_benchmark(name) for name in ([names] if isinstance(names, str) else names or BENCHMARKS)
    ]


def _status(benchmark: Benchmark, data: str | None, alone: bool) -> DataStatus:
    split = benchmark.splits[benchmark.default_split]
    unusable = DataStatus(
        benchmark=benchmark.name,
        split=benchmark.default_split,
        state="unusable",
        rows=None,
        expected_rows=split.rows,
        detail=f"not downloaded. Run `ray-eval data pull {benchmark.name}`, or pass --data.",
    )
    if not data and isinstance(split.source, Download) and not cached(split.source):
        return unusable
    try:
        dataset = load(benchmark, None, data, alone=alone)
    except InputError as error:
        return replace(unusable, detail=str(error))
    state: Literal["reference", "custom"] = "reference" if dataset.is_reference else "custom"
    return replace(unusable, state=state, rows=len(dataset.samples), detail=dataset.origin)
