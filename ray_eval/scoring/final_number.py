"""Finds the number that a reply gives as its answer."""

import re

from ray_eval.core.generation import Reply
from ray_eval.scoring.markers import read
from ray_eval.scoring.number_words import spelled_number
from ray_eval.scoring.numbers import Number, numbers, plain

_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_ASIDE = re.compile(r"(?<=\S) \([^()]{0,200}\)|<<[^<>]{0,200}>>")
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|at|by|during|for|from|in|on|over|per|with|within) (?:the |all )?\$?$", re.I
)
# What makes a number one term of an expression, or one of several guesses.
_OPERATOR = r"(?:[-+*/×÷或]|\\times|\\cdot|or)"
_GOES_ON = re.compile(rf" ?(?:[\^√π]|\\sqrt|\\pi\b|\}}\{{|(?:{_OPERATOR}|x|,|to|and) ?\$?\d)")
# An answer that its explanation follows. "1." would begin a list.
_NUMBER_ALONE = re.compile(r"(?!1\.$)[*$]*-?\d[\d,.]*[*%]*")
_LIST = re.compile(r"\s*(?:\d+, )+(?:and )?\d+\W*")
_IS_OPERAND = re.compile(rf"(?:√|\\sqrt ?\{{?|\}}\{{|\w_\{{?|\d ?{_OPERATOR} ?\$?)$")


def final_number(reply: Reply, language: str = "") -> str | None:
    """The last marked answer; else a number alone on the first line; else the last number."""
    reading = read(reply)
    for statement in reading.statements:
        sentence = plain(statement.sentence, language)
        if not statement.whole_sentence:
            # The last digits may be the start of a longer number.
            sentence = sentence.rstrip("0123456789,./")
        if numbers(sentence):
            return _stated_number(sentence)
        if number := spelled_number(statement.whole_sentence):
            return number
    first_line = plain(reading.first_line, language)
    ending = first_line if _NUMBER_ALONE.fullmatch(first_line) else plain(reading.ending, language)
    found = [] if _LIST.fullmatch(ending) else numbers(ending)
    return _standing_alone(found[-1], ending) if found else spelled_number(ending)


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
    found = [n for n in found if not _CIRCUMSTANCE.search(_before(n, statement))] or found
    found = [n for n in found if _before(n, statement).endswith("$")] or found
    agree = len({number.value for number in found}) == 1
    return _standing_alone(found[0], statement) if agree else None


def _standing_alone(number: Number, text: str) -> str | None:
    in_company = _GOES_ON.match(text, number.end) or _IS_OPERAND.search(_before(number, text))
    return None if in_company else number.value


def _before(number: Number, text: str) -> str:
    return text[max(0, number.start - 16) : number.start]
