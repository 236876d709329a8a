"""Finds a reply's answer in free text, and changes as little of it as it can.

Raw strings are compared, so a dash, a quote or a full stop stays as it is. That rules out the
markers that maths is read by, and so do names such as "St. Paul", which look like two sentences.
"""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from ray_eval.core.generation import Reply
from ray_eval.scoring.markers import END_OF_TURN, QUESTION, REACH

_FLAGS = re.IGNORECASE | re.MULTILINE | re.VERBOSE
# Not "the answer is found in Document 2".
_IS = r"""
    [ ] (?:is|are) \b (?:[ ]as[ ]follows)? :?
    (?! [ ] (?: not | correct | consistent | based | supported | found | given | stated | derived
              | mentioned | confirmed | provided | taken | (?:in|from)[ ](?:the[ ])?document ) s? \b
    )
"""
_FINAL = r"(?: [ ] (?: cuối[ ]cùng | đúng | chính[ ]xác ) )"
# The surest first. Each counts only in a reply that has none of those before it.
_MARKERS = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        r"\bfinal[ ]answers? [*_ ]{0,4} (?: [:：] | $ ) | <answer> (?![\"”,])"
        rf"| (?: \bđáp[ ]án {_FINAL}? | \btrả[ ]lời {_FINAL} ) [*_ ]{{0,4}} [:：]"
        rf"| ^ [\#*_ ]{{0,6}} đáp[ ]án {_FINAL}? [*_ ]{{0,4}} $",
        rf"\bfinal[ ]answers? {_IS}",
        r"^ [\#*_ ]{0,6} (?:answer | (?-i:A) | (?:câu[ ])?trả[ ]lời) [*_ ]{0,4} :",
        rf"\banswer {_IS} | \b(?:đáp[ ]án|câu[ ]trả[ ]lời) {_FINAL}? [ ]là\b :?",
    )
]
MARKERS_TRIED = 3
_BOX = re.compile(r"\\boxed\{(?:\\text(?:bf)?\{([^{}]*)\}|([^{}]*))\}")
_FENCE = re.compile(r"\\[\[\]]|\$\$|```\w*")
_BULLET = re.compile(r"(?:[-•*]|\d{1,2}[.)]) +(?=\S)")
# A model that was shown highlighted text copies the marks, and must not lose by that.
_MARKUP = re.compile(r"\*\*(?![a-z])|(?<![A-Za-z])\*\*|</?(?:answer|nội dung)>")
_POWER = re.compile(r"(?<=[\w)\]])\*\*(?=[\w(]|-\w)|(?<=[\w)\]] )\*\*(?= -?[\w(])", re.ASCII)
# As in `**kwargs`: it opens no emphasis, since none closes on its line, nor does it open a marker.
_UNCLOSED = re.compile(r"(?<![\w*])\*\*(?=\w)(?![^\n]{0,200}[^\s(]\*\*|[\w ]{1,30}:)")
# A new line, or the start of emphasis.
_NEW_SPAN = re.compile(r"(?<=\n)|(?<=\s)(?=\*\*(?![.,;:!?)]{0,3}(?:\s|$)))")
# Words on both sides tell "is ** Paris ** because" from `a ** b ** c`.
_PADDED_EMPHASIS = re.compile(r"(?<=[A-Za-z]{2} )\*\* ([\w ]+) \*\*(?! -?[\d(])")
# A noncharacter, which Unicode keeps for a program's own use.
_HIDDEN = "\uffff"
_WRAPPED = re.compile(r"(?:\*([^*]+)\*|_([^_]+)_|`([^`]+)`|<([^<>]+)>)\.?")
# Not that of an abbreviation such as "D.C.".
_FULL_STOP = re.compile(r"(?<!\.\w)\.$")


@dataclass(frozen=True, slots=True)
class Announced:
    """The rest of a marker's line, or the lines below it up to a blank one; without markup."""

    lines: list[str]
    # If not, `lines` are all of the reply's.
    marked: bool = True


@dataclass(frozen=True, slots=True)
class LongAnswer:
    """Text with its markup, for answers that run to many lines or quote a text exactly."""

    text: str
    # Whether it was not cut off.
    finished: bool
    marked: bool


