"""Loads a split of a benchmark, and narrows or varies it as a job asks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.benchmark import CLOSED_BOOK, Benchmark, Dataset, DataState, Split
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.keys import data_fingerprint, digest
from ray_eval.core.sample import Sample, labelled, unlabelled
from ray_eval.data.sources import Files, locate
from ray_eval.store import Address, file_sha256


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
    elif benchmark.access and len(samples) == source.rows:
        standing = "unverified"
    dataset = Dataset(
        benchmark, split, samples, excluded, tuple(ids), origin, fingerprint, standing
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
        paths = [path for _, path in files]
        pinned = [it.sha256 for it in split.downloads]
        return paths == [split.source] or [*map(file_sha256, paths)] == pinned
    # Where a split's forms differ in their order, its fingerprint is pinned in that of the ids.
    by_id = sorted(samples, key=lambda sample: sample.id)
    return fingerprint == split.fingerprint or data_fingerprint(by_id) == split.fingerprint


def _documents(dataset: Dataset) -> str:
    if not any(sample.retrieved for sample in dataset.samples):
        return CLOSED_BOOK
    return dataset.split if dataset.is_reference else dataset.origin.rpartition("/")[2]


IRRELEVANT = (
    "A blue umbrella",
    "The smell of rain",
    "An old violin",
    "Tomorrow's newspaper",
    "A bowl of cherries",
)
_CITES_LETTER = re.compile(r"\b(?i:both|neither|either|only) \(?[a-eA-E]\)? (?:and|nor|or) ")
_CITES_ABOVE = re.compile(r"\bof the above\b", re.IGNORECASE)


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


def with_swapped_options(dataset: Dataset, seed: int) -> Dataset:
    """CoMAT's test of robustness: one irrelevant option is added, and all are shuffled."""
    if not all(sample.problem.options for sample in dataset.samples):
        raise InputError(f"{dataset.label} has no options to swap. Remove its `swap_seed`.")
    if not all(sample.problem.lists_options for sample in dataset.samples):
        raise InputError(
            f"the prompt of {dataset.label} lists the options itself, so they cannot be swapped. "
            "Remove them from it."
        )
    samples = tuple(_swapped(sample, seed) for sample in dataset.samples)
    return replace(dataset, samples=samples, variant=(*dataset.variant, f"swap_seed={seed}"))


def _swapped(sample: Sample, seed: int) -> Sample:
    # Ordered by hashes, which unlike `random.shuffle` are the same in every release of Python.
    added = min(IRRELEVANT, key=lambda text: digest(seed, sample.id, text))
    options = (*sample.problem.options, added)
    order = list(range(len(options)))
    # An option that cites others would change its meaning if they moved.
    if not any(map(_CITES_LETTER.search, options)):
        order.sort(
            key=lambda i: (bool(_CITES_ABOVE.search(options[i])), digest(seed, sample.id, i))
        )
    # By position, since two options may have one text.
    index, text = unlabelled(sample.gold)
    problem = replace(sample.problem, options=tuple(options[i] for i in order))
    return replace(sample, problem=problem, gold=labelled(order.index(index), text))
