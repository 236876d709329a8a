"""Finds the number that a reply gives as its answer."""

import re

from ray_eval.core.generation import Reply
from ray_eval.scoring.numbers import Number, numbers, plain

_FLAGS = re.IGNORECASE | re.MULTILINE
# Markers that announce the answer, and weaker ones that count only where there is none of those.
_STRONG = re.compile(
    r"""
      \bfinal[ ]answer [*_ }]{0,4} (?: : | = | is\b(?![ ]correct) | $ )
    | \\(?:boxed|fbox) [ ]? (?=\{)
    # GSM8K's own marker, unless it is a Markdown heading such as "#### 2. Add them".
    | \#{4} (?=[ ]{0,4} [-$]{0,2} \d [\d,]{0,40} (?:\.\d{1,40})? (?![\d,]|[.):][ ]{0,4}[^\s\d]) )
    | 最终答案
    """,
    _FLAGS | re.VERBOSE,
)
_WEAK = re.compile(r"\banswer[*_ ]{0,4}(?:=|is\b)|(?<!the )\banswer[*_ ]{0,4}:|^A:|答案", _FLAGS)
_NEXT_QUESTION = re.compile(r"^[#* ]{0,6}(?:question|problem|q|问题)[ \d]{0,4}\**:", _FLAGS)
# What may stand between a marker and its answer, down to the number of a list's first item.
_FILLER = re.compile(r"(?:[\s*_:$]|\\[\[(])*(?:(?<=\n)1\. (?=[A-Za-z]))?")
_SENTENCE_END = re.compile(r"(?<![A-Z][a-z])(?<![A-Z][a-z]{2})[.!] |。")
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_ASIDE = re.compile(r"(?<=\S) \([^()]{0,200}\)|<<[^<>]{0,200}>>")
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|at|by|during|for|from|in|on|over|per|with|within) (?:the |all )?\$?$", re.I
)
# What makes a number one term of an expression, or one of several guesses.
_OPERATOR = r"(?:[-+*/×÷]|\\times|\\cdot|or)"
_GOES_ON = re.compile(rf" ?(?:[\^√π]|\\sqrt|\\pi\b|\}}\{{|(?:{_OPERATOR}|x|,|to|and) ?\$?\d)")
_IS_OPERAND = re.compile(rf"(?:√|\\sqrt ?\{{?|\}}\{{|\w_\{{?|\d ?{_OPERATOR} ?\$?)$")
# An answer is short. Looking no further keeps a reply full of markers from taking quadratic time.
_REACH = 400


def final_number(reply: Reply) -> str | None:
    """The last marked answer or, in a finished reply that marks none, the last number."""
    text = _first_problem(plain(reply.text))
    cut_off = reply.finish == "length"
    if cut_off:
        # The last digits may be the start of a longer number.
        text = text.rstrip("0123456789,./")
    if markers := list(_STRONG.finditer(text)) or list(_WEAK.finditer(text)):
        for marker in reversed(markers):
            if numbers(statement := _statement(text, marker.end())):
                return _stated_number(statement)
        if markers[0].re is _STRONG:
            return None
    found = numbers(text)
    return _standing_alone(found[-1], text) if found and not cut_off else None


def _first_problem(text: str) -> str:
    """Drops the questions that a model goes on to set itself once it has answered."""
    answers = [match.end() for marker in (_STRONG, _WEAK) if (match := marker.search(text))]
    first_line = len(text) - len(text.lstrip()) + 1
    run_on = _NEXT_QUESTION.search(text, min(answers, default=first_line))
    return text[: run_on.start()] if run_on else text


def _statement(text: str, start: int) -> str:
    """What a marker that ends at `start` announces: its box, or the sentence after it."""
    rest = text[start : start + _REACH]
    if not rest.startswith("{"):
        filler = _FILLER.match(rest)
        line = rest[filler.end() if filler else 0 :].partition("\n")[0]
        return _SENTENCE_END.split(line)[0]
    depth = 0
    for index, character in enumerate(rest):
        depth += (character == "{") - (character == "}")
        if depth == 0:
            return rest[1:index]
    return ""


def _stated_number(statement: str) -> str | None:
    if numbers(without_asides := _ASIDE.sub("", statement)):
        statement = without_asides
    for narrower in (statement.rpartition("=")[2], *_BOLD.findall(statement)[-1:]):
        if numbers(narrower):
            statement = narrower
    found = numbers(statement)
    if not any(character.isalpha() for character in statement[: found[0].start]):
        return _standing_alone(found[0], statement)
    # In "After 3 days, 9 eggs earn $18", the 3 is a circumstance, and the amount beats the 9.
    found = [n for n in found if not _CIRCUMSTANCE.search(statement[: n.start])] or found
    found = [n for n in found if statement[: n.start].endswith("$")] or found
    agree = len({number.value for number in found}) == 1
    return _standing_alone(found[0], statement) if agree else None


def _standing_alone(number: Number, text: str) -> str | None:
    before = text[max(0, number.start - 12) : number.start]
    return None if _GOES_ON.match(text, number.end) or _IS_OPERAND.search(before) else number.value
