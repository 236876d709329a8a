"""The commands about what a job can name: `list`, `data pull` and `data check`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from ray_eval.benchmarks import BENCHMARKS, SUITES, get_benchmark, without_suites
from ray_eval.config.registry import Kind, installed
from ray_eval.contexts.recaller import WIKI27K
from ray_eval.core.benchmark import Benchmark, DataState, Download
from ray_eval.core.errors import InputError, MissingDataError
from ray_eval.data.downloads import cached, download, downloaded
from ray_eval.data.load import data_address, load
from ray_eval.engines.base import ENGINES
from ray_eval.methods import METHODS
from ray_eval.scorers import SCORERS
from ray_eval.store import Address, checked_store


@dataclass(frozen=True)
class CatalogEntry:
    kind: Literal["benchmark", "suite", "method", "engine", "scorer"]
    name: str
    summary: str
    metrics: tuple[str, ...] = ()


def catalog() -> list[CatalogEntry]:
    """List the built-in and installed benchmarks, suites, methods, engines and scorers."""
    return [
        *(
            CatalogEntry("benchmark", name, it.summary, tuple(metric.name for metric in it.metrics))
            for name, it in BENCHMARKS.items()
        ),
        *(CatalogEntry("suite", name, ", ".join(members)) for name, members in SUITES.items()),
        *(CatalogEntry("method", name, method.summary) for name, method in METHODS.items()),
        *(CatalogEntry("engine", name, summary) for name, summary in ENGINES.items()),
        *(CatalogEntry("scorer", name, scorer.summary) for name, scorer in SCORERS.items()),
        *(
            CatalogEntry(kind, name, f"A plug-in: {points[0].value}")
            for kind in get_args(Kind)
            for name, points in installed(kind).items()
        ),
    ]


@dataclass(frozen=True, kw_only=True)
class DataStatus:
    """`detail` is where the data was found, or why it cannot be used."""

    benchmark: str
    split: str
    state: Literal[DataState, "absent", "unusable"]
    rows: int | None
    expected_rows: int
    detail: str


def pull_data(benchmarks: Sequence[str] = (), *, to: Address | None = None) -> list[str]:
    """Download every split of the benchmarks (by default, of all), and give the files' addresses.

    They go to the local cache and, with `to`, also into a mirror: a folder or `s3://`.
    The highlighter's graph comes with any of COFT's benchmarks. Data under an agreement is looked
    for only if it is named: if it cannot be had, an error says so once the rest is pulled.
    """
    chosen, mirror = _chosen(benchmarks), None if to is None else os.fspath(to)
    files: list[Download] = []
    missing = []
    for benchmark in (it for it in chosen if benchmarks or not it.access):
        splits = [it for it in benchmark.splits.values() if all(file.url for file in it.downloads)]
        try:
            files += [file for split in splits for file, _ in downloaded(benchmark, split)]
        except MissingDataError as error:
            missing.append(str(error))
        if not splits and (status := _status(benchmark, mirror, alone=False)).rows is None:
            missing.append(status.detail)
    if any(benchmark.name in SUITES["coft"] for benchmark in chosen):
        files += WIKI27K
    addresses = [str(download(file)) for file in files] if mirror is None else _fill(mirror, files)
    if missing:
        pulled = [f"The other {len(addresses)} file(s) were pulled."] if addresses else []
        raise MissingDataError("\n".join([*missing, *pulled]))
    return addresses


def _fill(uri: str, files: Sequence[Download]) -> list[str]:
    mirror = checked_store(uri)
    for file in files:
        content = download(file).read_bytes()
        if mirror.get(file.path) not in (None, content):
            raise InputError(
                f"{mirror.uri}/{file.path} is not the reference copy, and was left as it is. "
                "Move it away, or pull into another mirror."
            )
        mirror.put(file.path, content)
    return [f"{mirror.uri}/{file.path}" for file in files]


def check_data(benchmarks: Sequence[str] = (), *, data: Address | None = None) -> list[DataStatus]:
    """Load each benchmark's default split from `data` or the local cache. Downloads nothing.

    If none is named and some are there, the others are `absent`: a mirror need not hold them all.
    """
    chosen = _chosen(benchmarks)
    statuses = [_status(benchmark, data_address(data), len(chosen) == 1) for benchmark in chosen]
    pairs = zip(statuses, chosen, strict=True)
    some = any(status.rows and it.splits[status.split].downloads for status, it in pairs)
    if some and not benchmarks:
        return statuses
    return [replace(it, state="unusable") if it.state == "absent" else it for it in statuses]


def _chosen(names: Sequence[str]) -> list[Benchmark]:
    listed = [names] if isinstance(names, str) else names or BENCHMARKS
    return [get_benchmark(name) for name in without_suites(listed)]


def _status(benchmark: Benchmark, data: str | None, alone: bool) -> DataStatus:
    split = benchmark.splits[benchmark.default_split]
    absent = DataStatus(
        benchmark=benchmark.name,
        split=benchmark.default_split,
        state="absent",
        rows=None,
        expected_rows=split.rows,
        detail=f"not downloaded. Run `ray-eval data pull {benchmark.name}`, or pass --data.",
    )
    if not data and any(file.url and not cached(file) for file in split.downloads):
        return absent
    try:
        dataset = load(benchmark, None, data, alone=alone)
    except MissingDataError as error:
        return replace(absent, detail=str(error))
    except InputError as error:
        return replace(absent, state="unusable", detail=str(error))
    return replace(absent, state=dataset.standing, rows=len(dataset.samples), detail=dataset.origin)
