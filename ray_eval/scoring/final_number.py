"""Finds the number that a reply gives as its answer."""

import re

from ray_eval.core.generation import Reply
from ray_eval.scoring.markers import Reading, first_sentence, last_sentence, read
from ray_eval.scoring.number_words import spelled_number
from ray_eval.scoring.numbers import OTHER_SCALE, Number, has_number, numbers, plain

_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_ASIDE = re.compile(r"(?<=\S) \([^()]{0,200}\)|<<[^<>]{0,200}>>")
_REASON = re.compile(r"\b(?:since|because|as|where)\b|因为|由于")
_LEADING_MINUS = re.compile(r"^[ $]*(?:-|minus) +(?=\$?\d)")
_CIRCUMSTANCE = re.compile(
    r"\b(?:(?:after|at|by|during|for|from|in|on|over|per|with|within) (?:the |all )?"
    r"|(?:after|by|from) [a-z]+ing )\$?$",
    re.IGNORECASE,
)
# What makes a number one term of an expression, one of several guesses, or only a bound.
_OPERATOR = r"(?:[-+*/×÷或]|\\times|\\cdot|or)"
_GOES_ON = re.compile(rf" ?(?:[\^√π]|\\sqrt|\\pi\b|\}}\{{|(?:{_OPERATOR}|x|,|to|and) ?\$?\d)")
_IS_OPERAND = re.compile(
    rf"(?:√|\\sqrt ?\{{?|\}}\{{|\w_\{{?|(?:\d ?{_OPERATOR}|\bnot|\bthan|不是|[大小]于) ?\$?)$"
)
# An answer that its explanation follows. "1." would begin a list.
_NUMBER_ALONE = re.compile(r"(?!1\.$)[*$]*-?\d[\d,.]*[*%]*")
_LIST = re.compile(r"\s*(?:\d+, )+(?:and )?\d+\W*")


def final_number(reply: Reply, language: str = "") -> str | None:
    reading = read(reply)
    if reading.hedges:
        return None
    for statement in reading.statements:
        sentence = _LEADING_MINUS.sub("-", plain(first_sentence(statement.text), language))
        if not statement.whole_sentence:
            # The last digits may be the start of a longer number.
            sentence = sentence.rstrip("0123456789,./")
        if has_number(sentence):
            return _stated(_to_the_point(sentence))
        if number := spelled_number(statement.whole_sentence):
            return number
    return _unmarked(reading, language)


def _to_the_point(sentence: str) -> str:
    """Each step narrows the sentence, unless that would leave it no number."""
    for narrowed in (
        lambda text: _ASIDE.sub("", text),
        lambda text: _REASON.split(text)[0],
        lambda text: text.rpartition("=")[2],
        _last_bold,
    ):
        sentence = shorter if has_number(shorter := narrowed(sentence)) else sentence
    return sentence


def _stated(sentence: str) -> str | None:
    """The number that opens the sentence, or else the one that it is about."""
    found = numbers(sentence)
    if not any(character.isalpha() for character in sentence[: found[0].start]):
        return _standing_alone(found[0], sentence)
    # In "After 3 days, 9 eggs earn $18", the 3 is a circumstance, and the amount beats the 9.
    found = _less_circumstances(found, sentence)
    found = [n for n in found if _is_amount(n, sentence)] or found
    agree = len({number.value for number in found}) == 1
    return _standing_alone(found[0], sentence) if agree else None


def _unmarked(reading: Reading, language: str) -> str | None:
    """A number alone on the first line; else the last, of the last sentence if that has one."""
    first_line, last_line, ending = (
        plain(text, language) for text in (reading.first_line, reading.last_line, reading.ending)
    )
    if _NUMBER_ALONE.fullmatch(first_line):
        return _stated(first_line) if has_number(first_line) else None
    if _LIST.fullmatch(ending):
        return None
    sentence = last_sentence(last_line)
    for text in (_last_bold(sentence.partition(":**")[2] or sentence), sentence):
        if found := numbers(text):
            return _standing_alone(_less_circumstances(found, text)[-1], text)
    found = numbers(ending)
    return _standing_alone(found[-1], ending) if found else spelled_number(ending)


def _last_bold(text: str) -> str:
    return "".join(_BOLD.findall(text)[-1:])


def _is_amount(number: Number, text: str) -> bool:
    after = text[number.end :].lstrip()
    return _before(number, text).endswith("$") or after.startswith(("dollar", "美元", "元"))


def _less_circumstances(found: list[Number], text: str) -> list[Number]:
    return [number for number in found if not _CIRCUMSTANCE.search(_before(number, text))] or found


def _standing_alone(number: Number, text: str) -> str | None:
    in_company = _GOES_ON.match(text, number.end) or _IS_OPERAND.search(_before(number, text))
    around = f"{_before(number, text)}#{text[number.end : number.end + 24]}"
    return None if in_company or OTHER_SCALE.search(around) else number.value


def _before(number: Number, text: str) -> str:
    return text[max(0, number.start - 24) : number.start]
