"""From a benchmark and a `--data` address to checked samples."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ray_eval.core.benchmark import Benchmark, Dataset, Download, Split
from ray_eval.core.errors import InputError, MissingDataError, unknown
from ray_eval.core.identity import data_fingerprint, digest
from ray_eval.core.sample import Sample
from ray_eval.datasets.download import download
from ray_eval.store import fetch_file, open_store
from ray_eval.store.base import Store, file_sha256


def data_address(given: str | os.PathLike[str] | None) -> str | None:
    return os.fspath(given) if given else os.environ.get("RAY_EVAL_DATA") or None


def load(
    benchmark: Benchmark, split: str | None, data: str | None, *, alone: bool = True
) -> Dataset:
    """`data` is a mirror or, for a benchmark that is `alone`, may be the file itself."""
    split = split or benchmark.default_split
    if split not in benchmark.splits:
        raise InputError(f"{benchmark.name}: {unknown('split', split, benchmark.splits)}")
    source = benchmark.splits[split]
    files, origin = _locate(source, data, alone)
    rows = [sample for subset, path in files.items() for sample in benchmark.load(path, subset)]
    ids = Counter(sample.id for sample in rows)
    if twice := [name for name, count in ids.items() if count > 1]:
        raise InputError(f"{origin}: several rows have the id {twice[0]!r}. Make the ids unique.")
    samples = tuple(sample for sample in rows if not sample.excluded)
    excluded = tuple(sample for sample in rows if sample.excluded)
    if not samples:
        raise InputError(f"{origin}: the protocol leaves out every row. Check the file.")
    fingerprint = data_fingerprint(samples)
    is_reference = fingerprint == source.fingerprint or (
        source.fingerprint is None
        and [*map(file_sha256, files.values())] == [file.sha256 for file in source.downloads]
    )
    return Dataset(
        benchmark, split, samples, excluded, tuple(ids), origin, fingerprint, is_reference
    )


def first(samples: Sequence[Sample], limit: int | None) -> list[Sample]:
    """The first `limit` of a fixed order that keeps the subsets' proportions, in the data's order.

    The order depends on nothing but the ids, so a higher limit only adds samples.
    """
    if limit is None:
        return list(samples)
    subsets = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: digest(sample.id)):
        subsets[sample.subset].append(sample.id)
    ranked = sorted(
        (rank / len(ids), subset, name)
        for subset, ids in subsets.items()
        for rank, name in enumerate(ids)
    )
    kept = {name for _, _, name in ranked[:limit]}
    return [sample for sample in samples if sample.id in kept]


def _locate(split: Split, data: str | None, alone: bool) -> tuple[dict[str, Path], str]:
    """The files by their subsets, and where they are from."""
    if data and (path := fetch_file(data)):
        if not alone:
            raise InputError(
                f"{data} is one file, but there are several benchmarks. "
                "Name one benchmark or a mirror, or in a job give each benchmark its own `path`."
            )
        named = (file.subset for file in split.downloads if _name(file.path) == _name(data))
        return {next(named, ""): path}, data
    if isinstance(split.source, Path):
        return {"": split.source}, "bundled"
    if not data:
        files = {file.subset: download(file) for file in split.source}
        return files, _common([file.url for file in split.source])
    mirror = open_store(data)
    mirror.check()
    found = {file.subset: _in_mirror(mirror, file, alone) for file in split.source}
    files = {subset: path for subset, (_, path) in found.items()}
    return files, _common([f"{mirror.uri}/{place}" for place, _ in found.values()])


def _in_mirror(mirror: Store, file: Download, alone: bool) -> tuple[str, Path]:
    places = [file.path, *file.other_paths]
    # The address may be the benchmark's own folder.
    for place in [*places, *map(_name, places)] if alone else places:
        if path := mirror.local_path(place):
            return place, path
    raise MissingDataError(
        f"{mirror.uri} is neither a data file nor a mirror that holds {file.path}. Check the "
        f"address, or fill the mirror with `ray-eval data pull {file.path.partition('/')[0]} "
        f"--to {mirror.uri}`."
    )


def _name(address: str) -> str:
    return address.rpartition("/")[2].removesuffix(".gz")


def _common(addresses: Sequence[str]) -> str:
    """One file's address, or the folder of several."""
    return addresses[0].rpartition("/")[0] if addresses[1:] else addresses[0]
