"""Spans of a text as code-point offsets: from quotations, back to them, and how far two agree."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import regex

# A character with its accents, or a stretch of white space.
_LETTER = regex.compile(r"\s+|.\p{M}*", regex.DOTALL)
_WITHIN_WORD = regex.compile(r"(?<=[\p{L}\p{N}]\p{M}*)[\p{L}\p{N}]")
# Models add and drop the selector that makes "❤" an emoji, and cannot see the others.
_INVISIBLE = re.compile("[\u200b\u200e\u200f\ufe0e\ufe0f\ufeff]")


class _Place(NamedTuple):
    cuts_word: bool
    # Which of `_FOLDS` it took to find.
    looseness: int
    offsets: range


def locate(quotations: Sequence[str], text: str) -> tuple[list[int], list[str]]:
    """The offsets that the quotations cover in `text` as it is stored, and those not found.

    Each takes one occurrence: whole words if it can, then one not yet taken, then the closest
    spelling, then the next after the one before.
    """
    spellings = [_Spelling(text, fold) for fold in _FOLDS]

    @cache
    def places(quotation: str) -> list[_Place]:
        return [
            _Place(_cuts_word(text, offsets), looseness, offsets)
            for looseness, spelling in enumerate(spellings)
            for offsets in spelling.find(quotation)
        ]

    def rank(place: _Place) -> tuple[int, ...]:
        start, is_taken = place.offsets.start, not taken.isdisjoint(place.offsets)
        return place.cuts_word, is_taken, place.looseness, start < reached, start

    taken: set[int] = set()
    reached, absent = 0, []
    for quotation in filter(None, map(str.strip, quotations)):
        if best := min(places(quotation), key=rank, default=None):
            taken.update(best.offsets)
            reached = best.offsets.stop
        else:
            absent.append(quotation)
    return sorted(taken), absent


def quoted(offsets: Collection[int], text: str) -> list[str]:
    """The text of each run of consecutive offsets."""
    runs = groupby(enumerate(sorted(offsets)), key=lambda pair: pair[1] - pair[0])
    return ["".join(text[offset] for _, offset in run) for _, run in runs]


def span_f1(predicted: set[int], gold: set[int]) -> float:
    """SemEval-2021 Task 5's: 1 if both are empty."""
    return 2 * len(predicted & gold) / (len(predicted) + len(gold)) if predicted or gold else 1


def character_macro_f1(predicted: set[int], gold: set[int], length: int) -> float:
    """ViHOS's: the mean F1 of the marked and the unmarked characters, of those that occur."""
    every = set(range(length))
    classes = [(predicted, gold), (every - predicted, every - gold)]
    scores = [span_f1(*pair) for pair in classes if any(pair)]
    return sum(scores) / len(scores)


def _as_written(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)


def _as_read(letter: str) -> str:
    return " " if letter.isspace() else _INVISIBLE.sub("", _as_written(letter.casefold()))


_FOLDS = (_as_written, _as_read)


class _Spelling:
    """A text with each letter folded, and the way back to its stored offsets."""

    def __init__(self, text: str, fold: Callable[[str], str]) -> None:
        self._fold = fold
        self._folded = ""
        self._starts: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        for letter in _LETTER.finditer(text):
            if folded := fold(letter[0]):
                self._starts[len(self._folded)] = letter.start()
                self._folded += folded
                self._ends[len(self._folded)] = letter.end()

    def find(self, quotation: str) -> Iterator[range]:
        """Never part of a letter: "ba" is not in "bá"."""
        sought = "".join(map(self._fold, _LETTER.findall(quotation)))
        at = -1
        while sought and (at := self._folded.find(sought, at + 1)) >= 0:
            if at in self._starts and at + len(sought) in self._ends:
                yield range(self._starts[at], self._ends[at + len(sought)])


def _cuts_word(text: str, offsets: range) -> bool:
    return any(_WITHIN_WORD.match(text, edge) for edge in (offsets.start, offsets.stop))
