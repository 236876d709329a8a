"""Finds the places where a reply announces its answer.

Parsing takes linear time by construction. The patterns that scan a whole reply repeat nothing
without a bound, and all else sees only a few statements of bounded length.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from ray_eval.core.generation import Reply

# An answer is short.
REACH = 1000
_MARKERS_TRIED = 24

_FLAGS = re.IGNORECASE | re.MULTILINE | re.VERBOSE
# Not "the answer is consistent with ...".
_IS = r"""
    (?: is | are | should[ ]be | must[ ]be ) \b
    (?![ ] (?: not | correct | consistent | reasonable | verified | confirmed | based
             | an?[ ](?:positive|whole|integer|number) ) \b)
"""
# Markers that announce the answer, and weaker ones that count only where those give none.
_STRONG = re.compile(
    rf"""
      \bfinal[ ]answers? [*_ }}]{{0,4}} (?: : | = | {_IS} | $ )
    | \\(?:boxed|fbox) [ ]? (?=\{{) | <answer> (?=[^<]{{0,200}}</answer>)
    # GSM8K's own marker, unless it is a Markdown heading such as "#### 2. Add them".
    | \#{{4}} (?=[ ]{{0,4}} [-$]{{0,2}} \d [\d,]{{0,40}} (?:\.\d{{1,40}})?
                 (?![\d,] | [.):] (?:[ ]{{1,4}}\S|[^\s\d]) | [ ](?-i:[A-Z][a-z])) )
    | 最终答案 】? (?:应该?)? [是为]?
    """,
    _FLAGS,
)
_WEAK = re.compile(
    rf"""
      \banswer [*_ ]{{0,4}} (?:\([\w ]{{1,30}}\)[ ])? (?: = | {_IS} )
    | (?<!the[ ]) \banswer [*_ ]{{0,4}} : | ^A:
    | \b(?:correct|right|closest|nearest|best) [ ] (?:option|choice) [*_ ]{{0,4}} (?: : | is\b )
    | 答案 】? (?:应该?)? [是为]? | 选项 [是为] | (?<![不若]) 选择? (?=[ :*(]{{0,4}} (?-i:[A-Z]) )
    """,
    _FLAGS,
)
ENGLISH_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALE_WORD = "|".join(ENGLISH_SCALES)
SCALE_AFTER_BOX = re.compile(rf"(?:[ ~$]|\\[),; ]|\\text\w{{0,4}}\{{){{0,8}}((?i:{SCALE_WORD}))\b")
END_OF_TURN = re.compile(r"<\|(?:endoftext|im_end|eot_id|end)\|>|</s>|<end_of_turn>")
QUESTION = re.compile(
    r"^ [\#* ]{0,6} (?:question|problem|q|user|human|问题) (?: [ \d]{0,4} \*{0,3} : "
    r"| [ ]\d{1,3} \*{0,3} $ )",
    _FLAGS,
)
_VALUE = re.compile(r"\d|\b[A-F]\b")
_VALUE_NEXT = re.compile(r"[\s*:$\\(]{0,8}(?:-?\d|[A-Z]\b)")
# What may stand between a marker and its answer.
_FILLER = re.compile(r"(?:[\s*_:}]|\\\[|\$\$|```[a-z]*|(?<=\n)> )*")
_LIST_ITEM = re.compile(r" *(?:(?:[-•]|\d{1,2}[.)]) +(?=\S)|(?=\$[^$]*\$[,.]?$|\\\(.*\\\)[,.]?$))")
_SENTENCE_END = re.compile(r"(?<![A-Z][a-z])(?<![A-Z][a-z]{2})(?:\.|(?<=[a-z]{2})!) |。")
_HEDGE = re.compile(r"\bor\b|或")
# Full-width forms, and the dashes that stand for a minus. A full-width comma never groups digits.
_NARROW = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | {"，": ", ", "\u3000": " ", "−": "-", "–": "-", "‒": "-", "\r": ""}
)


@dataclass(frozen=True, slots=True)
class Statement:
    """What a marker announces: its box, or the line or the list after it."""

    text: str
    # Whether the reply was cut off within it.
    unfinished: bool = False
    boxed: bool = False
    # For a box with another before it in its sentence, the text between the two.
    joint: str = ""

    @property
    def whole_sentence(self) -> str:
        """Its first. Empty if that was cut off: `4` may be the start of `42`, and `x` of `x+1`."""
        sentence = first_sentence(self.text)
        return "" if self.unfinished and sentence == self.text else sentence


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

    @property
    def hedges(self) -> bool:
        """Whether it ends on one box or another."""
        match self.statements:
            case (last, before, *_):
                return bool(_HEDGE.search(last.joint)) and last.text != before.text
        return False


def narrow(text: str) -> str:
    return text.translate(_NARROW)


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text)[0]


def last_sentence(text: str) -> str:
    return next(filter(None, reversed(_SENTENCE_END.split(text))), "")


def read(reply: Reply) -> Reading:
    turn, *more = END_OF_TURN.split(narrow(reply.text), maxsplit=1)
    text = _first_problem(turn.lstrip())
    cut_off = reply.finish == "length" and not more
    strong = list(_STRONG.finditer(text))
    weak = list(filter(_is_no_opener, _WEAK.finditer(text, strong[-1].end() if strong else 0)))
    statements = (*_statements(text, weak, cut_off), *_statements(text, strong, cut_off))[::-1]
    if strong:
        return Reading(statements)
    line, goes_on, _ = text[:REACH].partition("\n")
    return Reading(statements, line.strip() if goes_on else "", "" if cut_off else _ending(text))


def _ending(text: str) -> str:
    text = text.rstrip()
    # A number that the cut divides must not be read in part.
    return text if len(text) <= REACH else text[-REACH:].lstrip("0123456789,./ ")


def _is_no_opener(marker: re.Match[str]) -> bool:
    """A base model begins its reasoning with "A:" or "Answer:"."""
    if marker.start() > 0 or _VALUE_NEXT.match(marker.string, marker.end()):
        return True
    paragraph = marker.string[marker.end() : REACH].strip("*_ \n").partition("\n\n")[0]
    sentence = first_sentence(paragraph.partition("\n")[0])
    return marker[0] != "A:" and not _VALUE.search(paragraph[len(sentence) :])


def _first_problem(text: str) -> str:
    """Drops the questions that a model goes on to set itself once it has answered."""
    run_on = QUESTION.search(text) and QUESTION.search(text, _answered_at(text))
    return text[: run_on.start()] if run_on else text


def _answered_at(text: str) -> int:
    strong = _STRONG.search(text)
    if not strong:
        first = _WEAK.search(text) or _VALUE.search(text)
        return first.end() if first else len(text)
    # Before a strong marker, a weak one may answer a sub-question, and "A: 5" define a symbol.
    question = QUESTION.search(text)
    for marker in _WEAK.finditer(text, 0, min(strong.start(), (question or strong).start())):
        if marker[0].upper() != "A:" and _VALUE_NEXT.match(text, marker.end()):
            return marker.end()
    return strong.end()


def _statements(text: str, markers: list[re.Match[str]], cut_off: bool) -> Iterator[Statement]:
    last_box_end = None
    for marker in markers[-_MARKERS_TRIED:]:
        rest = text[marker.end() : marker.end() + REACH]
        if not rest.startswith("{"):
            yield _line(rest, cut_off or marker.end() + REACH < len(text))
            continue
        length = next(_unmatched_braces(rest[1:]), None)
        if length is not None:
            joint = text[last_box_end : marker.start()][:REACH] if last_box_end else ""
            in_one_sentence = "\n" not in joint and first_sentence(joint) == joint
            scale = SCALE_AFTER_BOX.match(rest, length + 2)
            box = rest[1 : length + 1].strip() + (f" \\text{{ {scale[1]}}}" if scale else "")
            yield Statement(box, boxed=True, joint=joint * in_one_sentence)
            last_box_end = marker.end() + length + 2


def _line(rest: str, cut_short: bool) -> Statement:
    filler = _FILLER.match(rest)
    assert filler
    lines = rest[filler.end() :].partition("</answer>")[0].split("\n")
    listed = takewhile(bool, map(_LIST_ITEM.match, lines)) if "\n" in filler[0] else ()
    items = [item.string[item.end() :].rstrip(",. ") for item in listed if item]
    line = ", ".join(items) or lines[0]
    # The marker may have stood inside `\text{...}`.
    for index in reversed(list(_unmatched_braces(line))):
        line = line[:index] + line[index + 1 :]
    return Statement(line, unfinished=cut_short and len(lines) == max(len(items), 1))


def _unmatched_braces(text: str) -> Iterator[int]:
    depth = 0
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        if brace[0] == "}" and depth == 0:
            yield brace.start()
        else:
            depth += 1 if brace[0] == "{" else -1
