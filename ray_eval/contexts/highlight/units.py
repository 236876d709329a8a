"""A text's words, sentences and paragraphs, as spans that leave out the space around them."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import regex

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
# Before a full stop that ends no sentence: a title, an initial, or a list's number.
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
    """What lengths are counted in."""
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
    """What phrases are matched by: words without their punctuation, and where they stand."""
    found = list(_TERM.finditer(text))
    spelled = (unicodedata.normalize("NFC", it[0].casefold()).replace("’", "'") for it in found)
    return tuple(spelled), [term.span() for term in found]


def phrase(text: str) -> Phrase:
    return terms(text)[0]


def holder(units: Sequence[Span], span: Span) -> int:
    """The index of the unit in which `span` begins."""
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
