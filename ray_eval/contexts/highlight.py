"""COFT's highlighter (Lv et al., arXiv 2410.15116): which parts of a text to mark.

To an executor, weighing is one more method on one more benchmark. The method has a language model
score a text, and the scorer recalls and weighs its entities. So both are spread over the cluster,
stored and resumed as all replies and scores are. Nothing here sees a gold.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil
from typing import Literal

from pydantic import InstanceOf

from ray_eval.contexts.recaller import Recaller
from ray_eval.contexts.weights import (
    Entity,
    Span,
    Weighed,
    holder,
    paragraphs,
    sentences,
    weigh,
    words,
)
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.generation import Message, Reply
from ray_eval.core.keys import digest
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import HIGHLIGHT, Answer, Problem, Sample
from ray_eval.core.scorer import Metric, Scorer, Scores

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
    """Return the spans to mark, in order. They neither overlap nor touch."""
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
    return HIGHLIGHT.join(text[start:end] for start, end in pairwise(cuts))


def _placed(value: float, bounds: Range) -> float:
    low, high = bounds
    return min(max((value - low) / (high - low), 0), 1) if high > low else 0.5


def _weight(entity: Entity, weights: Weights, salt: str) -> float:
    if weights == "random":
        return int(digest(salt, entity.name), 16) / 2**128
    factor = entity.self_information if weights == "no_tf_isf" else entity.tf_isf
    return entity.weight if weights == "full" else factor


def _heaviest(weights: dict[int, float], share: float) -> list[int]:
    """Pick the heaviest of the units that weigh anything. A tie goes to the earlier one."""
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


_BETWEEN_DOCUMENTS = "\n\n"


class Surprisal(Method):
    name = "surprisal"
    summary = "How likely each token of a text is, after a query"

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        [text] = problem.documents
        return [
            await model((Message("user", prefix(problem.question)), Message("assistant", text)))
        ]


class _Weights(Scorer):
    """Its prediction is a `Weighed`, as JSON. Raise its version if the weights change."""

    name = "weights"
    metrics = (Metric("weighed"),)

    recaller: InstanceOf[Recaller]

    def parse(self, reply: Reply, problem: Problem) -> str:
        [text] = problem.documents
        mentions = self.recaller.mentions(problem.question, text)
        return weigh(text, mentions, reply.tokens()).model_dump_json()

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        return {}


def weighing(recaller: Recaller) -> Benchmark:
    scorer = _Weights(recaller=recaller)
    return Benchmark(name="highlights", splits={}, load=lambda path, subset: (), scorer=scorer)


def prefix(query: str) -> str:
    return f"{query}\n"


def case(problem: Problem) -> Problem:
    """Return what the highlighter is shown: one query, and the documents as one text."""
    query = "\n".join([problem.question, *problem.options, *problem.segments])
    text = _BETWEEN_DOCUMENTS.join(problem.with_evidence().documents)
    return Problem(query, "", "", documents=(text,))


def with_marks(problem: Problem, spans: Sequence[Span]) -> Problem:
    """`spans` are in the text of its `case`, where none crosses a line's end."""
    problem, documents, offset = problem.with_evidence(), [], 0
    for text in problem.documents:
        own = [(a - offset, b - offset) for a, b in spans if offset <= a < offset + len(text)]
        documents.append(marked(text, own))
        offset += len(text) + len(_BETWEEN_DOCUMENTS)
    return replace(problem, documents=tuple(documents), highlighted=bool(spans))
