"""The scorer: each entity's TF-ISF times its self-information."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import log, log2
from statistics import fmean

from pydantic import BaseModel, ConfigDict

from ray_eval.contexts.highlight.units import Span, holder, sentences, words
from ray_eval.core.generation import Token


class Entity(BaseModel):
    """Each figure is the mean over the sentences that mention it."""

    model_config = ConfigDict(frozen=True)

    name: str
    mentions: tuple[Span, ...]
    tf_isf: float
    # In bits.
    self_information: float
    weight: float


class Weighed(BaseModel):
    """All that the selector needs, at any granularity and under any ablation."""

    model_config = ConfigDict(frozen=True)

    words: int
    # Of the whole text, in bits.
    information: float
    entities: tuple[Entity, ...]


def weigh(text: str, mentions: Mapping[str, Sequence[Span]], tokens: Sequence[Token]) -> Weighed:
    length, units = len(words(text)), sentences(text)

    def entity(name: str, spans: Sequence[Span]) -> Entity:
        by_sentence = defaultdict(list)
        for span in spans:
            by_sentence[units[holder(units, span)]].append(_bits(_within(tokens, span)))
        rarity = log2(length / (len(spans) + 1))
        factors = [
            (len(bits) / len(words(text[start:end])) * rarity, fmean(bits))
            for (start, end), bits in by_sentence.items()
        ]
        return Entity(
            name=name,
            mentions=tuple(spans),
            tf_isf=fmean(tf_isf for tf_isf, _ in factors),
            self_information=fmean(bits for _, bits in factors),
            weight=fmean(tf_isf * bits for tf_isf, bits in factors),
        )

    entities = tuple(entity(*pair) for pair in mentions.items())
    return Weighed(words=length, information=_bits(tokens), entities=entities)


def _within(tokens: Sequence[Token], span: Span) -> Sequence[Token]:
    """Those that have any of the span's characters."""
    first = bisect_right(tokens, span[0], key=lambda token: token.end)
    return tokens[first : bisect_left(tokens, span[1], key=lambda token: token.start)]


def _bits(tokens: Sequence[Token]) -> float:
    return -sum(token.logprob for token in tokens) / log(2)
