"""Finds the places where a reply announces its answer.

Parsing takes linear time by construction. The patterns that scan a whole reply repeat nothing
without a bound, and all else sees only a few statements of bounded length.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ray_eval.core.generation import Reply

# An answer is short.
REACH = 1000
_MARKERS_TRIED = 12

_FLAGS = re.IGNORECASE | re.MULTILINE
# Markers that announce the answer, and weaker ones that count only where those give none.
_STRONG = re.compile(
    r"""
      \bfinal[ ]answers? [*_ }]{0,4} (?: : | = | (?:is|are)\b(?![ ]correct) | $ )
    | \\(?:boxed|fbox) [ ]? (?=\{)
    # GSM8K's own marker, unless it is a Markdown heading such as "#### 2. Add them".
    | \#{4} (?=[ ]{0,4} [-−$]{0,2} \d [\d,]{0,40} (?:\.\d{1,40})? (?![\d,]|[.):][ ]{0,4}[^\s\d]) )
    | 最终答案 [是为]?
    """,
    _FLAGS | re.VERBOSE,
)
_WEAK = re.compile(
    r"""
      \banswer [*_ ]{0,4} (?:\([\w ]{1,30}\)[ ])? (?: = | is\b )
    | (?<!the[ ]) \banswer [*_ ]{0,4} :
    | \b(?:correct|right|closest|nearest|best) [ ] (?:option|choice) [*_ ]{0,4} (?: : | is\b )
    | ^A: | 答案 [是为]? | (?:选项|结果) [是为] | 选 [择项]? (?=[ :*(]{0,4} (?-i:[A-Z]) )
    """,
    _FLAGS | re.VERBOSE,
)
_NEXT_QUESTION = re.compile(
    r"^[#* ]{0,6}(?:question|problem|q|user|human|问题)[ \d]{0,4}\*{0,3}:", _FLAGS
)
_LOOKS_ANSWERED = re.compile(r"[\s*:$\\(]{0,8}(?:-?\d|[A-Z]\b)")
# What may stand between a marker and its answer, down to the number of a list's first item.
_FILLER = re.compile(r"(?:[\s*_:]|\\\[|\$\$)*(?:(?<=\n)1\. (?=[A-Za-z]))?")
_SENTENCE_END = re.compile(r"(?<![A-Z][a-z])(?<![A-Z][a-z]{2})(?:\.|(?<=[a-z]{2})!) |。")
_BETWEEN_BOXES = re.compile(
    r"""
    (?: [\s$] | \\[][(), ] | \\q?quad | \\text\{ )*
    (?: [,;、或和] | and | or ) (?: [\s$}] | \\[][(), ] | \\q?quad | \\text\{ | and | or )*
    (?: [\w{}]{1,6} [ ]? = [ ]? )? \\boxed [ ]?
    """,
    re.VERBOSE,
)
# Full-width forms, and the dashes that stand for a minus. A full-width comma never groups digits.
_NARROW = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | {"，": ", ", "\u3000": " ", "−": "-", "–": "-", "‒": "-", "\r": ""}
)


@dataclass(frozen=True, slots=True)
class Statement:
    """What a marker announces: its boxes, or the line after it."""

    text: str
    # Whether the reply was cut off within it.
    unfinished: bool = False

    @property
    def sentence(self) -> str:
        return _SENTENCE_END.split(self.text)[0]

    @property
    def whole_sentence(self) -> str:
        """Empty if it was cut off: `4` may be the start of `42`, and `x` of `x+1`."""
        return "" if self.unfinished and self.sentence == self.text else self.sentence


@dataclass(frozen=True, slots=True)
class Reading:
    """Where to look for a reply's answer."""

    # The last first: those of the strong markers, then of the weak ones that follow them all.
    statements: tuple[Statement, ...]
    # Of a reply with no strong marker: its first line if more follows, and its end if it finished.
    first_line: str = ""
    ending: str = ""

    @property
    def last_line(self) -> str:
        lines = (line.strip() for line in reversed(self.ending.split("\n")))
        return next((line for line in lines if line not in ("", "\\]", "$$")), "")


def narrow(text: str) -> str:
    return text.translate(_NARROW)


def read(reply: Reply) -> Reading:
    text = _first_problem(narrow(reply.text))
    cut_off = reply.finish == "length"
    strong = list(_STRONG.finditer(text))
    weak = list(_WEAK.finditer(text, strong[-1].end() if strong else 0))
    statements = [*_statements(text, weak, cut_off), *_statements(text, strong, cut_off)]
    if strong:
        return Reading(tuple(statements[::-1]))
    line, goes_on, _ = text.lstrip()[:REACH].partition("\n")
    first_line = line.strip() if goes_on else ""
    return Reading(tuple(statements[::-1]), first_line, "" if cut_off else _ending(text.rstrip()))


def _ending(text: str) -> str:
    # A number that the cut divides must not be read in part.
    return text if len(text) <= REACH else text[-REACH:].lstrip("0123456789,./ ")


def _first_problem(text: str) -> str:
    """Drops the questions that a model goes on to set itself once it has answered."""
    strong = _STRONG.search(text)
    # In a formalisation, "A: apples" and "Q: quantity" define symbols.
    weak = (
        marker.end()
        for marker in _WEAK.finditer(text)
        if not strong or (marker[0].upper() != "A:" and _LOOKS_ANSWERED.match(text, marker.end()))
    )
    answers = [end for end in (strong and strong.end(), next(weak, None)) if end]
    first_line = len(text) - len(text.lstrip()) + 1
    run_on = _NEXT_QUESTION.search(text, min(answers, default=first_line))
    return text[: run_on.start()] if run_on else text


def _statements(text: str, markers: list[re.Match[str]], cut_off: bool) -> Iterator[Statement]:
    covered = 0
    for start in (marker.end() for marker in markers[-_MARKERS_TRIED:]):
        if start < covered:
            continue
        rest = text[start : start + REACH]
        if rest.startswith("{"):
            boxes, length = _boxes(rest)
            covered = start + length
            yield Statement(", ".join(dict.fromkeys(boxes)))
            continue
        filler = _FILLER.match(rest)
        line, ended, _ = rest[filler.end() if filler else 0 :].partition("\n")
        yield Statement(line, not ended and (cut_off or start + REACH < len(text)))


def _boxes(text: str) -> tuple[list[str], int]:
    """The contents of the box that `text` begins with and of those listed with it; their length."""
    boxes, depth, opened, end = [], 0, 0, 0
    for index, character in enumerate(text):
        if index < opened or (character in "{}" and text[index - 1 : index] == "\\"):
            continue
        depth += (character == "{") - (character == "}")
        if depth == 0:
            boxes.append(text[opened + 1 : index].strip())
            end = index + 1
            joint = _BETWEEN_BOXES.match(text, end)
            if not joint or not text.startswith("{", joint.end()):
                break
            opened = joint.end()
    return boxes, end
