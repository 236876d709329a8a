"""Few-shot examples: the same for every sample, but for any that would give its answer away."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
from ray_eval.core.sample import Example, Problem, Sample


@dataclass(frozen=True)
class Shots:
    count: int
    seed: int
    plain: bool
    # What they are drawn from. None if there are to be none.
    source: Dataset | None
    label: str


def with_shots(samples: Sequence[Sample], shots: Shots) -> list[Sample]:
    """A higher count only adds examples, and no sample's depend on which others are asked."""
    source = shots.source
    candidates = _candidates(source, shots.seed) if source else []

    def shown(sample: Sample) -> Sample:
        own = _content(sample.problem)
        # Not by subset, which may tell the gold, as "unanswerable" does.
        fitting = (
            example
            for candidate, content, example in candidates
            if content != own
            and not (sample.cluster and sample.cluster == candidate.cluster)
            and candidate.problem.language in ("", sample.problem.language)
        )
        examples = tuple(islice(fitting, shots.count))
        if source and len(examples) < shots.count:
            raise InputError(
                f"{source.origin} has {len(examples)} example(s) that sample {sample.id} may see, "
                f"not {shots.count}. Lower `shots`, or name a larger source."
            )
        return replace(
            sample, problem=replace(sample.problem, examples=examples, plain=shots.plain)
        )

    return [*map(shown, samples)]


def shows_rows_of(samples: Sequence[Sample], dataset: Dataset) -> bool:
    """Tell by their content, since two files of one split may have no name or id in common."""
    shown = {example for sample in samples for example in sample.problem.examples}
    rows = (sample.problem for sample in (*dataset.samples, *dataset.unchosen))
    contents = {(_content(example), example.documents) for example in shown}
    return any((_content(row), row.documents) in contents for row in rows)


def _candidates(source: Dataset, seed: int) -> list[tuple[Sample, str, Example]]:
    ranked = sorted(source.samples, key=lambda sample: digest(seed, sample.id))
    return [
        (it, _content(it.problem), _example(it, source.benchmark.scorer.format_gold(it)))
        for it in ranked
    ]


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
