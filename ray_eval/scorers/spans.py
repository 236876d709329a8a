"""Scores the spans that a reply quotes from a text. Offsets count the text's code points."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from typing import ClassVar, NamedTuple

import regex
from pydantic import JsonValue

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.rows import RejoinedText
from ray_eval.core.sample import Answer, Flagged, Problem, Sample
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores
from ray_eval.scorers.extract.text import LongAnswer, long_answers

_JSON = json.JSONDecoder(strict=False)
# A list begins a line, or follows a colon, "is" or a list. Any other is only being spoken of.
_OPENING = re.compile(r"(?:^|:|\],|\blà)(?:[ \t*_`\"<]|json|nội dung>){0,12}(?=\[)", re.MULTILINE)
_LINE_END = re.compile(r"[ \t*_`\".}>]*(?:</|\n|$|, *[\"\[])")
_REFUSAL = re.compile(r"\btôi không thể\b|\bI can(?:not|['’]t)\b", re.IGNORECASE)
_CURLY = str.maketrans("“”", '""')
_MOST_LISTS = 20


# What stands between numbers where a cell holds a tuple, a set or NumPy's integers.
_BETWEEN_NUMBERS = re.compile(r"np\.u?int\d+|[\s,;()\[\]{}]")


class Spans(Scorer):
    name = "spans"
    summary = "The overlap of quoted spans with the gold's, by character"
    version = 3
    metrics: ClassVar[Sequence[Metric]] = (Metric("f1"),)
    answer_format = (
        'a JSON list such as ["...", "..."] of those parts of the text, copied exactly, in '
        "their order and once for each time that they occur; [] if there are none"
    )
    marks_prompt = True

    def parse(self, reply: Reply, problem: Problem) -> Answer | Flagged:
        quotations = final_quotations(reply)
        return None if quotations is None else _located(quotations, problem)

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer | Flagged:
        if items and all(isinstance(item, str) and not item.strip() for item in items):
            return None
        if all(isinstance(item, str) for item in items):
            numbers = _BETWEEN_NUMBERS.sub(" ", " ".join(map(str, items))).split()
            if items != ["()"] and not (numbers and all(map(str.isdecimal, numbers))):
                return _located([*map(str, items)], problem)
            items = [*map(int, numbers)]
        return checked_offsets(items, problem.question)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        gold = _as_set(sample.gold)
        return {"f1": 0 if prediction is None else span_f1(_as_set(prediction), gold)}

    def format_gold(self, sample: Sample) -> str:
        return json.dumps(quoted(_as_set(sample.gold), sample.problem.question), ensure_ascii=False)

    def read_gold(self, draft: Draft) -> Sample:
        # Offsets count the text as it is stored.
        text = draft.row.text(draft.prompt_column)
        return draft.completed(_offsets(draft, text), question=text, heading="Text")


class SpansAndFloors(Spans):
    """ViHOS's metrics. Their floors are what marking nothing at all would score."""

    metrics = tuple(
        Metric(it, unit="fraction") for it in ("f1", "macro_f1", "floor_f1", "floor_macro_f1")
    )

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        gold, length = _as_set(sample.gold), len(sample.problem.question)

        def scores(marked: set[int]) -> dict[str, float]:
            return {
                "f1": span_f1(marked, gold),
                "macro_f1": character_macro_f1(marked, gold, length),
            }

        floors = scores(set())
        own = dict.fromkeys(floors, 0) if prediction is None else scores(_as_set(prediction))
        return {**own, **{f"floor_{name}": floor for name, floor in floors.items()}}


class _List(NamedTuple):
    # This is the number of blank lines before it.
    paragraph: int
    items: tuple[str, ...]


def final_quotations(reply: Reply) -> list[str] | None:
    """Return what the last marker announces, or else what a finished reply ends on."""
    *marked, whole = long_answers(reply)
    for answer in marked or [whole] * whole.finished:
        found = [*_lists(answer)]
        if not (lists := [*filter(None, found)]):
            continue
        # A model may list the hateful and the offensive apart.
        chosen = lists[0 if answer.marked else -1].paragraph
        together = dict.fromkeys(it.items for it in lists if it.paragraph == chosen)
        if quotations := [item for items in together for item in items if item.strip()]:
            return quotations
        refuses = not answer.marked and _REFUSAL.search(answer.text)
        return None if refuses or any(not it or it.items for it in found) else []
    return None


