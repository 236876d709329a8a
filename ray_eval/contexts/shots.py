"""Few-shot examples: the same for every sample, but for any that would give its answer away."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import regex

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
from ray_eval.core.sample import Example, Problem, Sample

# A question is a near copy of another if they have this share of their words in common.
_NEAR = 0.8
# In scripts that are written without spaces, a character stands for a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
_WORD = regex.compile(rf"(?V1){_UNSPACED}|[\w--{_UNSPACED}]+")


@dataclass(frozen=True)
class Shots:
    count: int
    seed: int
    plain: bool
    # What they are drawn from. None if there are to be none.
    source: Dataset | None
    label: str
    same_subset: bool = False


class _Candidate(NamedTuple):
    sample: Sample
    content: str
    words: set[str]
    example: Example


def with_shots(samples: Sequence[Sample], whole: Sequence[Sample], shots: Shots) -> list[Sample]:
    """`whole` is all of the scored split, so that no examples depend on which samples are asked.

    A higher count only adds examples.
    """

    def given(sample: Sample, examples: tuple[Example, ...]) -> Sample:
        problem = replace(sample.problem, examples=examples, plain=shots.plain)
        return replace(sample, problem=problem)

    if not (source := shots.source):
        return [given(sample, ()) for sample in samples]
    candidates = _candidates(source, shots.seed)
    # Words that every question has are the prompt's own, and make no two alike.
    fixed = set.intersection(
        *(it.words for it in candidates), *(_words(_content(it.problem)) for it in whole)
    )
    for_subset = cache(partial(_own_subset_first, candidates, shots))

    def shown(sample: Sample) -> Sample:
        content = _content(sample.problem)
        words = _words(content) - fixed
        fitting = (
            it.example
            # By default not by subset, which may tell the gold, as "unanswerable" does.
            for it in (for_subset(sample.subset) if shots.same_subset else candidates)
            if it.content != content
            and not _are_near(it.words - fixed, words)
            and not (sample.cluster and sample.cluster == it.sample.cluster)
            and it.sample.problem.language in ("", sample.problem.language)
        )
        examples = tuple(islice(fitting, shots.count))
        if len(examples) < shots.count:
            raise InputError(
                f"{source.origin} has {len(examples)} example(s) that sample {sample.id} may see, "
                f"not {shots.count}. Lower `shots`, or name a larger source."
            )
        return given(sample, examples)

    return [*map(shown, samples)]


def shows_rows_of(samples: Sequence[Sample], dataset: Dataset) -> bool:
    """Tell by their content, since two files of one split may have no name or id in common."""
    shown = {example for sample in samples for example in sample.problem.examples}
    rows = (sample.problem for sample in (*dataset.samples, *dataset.unchosen))
    contents = {(_content(example), example.documents) for example in shown}
    return any((_content(row), row.documents) in contents for row in rows)


def _candidates(source: Dataset, seed: int) -> list[_Candidate]:
    def candidate(sample: Sample) -> _Candidate:
        content, answer = _content(sample.problem), source.benchmark.scorer.format_gold(sample)
        return _Candidate(sample, content, _words(content), _example(sample, answer))

    return [*map(candidate, sorted(source.samples, key=lambda sample: digest(seed, sample.id)))]


def _own_subset_first(
    candidates: Sequence[_Candidate], shots: Shots, subset: str
) -> list[_Candidate]:
    """The other subsets' rows only stand in for those that a sample must pass over."""
    assert shots.source
    own = [it for it in candidates if it.sample.subset == subset]
    if not subset or len(own) < shots.count:
        has = f"{len(own)} example(s) of the subset {subset!r}" if subset else "no subsets"
        raise InputError(
            f"{shots.source.origin} has {has}, so {shots.count} cannot be from a sample's own. "
            "Add rows, or set `same_subset: false` in `shots`."
        )
    return own + [it for it in candidates if it.sample.subset != subset]


def _example(sample: Sample, answer: str) -> Example:
    problem = sample.problem
    return Example(
        problem.question,
        sample.solution,
        answer,
        problem.options,
        problem.segments,
        problem.documents,
    )


def _content(problem: Problem | Example) -> str:
    """Training splits repeat test rows under other ids. Options may since have been swapped."""
    text = " ".join([problem.question, *problem.segments])
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _words(content: str) -> set[str]:
    return set(_WORD.findall(content))


def _are_near(first: set[str], second: set[str]) -> bool:
    return len(first & second) >= _NEAR * len(first | second) > 0
