"""The order of a multiple-choice question's options.

It goes by hashes, which unlike `random.shuffle` are the same in every release of Python.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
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
# So many golds among four options are all one letter by chance once in 256 times.
_ENOUGH_TO_TELL = 5


def with_distractors(sample: Sample, gold: str, distractors: Sequence[str]) -> Sample:
    """Give the sample those options, in an order that does not tell which is the gold."""
    question, options = sample.problem.question, (gold, *distractors)
    ordered = sorted(options, key=lambda it: (bool(_CITES_ABOVE.search(it)), digest(question, it)))
    problem = replace(sample.problem, options=tuple(ordered))
    return replace(sample, problem=problem, gold=labelled(ordered.index(gold), gold))


def with_shuffled_options(dataset: Dataset, seed: int) -> Dataset:
    return _varied(dataset, "shuffle", seed, _shuffled)


def with_swapped_options(dataset: Dataset, seed: int) -> Dataset:
    """CoMAT's test of robustness: one irrelevant option is added, and all are shuffled."""
    return _varied(dataset, "swap_seed", seed, _swapped)


def one_letter_warning(dataset: Dataset) -> str:
    """Return a warning if every gold is the same option, or else empty text."""
    asked = dataset.samples if dataset.benchmark.scorer.has_options else ()
    places = {unlabelled(sample.gold)[0] for sample in asked}
    if len(asked) < _ENOUGH_TO_TELL or len(places) > 1:
        return ""
    return (
        f"every gold of {dataset.label} is {labelled(places.pop())}, so a model that favours that "
        "letter looks perfect. Add `shuffle: true` to the benchmark."
    )


def _varied(
    dataset: Dataset, key: str, seed: int, vary: Callable[[Sample, int], Sample]
) -> Dataset:
    if not all(sample.problem.options for sample in dataset.samples):
        raise InputError(f"{dataset.label} has no options to move. Remove its `{key}`.")
    if not all(sample.problem.lists_options for sample in dataset.samples):
        raise InputError(
            f"the prompt of {dataset.label} lists the options itself, so `{key}` cannot move them. "
            "Remove them from it."
        )
    samples = tuple(vary(sample, seed) for sample in dataset.samples)
    return replace(dataset, samples=samples, variant=(*dataset.variant, f"{key}={seed}"))


def _swapped(sample: Sample, seed: int) -> Sample:
    added = min(IRRELEVANT, key=lambda text: digest(seed, sample.id, text))
    problem = replace(sample.problem, options=(*sample.problem.options, added))
    return _shuffled(replace(sample, problem=problem), seed)


def _shuffled(sample: Sample, seed: int) -> Sample:
    options = sample.problem.options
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
