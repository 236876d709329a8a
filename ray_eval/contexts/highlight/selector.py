"""The selector: which share of a text's units to mark, and which ones."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Literal

from ray_eval.contexts.highlight.scorer import Entity, Weighed
from ray_eval.contexts.highlight.units import Span, holder, paragraphs, sentences, words
from ray_eval.core.identity import digest
from ray_eval.core.sample import MARK

Granularity = Literal["word", "sentence", "paragraph", "joint"]
Weights = Literal["full", "no_tf_isf", "no_self_information", "random"]
Range = tuple[float, float]


@dataclass(frozen=True)
class Bounds:
    """The least and the most of a split's contexts."""

    words: Range
    information: Range

    @classmethod
    def over(cls, texts: Collection[Weighed]) -> "Bounds":
        lengths, bits = [it.words for it in texts], [it.information for it in texts]
        return cls((min(lengths), max(lengths)), (min(bits), max(bits)))

    def threshold(self, text: Weighed) -> float:
        """A longer or a more informative text has more of its units marked."""
        return (_placed(text.words, self.words) + _placed(text.information, self.information)) / 2


def select(
    text: str,
    weighed: Weighed,
    granularity: Granularity,
    threshold: float,
    weights: Weights = "full",
    seed: int = 0,
) -> list[Span]:
    """The spans to mark: in order, and neither overlapping nor touching."""
    entities = weighed.entities
    salt = digest(seed, text)
    worth = [_weight(entity, weights, salt) for entity in entities]
    if granularity in ("word", "joint"):
        chosen = _heaviest(dict(enumerate(worth)), threshold)
        spans = [span for index in chosen for span in entities[index].mentions]
        return _merged(spans if granularity == "word" else spans + _promoted(text, spans))
    units = sentences(text) if granularity == "sentence" else paragraphs(text)
    totals: dict[int, float] = defaultdict(float)
    for entity, weight in zip(entities, worth, strict=True):
        for index in {holder(units, span) for span in entity.mentions}:
            totals[index] += weight
    return _merged(units[index] for index in _heaviest(totals, threshold))


def marked(text: str, spans: Sequence[Span]) -> str:
    """Marks are only put in: every character of the text stays, its own asterisks too."""
    cuts = [0, *(edge for span in spans for edge in span), len(text)]
    return MARK.join(text[start:end] for start, end in pairwise(cuts))


def _placed(value: float, bounds: Range) -> float:
    low, high = bounds
    return min(max((value - low) / (high - low), 0), 1) if high > low else 0.5


def _weight(entity: Entity, weights: Weights, salt: str) -> float:
    if weights == "random":
        return int(digest(salt, entity.name), 16) / 2**128
    factor = entity.self_information if weights == "no_tf_isf" else entity.tf_isf
    return entity.weight if weights == "full" else factor


def _heaviest(weights: dict[int, float], share: float) -> list[int]:
    """Of the units that weigh anything. A tie goes to the earlier."""
    ranked = sorted((-weight, index) for index, weight in weights.items() if weight > 0)
    # Rounded first, or 0.28 of 25 units would be eight.
    return [index for _, index in ranked[: ceil(round(share * len(ranked), 9))]]


def _promoted(text: str, mentions: Sequence[Span]) -> list[Span]:
    """Sentences with over a third of their words marked, and paragraphs with as many of those."""
    fine, coarse = sentences(text), paragraphs(text)
    hits: Counter[Span] = Counter()
    for start, end in _merged(mentions):
        hits[fine[holder(fine, (start, end))]] += len(words(text[start:end]))
    chosen = [it for it, count in hits.items() if 3 * count > len(words(text[it[0] : it[1]]))]
    sizes = Counter(holder(coarse, sentence) for sentence in fine)
    shares = Counter(holder(coarse, sentence) for sentence in chosen)
    return chosen + [coarse[index] for index, count in shares.items() if 3 * count > sizes[index]]


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, before = merged.pop()
            end = max(end, before)
        merged.append((start, end))
    return merged
