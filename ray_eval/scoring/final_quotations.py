"""Finds the list of quotations in a reply."""

import ast
import json
import re
import warnings
from contextlib import suppress

from ray_eval.core.generation import Reply
from ray_eval.scoring.final_text import long_answers

_JSON = json.JSONDecoder(strict=False)
# A list begins a line or follows a colon. One within a sentence is only being spoken of.
_OPENING = re.compile(r"(?:^|:)(?:[ \t*_`\"]|json){0,12}(?=\[)", re.MULTILINE)
_LINE_END = re.compile(r"[ \t*_`\".}]*(?:</answer>|\n|$)")
_CURLY = str.maketrans("“”", '""')
_LISTS_TRIED = 3


def final_quotations(reply: Reply) -> list[str] | None:
    """The list that the last marker announces; without one, the last that has a line to itself."""
    for answer in long_answers(reply):
        starts = [opening.end() for opening in _OPENING.finditer(answer.text)]
        for start in starts[:1] if answer.marked else starts[: -_LISTS_TRIED - 1 : -1]:
            items, rest = _list(answer.text[start:])
            is_texts = isinstance(items, list) and all(isinstance(it, str) for it in items)
            if is_texts and (answer.marked or (answer.finished and _LINE_END.match(rest))):
                assert isinstance(items, list)
                return items
    return None


def _list(text: str) -> tuple[object, str]:
    """As JSON, with typographic quotes, or as Python prints it; and the text after it."""
    for spelling in (text, text.translate(_CURLY)):
        with suppress(ValueError, RecursionError):
            items, end = _JSON.raw_decode(spelling)
            return items, text[end:]
    inside, bracket, rest = text.partition("\n\n")[0].rpartition("]")
    faults = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    with warnings.catch_warnings(action="ignore"), suppress(*faults):
        return ast.literal_eval(inside + bracket), rest
    return None, ""
