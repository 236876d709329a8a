"""Finds the list of quotations in a reply. In any doubt it gives none, and never an empty one."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ray_eval.core.generation import Reply
from ray_eval.scoring.parsing.text import LongAnswer, long_answers

_JSON = json.JSONDecoder(strict=False)
# A list begins a line, or follows a colon, "is" or a list. Any other is only being spoken of.
_OPENING = re.compile(r"(?:^|:|\],|\blà)(?:[ \t*_`\"<]|json|nội dung>){0,12}(?=\[)", re.MULTILINE)
_LINE_END = re.compile(r"[ \t*_`\".}>]*(?:</|\n|$|, *[\"\[])")
_REFUSAL = re.compile(r"\btôi không thể\b|\bI can(?:not|['’]t)\b", re.IGNORECASE)
_CURLY = str.maketrans("“”", '""')
_MOST_LISTS = 20


class _List(NamedTuple):
    # Counted by the blank lines before it.
    paragraph: int
    items: tuple[str, ...]


def final_quotations(reply: Reply) -> list[str] | None:
    """What the last marker announces; without one, what a reply that finished ends on."""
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
    """None for one that cannot be read."""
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
    """As JSON, with typographic quotes, or as Python prints it; and the text after it."""
    for spelling in (text, text.translate(_CURLY)):
        with suppress(ValueError, RecursionError):
            items, end = _JSON.raw_decode(spelling)
            return items, text[end:]
    faults = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    for closing in islice(re.finditer(r"\]", text), _MOST_LISTS):
        with warnings.catch_warnings(action="ignore"), suppress(*faults):
            return ast.literal_eval(text[: closing.end()]), text[closing.end() :]
    return None, ""
