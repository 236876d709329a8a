"""Picks a question's documents from its retrieved passages: the best, or a mix with noise."""

from dataclasses import replace

from ray_eval.core.identity import digest
from ray_eval.core.sample import Sample


def with_best(sample: Sample, k: int) -> Sample:
    return _showing(sample, [passage.text for passage in sample.retrieved[:k]])


def with_noise(sample: Sample, k: int, ratio: float, seed: int) -> Sample | None:
    """The best of each kind, shuffled. None if the question has too few of either."""
    noisy = round(k * ratio)
    documents = [
        text
        for relevant, quota in ((True, k - noisy), (False, noisy))
        for text in [it.text for it in sample.retrieved if it.relevant == relevant][:quota]
    ]
    # Ordered by hashes, so that two documents keep their order from one ratio to the next.
    documents.sort(key=lambda text: digest(seed, sample.problem.question, text))
    return _showing(sample, documents) if len(documents) == k else None


def _showing(sample: Sample, documents: list[str]) -> Sample:
    problem = replace(sample.problem, documents=tuple(documents))
    return replace(sample, problem=problem, retrieved=())
