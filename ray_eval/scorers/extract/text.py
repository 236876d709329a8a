"""Reads a reply's answer as text, and changes as little of it as it can.

Raw strings are compared, so a dash, a quote or a full stop stays as it is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ray_eval.core.generation import Reply
from ray_eval.scorers.extract.find import Span, find, joined
from ray_eval.scorers.extract.markup import unwrapped

MARKERS_TRIED = 3
# The placeholder in VLUE's prompts, which a model may copy as a pair of tags.
_PLACEHOLDER = re.compile(r"</?(?:answer|nội dung)>")
_CODE = re.compile(r"`([^`]+)`\.?")
_WRAPPED = re.compile(r"(?:\*([^*]+)\*|_([^_]+)_|<([^<>]+)>)\.?")
# A sentence's full stop and what follows it, but not the stop of an abbreviation such as "D.C.".
_FULL_STOP = re.compile(r"(?<!\.\w)\.(?: (?:I|It|This|That)\b.*)?$|。$")


@dataclass(frozen=True, slots=True)
class Announced:
    text: str
    lines: Sequence[str]
    # If not, `lines` are the reply's first and last.
    marked: bool = True


@dataclass(frozen=True, slots=True)
class LongAnswer:
    """Text with its markup, for answers that run to many lines or quote a text exactly."""

    text: str
    # Whether it was not cut off.
    finished: bool
    marked: bool


def final_text(reply: Reply) -> str | None:
    """Return what the last marker announces, or else the first line of a finished reply."""
    return bare(announced(reply).text) or None


def final_literal(reply: Reply) -> str | None:
    """Read an answer that may be code, where `<b>` or `_id_` may be meant as it stands."""
    return announced(reply).text or None


def bare(text: str) -> str:
    """Drop italics or angle brackets around all of the text."""
    wrapped = _WRAPPED.fullmatch(text)
    return "".join(wrapped.groups("")).strip() if wrapped else text


def announced(reply: Reply) -> Announced:
    found = find(reply, in_words=True)
    for span in _surest(found.spans):
        text = _plain(unwrapped(span.text) if span.form == "box" else span.text)
        if span.form == "sentence":
            text = _plain(_FULL_STOP.sub("", text))
        # "New" may be the start of "New York", so a line that was cut off is none.
        if text and not span.cut:
            return Announced(text, [*map(_plain, span.lines)] if span.lines[1:] else [text])
    lines = [*filter(None, map(_plain, found.lines))] if found.finished and not found.spans else []
    lines = lines[1:] if lines and lines[0].endswith(":") else lines
    return Announced(joined(lines) if lines[1:] else "".join(lines), lines, marked=False)


def long_answers(reply: Reply) -> list[LongAnswer]:
    """Give what follows each of the last markers, the last first, and then all of the reply."""
    found = find(reply, in_words=True)
    starts = [span.marker.end for span in _surest(found.spans) if span.form != "box"]
    marked = [LongAnswer(found.text[start:], found.finished, True) for start in starts]
    return [*marked, LongAnswer(found.text, found.finished, False)]


def _surest(spans: Sequence[Span]) -> list[Span]:
    """Any words can follow "the answer is", so such a sentence never overrules a label."""
    ranks = [(span.marker.final, span.form != "sentence") for span in spans]
    return [it for it, rank in zip(spans, ranks, strict=True) if rank == max(ranks)][:MARKERS_TRIED]


def _plain(line: str) -> str:
    code = _CODE.fullmatch(line := _PLACEHOLDER.sub("", line).strip())
    return code[1] if code else line
