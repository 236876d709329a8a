"""The highlighter's scorer: it cuts a text into units, and weighs each entity in it."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import log, log2
from statistics import fmean

import regex
from pydantic import BaseModel, ConfigDict

from ray_eval.core.generation import Token

Span = tuple[int, int]
# Words as they are matched: in lower case and NFC.
Phrase = tuple[str, ...]

_WORD = re.compile(r"\S+")
_PARAGRAPH = re.compile(r"\S(?:[^\r\n]*\S)?")
# "1,537" and "don't" are one term each, and a possessive's "s" is one of its own.
_TERM = regex.compile(r"\d+(?:[.,]\d+)+|[\p{L}\p{N}\p{M}]+(?:['’](?![sS]\b)\p{L}+)*")
# Some of RACE's sentences follow one another with no space.
_ENDING = regex.compile(
    r"""
      [.!?] ["'”’)\]]{0,3} (?= \s+ ["'“‘(\[]? [\p{Lu}\p{Lo}\d] )
    | [.!?] (?= ["“]? (?: \p{Lu}\p{Ll} | [AI][ ] ) )
    | [。！？] [”」]?
    """,
    regex.VERBOSE,
)
# What stands before a full stop that ends no sentence: a title, an initial, or a list's number.
_ABBREVIATION = regex.compile(
    r"""
    (?: \b (?: Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Col|Lt|Capt|Rev|Sen|Gov|Nos?|Vol|Fig|Ph|vs?|ca?|pp?
             | e\.g|i\.e|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|\p{Lu} )
      | ^ \d{1,2} ) \.$
    """,
    regex.VERBOSE,
)
_LONGEST_ABBREVIATION = len(" Prof.")


def words(text: str) -> list[Span]:
    """Return the spans of the words, in which lengths are counted."""
    return [word.span() for word in _WORD.finditer(text)]


def paragraphs(text: str) -> list[Span]:
    return [paragraph.span() for paragraph in _PARAGRAPH.finditer(text)]


def sentences(text: str) -> list[Span]:
    return [
        (paragraph.start() + start, paragraph.start() + end)
        for paragraph in _PARAGRAPH.finditer(text)
        for start, end in _sentences(paragraph[0])
    ]


def terms(text: str) -> tuple[Phrase, list[Span]]:
    """Return the words without their punctuation, and their places, for matching phrases."""
    found = list(_TERM.finditer(text))
    spelled = (unicodedata.normalize("NFC", it[0].casefold()).replace("’", "'") for it in found)
    return tuple(spelled), [term.span() for term in found]


def phrase(text: str) -> Phrase:
    return terms(text)[0]


def holder(units: Sequence[Span], span: Span) -> int:
    """Return the index of the unit in which `span` begins."""
    return bisect_right(units, span[0], key=lambda unit: unit[0]) - 1


def _sentences(paragraph: str) -> Iterator[Span]:
    start = 0
    for ending in _ENDING.finditer(paragraph):
        stop = ending.start() + 1
        if not _ABBREVIATION.search(paragraph[max(stop - _LONGEST_ABBREVIATION, start) : stop]):
            yield start, ending.end()
            following = _WORD.search(paragraph, ending.end())
            start = following.start() if following else len(paragraph)
    if start < len(paragraph):
        yield start, len(paragraph)


class Entity(BaseModel):
    """Each figure is the mean over the sentences that mention it."""

    model_config = ConfigDict(frozen=True)

    name: str
    mentions: tuple[Span, ...]
    tf_isf: float
    # Both amounts of information are in bits.
    self_information: float
    weight: float


class Weighed(BaseModel):
    """All that the selector needs, at any granularity and under any ablation."""

    model_config = ConfigDict(frozen=True)

    words: int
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
    first = bisect_right(tokens, span[0], key=lambda token: token.end)
    return tokens[first : bisect_left(tokens, span[1], key=lambda token: token.start)]


def _bits(tokens: Sequence[Token]) -> float:
    return -sum(token.logprob for token in tokens) / log(2)
