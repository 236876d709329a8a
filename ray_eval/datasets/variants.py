"""What a job may do to a loaded data set: keep some of its subsets, or swap its options."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.identity import digest
from ray_eval.core.sample import Sample, labelled, unlabelled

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
