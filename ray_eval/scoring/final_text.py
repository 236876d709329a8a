"""Finds a reply's answer in free text, and changes as little of it as it can.

Raw strings are compared, so a dash, a quote or a full stop stays as it is. That rules out the
markers that maths is read by, and so do names such as "St. Paul", which look like two sentences.
"""

import re
import unicodedata

from ray_eval.core.generation import Reply
from ray_eval.scoring.markers import END_OF_TURN, QUESTION, REACH

_FLAGS = re.IGNORECASE | re.MULTILINE | re.VERBOSE
_STRONG = re.compile(
    r"\bfinal[ ]answers? [*_ ]{0,4} (?: [:：] | (?:is|are)\b :? | $ ) | <answer> (?![\"”,])", _FLAGS
)
_WEAK = re.compile(
    r"^ [\#*_ ]{0,6} (?:answer | (?-i:A)) [*_ ]{0,4} : | \banswer [ ] is\b (?![ ]not\b) :?", _FLAGS
)
_BOX = re.compile(r"\\boxed\{(?:\\text(?:bf)?\{([^{}]*)\}|([^{}]*))\}")
_BULLET = re.compile(r" *(?:[-•*]|\d{1,2}[.)]) +(?=\S)")
# A model that was shown highlighted text copies the marks, and must not lose by that.
_MARKUP = re.compile(r"\*\*(?![a-z])|(?<![A-Za-z])\*\*|</?answer>")
_WRAPPED = re.compile(r"(?:\*([^*]+)\*|_([^_]+)_|`([^`]+)`|<([^<>]+)>)\.?")
# Not that of an abbreviation such as "D.C.".
_FULL_STOP = re.compile(r"(?<!\.\w)\.$")


def final_text(reply: Reply) -> str | None:
    """What the last marker announces; without one, the first line of a reply that finished."""
    text, finished = _first_turn(reply)
    markers = list(_STRONG.finditer(text)) or list(_WEAK.finditer(text))
    for marker in reversed(markers[-3:]):
        rest = text[marker.end() : marker.end() + REACH]
        whole = finished and marker.end() + REACH >= len(text)
        if answer := _announced(rest, finished=whole):
            ends_sentence = marker[0].lower().endswith((" is", " are"))
            return _FULL_STOP.sub("", answer) if ends_sentence else answer
    if markers or not finished:
        return None
    if boxes := _BOX.findall(text[-REACH:]):
        return _plain("".join(boxes[-1])) or None
    first, _, rest = text[:REACH].partition("\n")
    if first.endswith(":"):
        return _announced(f"\n{rest}", finished=True) or None
    return _plain(first) or None


def _first_turn(reply: Reply) -> tuple[str, bool]:
    """Without the questions that a model goes on to set itself, and whether it reached its end."""
    turn, *more = END_OF_TURN.split(reply.text.replace("\r", ""), maxsplit=1)
    turn = unicodedata.normalize("NFC", turn).lstrip()
    # Reasoning may restate the question, or ask smaller ones, before it answers.
    answered = _STRONG.search(turn)
    if run_on := QUESTION.search(turn, answered.end() if answered else 1):
        return turn[: run_on.start()], True
    return turn, reply.finish != "length" or bool(more)


def _announced(rest: str, *, finished: bool) -> str:
    """The rest of the marker's line, or else the line or the list below it."""
    rest, closed, _ = rest.partition("</answer>")
    lines = rest.split("\n")
    # "New" may be the start of "New York".
    own, *below = lines if finished or closed else [*lines[:-1], ""]
    if answer := _plain(own):
        return answer
    items: list[str] = []
    for line in filter(_plain, below):
        if not (bullet := _BULLET.match(line)):
            return ", ".join(items) or _plain(line)
        items.append(_plain(line[bullet.end() :]))
    return ", ".join(items) if finished or closed else ""


def _plain(line: str) -> str:
    if box := _BOX.search(line):
        line = box[1] or box[2] or ""
    line = _MARKUP.sub("", line).strip()
    wrapped = _WRAPPED.fullmatch(line)
    return "".join(wrapped.groups("")).strip() if wrapped else line
