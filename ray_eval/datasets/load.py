"""From a benchmark and a `--data` address to checked samples."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ray_eval.core.benchmark import Benchmark, Dataset, Download
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.identity import data_fingerprint, digest
from ray_eval.core.sample import Sample
from ray_eval.datasets.download import download
from ray_eval.store import fetch_file, open_store


def data_address(given: str | os.PathLike[str] | None) -> str | None:
    return os.fspath(given) if given else os.environ.get("RAY_EVAL_DATA") or None


def load(
    benchmark: Benchmark, split: str | None, data: str | None, *, alone: bool = True
) -> Dataset:
    """`data` is a mirror or, for a benchmark that is `alone`, may be the file itself."""
    split = split or benchmark.default_split
    if split not in benchmark.splits:
        raise InputError(f"{benchmark.name}: {unknown('split', split, benchmark.splits)}")
    path, origin = _locate(benchmark.splits[split].source, data, alone)
    samples = tuple(benchmark.load(path))
    ids = Counter(sample.id for sample in samples)
    if twice := [name for name, count in ids.items() if count > 1]:
        raise InputError(f"{origin}: several rows have the id {twice[0]!r}. Make the ids unique.")
    return Dataset(benchmark, split, samples, origin, data_fingerprint(samples))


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


def _locate(source: Download | Path, data: str | None, alone: bool) -> tuple[Path, str]:
    if data and (path := fetch_file(data)):
        if not alone:
            raise InputError(
                f"{data} is one file, but there are several benchmarks. "
                "Name one benchmark or a mirror, or in a job give each benchmark its own `path`."
            )
        return path, data
    if isinstance(source, Path):
        return source, "bundled"
    if not data:
        return download(source), source.url
    mirror = open_store(data)
    mirror.check()
    if path := mirror.local_path(source.path):
        return path, f"{mirror.uri}/{source.path}"
    raise InputError(
        f"{data} is neither a data file nor a mirror that holds {source.path}. "
        f"Check the address, or fill the mirror with `ray-eval data pull --to {data}`."
    )
