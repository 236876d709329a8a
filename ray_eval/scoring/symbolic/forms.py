"""Answers that are no algebra, though they look like it: words, times of day, and other bases."""

import re

from ray_eval.scoring.parsing.markup import spelling
from ray_eval.scoring.parsing.numerals import number_in_words

# A word has three letters in a row with a vowel among them, as `xyz` and `mgh` have not.
# Capitals alone are an order, or the name of a figure.
_WORDS = re.compile(r"(?i:(?=.*(?=[a-z]{3})[a-z]{0,2}[aeiou])[a-z][a-z .']*\d*|no)|[A-Z]{3,}")
_TIME = re.compile(r"([01]?\d|2[0-4])((?::[0-5]\d){0,2})(?:([ap])\.?m\.?)?")
_IN_BASE = re.compile(r"\(?(-?\d[\dA-Z.]*|[A-F][\dA-F]+)\)?(?:(?:_|\(?base)[{(]*(\w+)[)}]*)?")


def same_form(answer: str, gold: str) -> bool | None:
    """None if they are to be compared as algebra."""
    if _WORDS.fullmatch(answer) and _WORDS.fullmatch(gold):
        return re.findall(r"\w", answer.lower()) == re.findall(r"\w", gold.lower())
    spelled = spelling(answer), spelling(gold)
    time, gold_time = (_TIME.fullmatch(it.lower()) for it in spelled)
    if time and gold_time and (time[3] or gold_time[3] or (time[2] and gold_time[2])):
        return _same_time(time, gold_time)
    if any(it and it[2].startswith(":0") for it in (time, gold_time)):
        return False
    if (number_in_words(answer) or answer) == (number_in_words(gold) or gold):
        return True
    number, gold_number = map(_IN_BASE.fullmatch, spelled)
    if number and gold_number and (number[2] or gold_number[2]):
        # A base that one side leaves out is the one that the question asks for.
        bases = {number_in_words(it[2]) or it[2] for it in (number, gold_number) if it[2]}
        return len(bases) == 1 and number[1].lstrip("0") == gold_number[1].lstrip("0")
    return None


def _same_time(a: re.Match[str], b: re.Match[str]) -> bool:
    """4:30 p.m. is 16:30. It is also 4:30, which leaves out the half of the day like a unit."""
    hours = {int(it[1]) % 12 + 12 * (it[3] == "p") if it[3] else int(it[1]) for it in (a, b)}
    one_omits_it = int(a[1]) == int(b[1]) and not (a[3] and b[3])
    return (len(hours) == 1 or one_omits_it) and a[2].rstrip(":0") == b[2].rstrip(":0")
