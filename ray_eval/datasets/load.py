"""From a benchmark and a `--data` address to checked samples."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ray_eval.core.benchmark import CLOSED_BOOK, Benchmark, Dataset, Download, Split
from ray_eval.core.errors import InputError, MissingDataError, unknown
from ray_eval.core.identity import data_fingerprint, digest
from ray_eval.core.sample import Sample
from ray_eval.datasets.download import download
from ray_eval.store import fetch_file, open_store
from ray_eval.store.base import Store, file_sha256, in_parallel

# Each with its subset.
Files = list[tuple[str, Path]]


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
    files, origin = _locate(benchmark.name, source, data, alone)
    rows = [sample for subset, path in files for sample in benchmark.load(path, subset)]
    ids = Counter(sample.id for sample in rows)
    if twice := [name for name, count in ids.items() if count > 1]:
        raise InputError(f"{origin}: several rows have the id {twice[0]!r}. Make the ids unique.")
    samples = tuple(sample for sample in rows if not sample.excluded)
    excluded = tuple(sample for sample in rows if sample.excluded)
    if not samples:
        raise InputError(f"{origin}: the protocol leaves out every row. Check the file.")
    fingerprint = data_fingerprint(samples)
    is_reference = _is_reference(source, files, samples, fingerprint)
    dataset = Dataset(
        benchmark, split, samples, excluded, tuple(ids), origin, fingerprint, is_reference
    )
    return replace(dataset, documents=_documents(dataset)) if benchmark.open_book_split else dataset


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


def _is_reference(split: Split, files: Files, samples: Sequence[Sample], fingerprint: str) -> bool:
    if split.fingerprint is None:
        return [file_sha256(path) for _, path in files] == [it.sha256 for it in split.downloads]
    # Where a split's forms differ in their order, its fingerprint is pinned in that of the ids.
    by_id = sorted(samples, key=lambda sample: sample.id)
    return fingerprint == split.fingerprint or data_fingerprint(by_id) == split.fingerprint


def _documents(dataset: Dataset) -> str:
    if not any(sample.retrieved for sample in dataset.samples):
        return CLOSED_BOOK
    return dataset.split if dataset.is_reference else dataset.origin.rpartition("/")[2]


def _locate(name: str, split: Split, data: str | None, alone: bool) -> tuple[Files, str]:
    """The files, and where they are from."""
    if data and (path := fetch_file(data)):
        if not alone:
            raise InputError(
                f"{data} is one file, but there are several benchmarks. "
                "Name one benchmark or a mirror, or in a job give each benchmark its own `path`."
            )
        named = (file.subset for file in split.downloads if _name(file.path) == _name(data))
        return [(next(named, ""), path)], data
    if isinstance(split.source, Path):
        return [("", split.source)], "bundled"
    if not data:
        files = [(file.subset, download(file)) for file in split.source]
        return files, _common([file.url for file in split.source])
    mirror = open_store(data)
    mirror.check()
    found = [(file.subset, *_in_mirror(name, mirror, file, alone)) for file in split.source]
    files = [(subset, path) for subset, _, paths in found for path in paths]
    return files, _common([f"{mirror.uri}/{place}" for _, place, _ in found])


def _in_mirror(name: str, mirror: Store, file: Download, alone: bool) -> tuple[str, list[Path]]:
    places = [place.split("/") for place in (file.path, *file.other_paths)]
    # The address may be the benchmark's own folder, or one inside it.
    for depth in range(max(map(len, places)) if alone else 1):
        for place in ("/".join(parts[depth:]) for parts in places if parts[depth:]):
            if paths := _matching(mirror, place):
                return place, paths
    raise MissingDataError(
        f"{mirror.uri} is neither a data file nor a mirror that holds {file.path}. Check the "
        f"address, or fill the mirror with `ray-eval data pull {name} --to {mirror.uri}`."
    )


def _matching(mirror: Store, place: str) -> list[Path]:
    keys = [place]
    if "*" in place:
        listed = (PurePosixPath(entry.key) for entry in mirror.files(place.rpartition("/")[0]))
        # Anchored, and without the files that macOS leaves beside a copy.
        keys = [str(it) for it in listed if ("/" / it).match(f"/{place}") and it.name[0] != "."]
    return [path for path in in_parallel(mirror.local_path, keys) if path]


def _name(address: str) -> str:
    return address.rpartition("/")[2].removesuffix(".gz")


def _common(addresses: Sequence[str]) -> str:
    """One file's address, or the folder of several."""
    return addresses[0].rpartition("/")[0] if addresses[1:] else addresses[0]