def final_text(reply: Reply) -> str | None:
    """What the last marker announces; without one, the first line of a reply that finished."""
    found = announced(reply)
    bullets = takewhile(bool, map(_BULLET.match, found.lines)) if found.lines[1:] else ()
    items = [bullet.string[bullet.end() :] for bullet in bullets if bullet]
    return ", ".join(items) or next(iter(found.lines), None)


def final_literal(reply: Reply) -> str | None:
    """`final_text` for answers that may be code, where `2**3` is not `23`."""
    answer = final_text(replace(reply, text=hide_powers(reply.text)))
    return answer and show_powers(answer)


def hide_powers(text: str) -> str:
    """Respells each `**` that is part of a formula, so that it is not removed as emphasis."""
    spans = _NEW_SPAN.split(_UNCLOSED.sub(_HIDDEN, _PADDED_EMPHASIS.sub(r"**\1**", text)))
    return "".join(map(_with_powers_hidden, spans))


def show_powers(text: str) -> str:
    return text.replace(_HIDDEN, "**")


def announced(reply: Reply) -> Announced:
    text, finished = _first_turn(reply)
    markers = _last_markers(text)
    for marker in markers:
        if lines := _after(marker, finished=finished and marker.end() + REACH >= len(text)):
            return Announced(lines)
    if markers or not finished:
        return Announced([])
    if boxed := [line for line in text[-REACH:].split("\n") if _BOX.search(line)]:
        return Announced([*filter(None, [_plain(boxed[-1])])])
    lines = [*filter(None, map(_plain, text[:REACH].split("\n")))]
    return Announced(lines[1:] if lines and lines[0].endswith(":") else lines, marked=False)


def long_answers(reply: Reply) -> list[LongAnswer]:
    """What follows each of the last markers, the last first; and then all of the reply."""
    text, finished = _first_turn(reply)
    marked = [LongAnswer(text[marker.end() :], finished, True) for marker in _last_markers(text)]
    return [*marked, LongAnswer(text, finished, False)]


def _with_powers_hidden(span: str) -> str:
    hidden = _POWER.sub(_HIDDEN, span)
    # Emphasis comes in pairs, so with one left over it was no power: `**2**nd`.
    return span if hidden.count("**") % 2 else hidden


def _last_markers(text: str) -> list[re.Match[str]]:
    markers = next(filter(None, (list(pattern.finditer(text)) for pattern in _MARKERS)), [])
    return markers[::-1][:MARKERS_TRIED]


def _first_turn(reply: Reply) -> tuple[str, bool]:
    """Without the questions that a model goes on to set itself, and whether it reached its end."""
    turn, *more = END_OF_TURN.split(reply.text.replace("\r", ""), maxsplit=1)
    turn = unicodedata.normalize("NFC", turn).lstrip()
    # Reasoning may restate the question, or ask smaller ones, before it answers.
    answered = _MARKERS[0].search(turn)
    if run_on := QUESTION.search(turn, answered.end() if answered else 1):
        return turn[: run_on.start()], True
    return turn, reply.finish != "length" or bool(more)


def _after(marker: re.Match[str], *, finished: bool) -> list[str]:
    rest, closed, _ = marker.string[marker.end() : marker.end() + REACH].partition("</answer>")
    finished = finished or bool(closed)
    # "New" may be the start of "New York", so a line that was cut off is none.
    own, *below = map(_plain, rest.split("\n") if finished else [*rest.split("\n")[:-1], ""])
    # The prompt shows the answer's line in quotes, and a model may copy those.
    if marker.string.endswith(('"', "“"), 0, marker.start()):
        own = re.sub(r'["”]\.?$', "", own)
    if own:
        in_sentence = marker[0].lower().endswith((" is", " are", " là"))
        return [*filter(None, [_FULL_STOP.sub("", own).strip() if in_sentence else own])]
    block = list(dropwhile(lambda line: not line, below))
    lines = list(takewhile(bool, block))
    # Nor is a list that may have been going on.
    return lines if finished or len(lines) < len(block) - 1 else []


def _plain(line: str) -> str:
    if boxes := _BOX.findall(line):
        line = ", ".join(dict.fromkeys(map("".join, boxes)))
    line = _MARKUP.sub("", line).strip()
    wrapped = _WRAPPED.fullmatch(line)
    line = "".join(wrapped.groups("")).strip() if wrapped else line
    return "" if _FENCE.fullmatch(line) else line