def _lists(answer: LongAnswer) -> Iterator[_List | None]:
    """Give the lists in the text, and None for one that cannot be read."""
    text, reached = answer.text, 0
    for opening in islice(_OPENING.finditer(text), _MOST_LISTS):
        if (start := opening.end()) < reached:
            continue
        items, rest = _list(text[start:])
        if not (isinstance(items, list) and all(isinstance(it, str) for it in items)):
            yield None
        elif answer.marked or _LINE_END.match(rest):
            reached = len(text) - len(rest)
            yield _List(text.count("\n\n", 0, start), tuple(items))


def _list(text: str) -> tuple[object, str]:
    """Read a list as JSON, with typographic quotes or as Python prints it, and the rest."""
    for spelling in (text, text.translate(_CURLY)):
        with suppress(ValueError, RecursionError):
            items, end = _JSON.raw_decode(spelling)
            return items, text[end:]
    faults = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    for closing in islice(re.finditer(r"\]", text), _MOST_LISTS):
        with warnings.catch_warnings(action="ignore"), suppress(*faults):
            return ast.literal_eval(text[: closing.end()]), text[closing.end() :]
    return None, ""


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
    """Return the offsets that the quotations cover in `text`, and the quotations not found.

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
    """Return the text of each run of consecutive offsets."""
    runs = groupby(enumerate(sorted(offsets)), key=lambda pair: pair[1] - pair[0])
    return ["".join(text[offset] for _, offset in run) for _, run in runs]


def span_f1(predicted: set[int], gold: set[int]) -> float:
    """Return the F1 of SemEval-2021 Task 5, which is 1 if both sets are empty."""
    return 2 * len(predicted & gold) / (len(predicted) + len(gold)) if predicted or gold else 1


def character_macro_f1(predicted: set[int], gold: set[int], length: int) -> float:
    """Return ViHOS's mean F1 of the marked and the unmarked characters, where they occur."""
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
        """Find the quotation, but never as part of a letter: "ba" is not in "bá"."""
        sought = "".join(map(self._fold, _LETTER.findall(quotation)))
        at = -1
        while sought and (at := self._folded.find(sought, at + 1)) >= 0:
            if at in self._starts and at + len(sought) in self._ends:
                yield range(self._starts[at], self._ends[at + len(sought)])


def _cuts_word(text: str, offsets: range) -> bool:
    return any(_WITHIN_WORD.match(text, edge) for edge in (offsets.start, offsets.stop))


def checked_offsets(items: Sequence[JsonValue], text: str) -> Answer:
    is_mask = len(items) == len(text) > 2 and all(item in (0, 1) for item in items)
    if is_mask or not all(
        type(item) in (int, float) and item in range(len(text)) for item in items
    ):
        raise ValueError(
            f"list every marked character's offset, from 0 to {len(text) - 1}. They count the code "
            "points of the text as it was published, so it must not be normalised or trimmed."
        )
    given = set(items)
    return [offset for offset in range(len(text)) if offset in given]


def _located(quotations: Sequence[str], problem: Problem) -> Answer | Flagged:
    offsets, absent = locate(quotations, problem.question)
    # A reply that quotes only what is not there has not called the text clean.
    return Flagged([*offsets] or None, Flag.MISQUOTED) if absent else [*offsets]


def _as_set(offsets: Answer) -> set[int]:
    assert isinstance(offsets, list)
    return {offset for offset in offsets if isinstance(offset, int)}


def _offsets(draft: Draft, text: str) -> Answer:
    """Read a gold that lists quotations, or pairs of a start and an end."""
    row, column = draft.row, draft.gold_column
    if not isinstance(row.cells[column], list) and not row.text(column).strip():
        raise row.error(f"{column!r} is empty. Write [] for a text with no span.")
    items = row.items(column)
    if all(isinstance(item, str) for item in items):
        offsets, absent = locate(items, text)
        if absent:
            raise row.error(f"{column!r} quotes {absent[0][:60]!r}, which is not in the text.")
        return [*offsets]
    if isinstance(row.cells[draft.prompt_column], RejoinedText):
        raise row.error(
            "the text's lines end in CRLF, which the offsets may count as one character or two. "
            "List quotations, or save the file as JSON Lines."
        )
    marked: set[int] = set()
    for item in items:
        match item:
            case [int(start), int(end)] if 0 <= start < end <= len(text):
                marked.update(range(start, end))
            case _:
                raise row.error(
                    f"{column!r} has {str(item)[:60]}. List quotations, or pairs of a start "
                    f"and an end such as [[0, 5]], from 0 to {len(text)}."
                )
    return [*sorted(marked)]
