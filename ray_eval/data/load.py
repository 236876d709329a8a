"""Finds a split's files, loads its samples, and narrows or varies them as a job asks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ray_eval.core.benchmark import CLOSED_BOOK, Benchmark, Dataset, DataState, Download, Split
from ray_eval.core.errors import InputError, MissingDataError, unknown
from ray_eval.core.keys import data_fingerprint, digest
from ray_eval.core.sample import Sample
from ray_eval.data.downloads import downloaded, downloads_folder
from ray_eval.store import Address, Mirror, fetch_file, file_sha256, in_parallel, open_mirror

# Each file's subset and path.
Files = list[tuple[str, Path]]


def locate(benchmark: Benchmark, split: Split, data: str | None, alone: bool) -> tuple[Files, str]:
    """Return the files, and where they are from."""
    if data and (path := fetch_file(data)):
        if not alone:
            raise InputError(
                f"{data} is one file, but there are several benchmarks. "
                "Name one benchmark or a mirror, or in a job give each benchmark its own `path`."
            )
        named = (file.subset for file in split.downloads if _name(file.path) == _name(data))
        return [(next(named, ""), path)], data
    if benchmark.is_custom and data:
        raise MissingDataError(f"{benchmark.name}: there is no file {data}. Check its `path`.")
    if isinstance(split.source, Path):
        return [("", split.source)], "bundled" if benchmark.is_built_in else str(split.source)
    if not data and all(file.url for file in split.source):
        files = [(it.subset, path) for it, path in downloaded(benchmark, split)]
        return files, _common([file.url for file in split.source])
    mirror = open_mirror(data or str(downloads_folder()))
    files, places = [], []
    for file in split.source:
        place, paths = _in_mirror(mirror, file, alone and bool(data))
        if not paths:
            raise MissingDataError(_absence(benchmark, mirror, file))
        files += [(file.subset, path) for path in paths]
        places.append(f"{mirror.uri}/{place}")
    return files, _common(places)


def _absence(benchmark: Benchmark, mirror: Mirror, file: Download) -> str:
    if benchmark.access:
        return (
            f"{benchmark.name}: {mirror.uri} has no {file.path}. Check the address, or put your "
            f"copy there, or name it with --data or the benchmark's `path`. {benchmark.access}"
        )
    return (
        f"{mirror.uri} is neither a data file nor a mirror that holds {file.path}. Check the "
        f"address, or fill the mirror with `ray-eval data pull {benchmark.name} --to {mirror.uri}`."
    )


def _in_mirror(mirror: Mirror, file: Download, alone: bool) -> tuple[str, list[Path]]:
    places = [place.split("/") for place in (file.path, *file.other_paths)]
    # The address may be the benchmark's own folder, or one inside it.
    for depth in range(max(map(len, places)) if alone else 1):
        inside = (parts[depth:] for parts in places if "**" not in parts[:depth])
        for place in filter(None, map("/".join, inside)):
            if paths := _matching(mirror, place):
                return place, paths
    return "", []


def _matching(mirror: Mirror, place: str) -> list[Path]:
    keys = [place]
    if "*" in place:
        pattern = re.escape(place).replace(r"\*\*/", "(?:.*/)?").replace(r"\*", "[^/]*")
        # What `**` leads to may be the folder itself.
        own = f"{_name(mirror.uri)}/" if place.startswith("**") else ""
        listed = mirror.files(place.partition("*")[0].rpartition("/")[0])
        keys = [
            entry.key
            for entry in listed
            # The files that macOS leaves beside a copy are passed over.
            if re.fullmatch(pattern, own + entry.key, re.IGNORECASE) and _name(entry.key)[0] != "."
        ]
    return [path for path in in_parallel(mirror.local_path, keys) if path]


def _name(address: str) -> str:
    return address.rpartition("/")[2].removesuffix(".gz")


def _common(addresses: Sequence[str]) -> str:
    """Return one file's address, or the folder of several."""
    return addresses[0].rpartition("/")[0] if addresses[1:] else addresses[0]


def data_address(given: Address | None) -> str | None:
    return os.fspath(given) if given else os.environ.get("RAY_EVAL_DATA") or None


def load(
    benchmark: Benchmark, split: str | None, data: str | None, *, alone: bool = True
) -> Dataset:
    """`data` is a mirror or, for a benchmark that is `alone`, may be the file itself."""
    split = split or benchmark.default_split
    if split not in benchmark.splits:
        why = benchmark.unscorable.get(split) or unknown("split", split, benchmark.splits)
        raise InputError(f"{benchmark.name}: {why}")
    source = benchmark.splits[split]
    files, origin = locate(benchmark, source, data, alone)
    rows = [sample for subset, path in files for sample in benchmark.load(path, subset)]
    ids = Counter(sample.id for sample in rows)
    if twice := [name for name, count in ids.items() if count > 1]:
        raise InputError(f"{origin}: several rows have the id {twice[0]!r}. Make the ids unique.")
    samples = tuple(sample for sample in rows if not sample.excluded)
    excluded = tuple(sample for sample in rows if sample.excluded)
    if not samples:
        raise InputError(f"{origin}: the protocol leaves out every row. Check the file.")
    fingerprint = data_fingerprint(samples)
    standing: DataState = "custom"
    if not benchmark.is_custom and _is_reference(source, files, samples, fingerprint):
        standing = "reference"
    elif len(samples) == source.rows and not _can_be_verified(source):
        standing = "unverified"
    dataset = Dataset(
        benchmark, split, samples, excluded, tuple(ids), origin, fingerprint, standing
    )
    return replace(dataset, documents=_documents(dataset)) if benchmark.open_book_split else dataset


def first(samples: Sequence[Sample], limit: int | None) -> list[Sample]:
    """Keep the first `limit` samples of a fixed order that keeps the subsets' proportions.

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
        paths = [path for _, path in files]
        pinned = [it.sha256 for it in split.downloads]
        return paths == [split.source] or [*map(file_sha256, paths)] == pinned
    # Where a split's forms differ in their order, its fingerprint is pinned in that of the ids.
    by_id = sorted(samples, key=lambda sample: sample.id)
    return fingerprint == split.fingerprint or data_fingerprint(by_id) == split.fingerprint


def _can_be_verified(split: Split) -> bool:
    return all(file.url and file.sha256 for file in split.downloads)


def _documents(dataset: Dataset) -> str:
    if not any(sample.retrieved for sample in dataset.samples):
        return CLOSED_BOOK
    return dataset.origin.rpartition("/")[2] if dataset.standing == "custom" else dataset.split


def with_subsets(dataset: Dataset, subsets: Sequence[str]) -> Dataset:
    known = {sample.subset for sample in dataset.samples} - {""}
    for subset in subsets:
        if subset not in known:
            raise InputError(f"{dataset.label}: {unknown('subset', subset, known)}")
    if not subsets or known == set(subsets):
        return dataset
    samples = tuple(sample for sample in dataset.samples if sample.subset in subsets)
    excluded = tuple(sample for sample in dataset.excluded if sample.subset in subsets)
    kept = {sample.id for sample in samples + excluded}
    return replace(
        dataset,
        samples=samples,
        excluded=excluded,
        unchosen=tuple(sample for sample in dataset.samples if sample.subset not in subsets),
        ids=tuple(name for name in dataset.ids if name in kept),
        variant=(*dataset.variant, f"subsets={'+'.join(sorted(set(subsets)))}"),
    )
