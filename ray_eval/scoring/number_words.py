"""Whole numbers written as words: English below a hundred, and Chinese below a hundred million."""

import re

from ray_eval.scoring.markers import SCALE_WORD

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ENGLISH = {word: value for value, word in enumerate(_SMALL.split())}
_ENGLISH |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_PLACES = {"十": 10, "百": 100, "千": 1000}

# The number and at most its unit, so that "one of the boys" and "一共" are not read as 1.
_IN_ENGLISH = re.compile(
    rf"""
    ( (?:{"|".join(_TENS.split())}) (?:[- ](?:{"|".join(_SMALL.split()[1:10])}))?
    | {"|".join(_SMALL.split())} )
    (?: [ ] (?!hundred|{SCALE_WORD}|dozen|half|third|quarter|\w+ths) [a-z]+s )?
    """,
    re.VERBOSE,
)
_D = "[一二三四五六七八九两]"
# A last digit must follow 十 or 零: 一百五 is short for 150.
_GROUP = rf"(?:{_D}千)?(?:零?{_D}百)?(?:零?{_D}?十)?(?:(?:零|(?<![百千万])){_D})?"
_IN_CHINESE = re.compile(
    rf"(?=[十一二三四五六七八九两零])(零|(?:{_GROUP}万)?{_GROUP})"
    r"(?:美元|分钟|小时|[个元天岁人只本次块米名张条件页年])?"
)


def spelled_number(text: str) -> str | None:
    text = text.strip(" \n*.。").lower()
    if match := _IN_ENGLISH.fullmatch(text):
        return str(sum(_ENGLISH[word] for word in match[1].replace("-", " ").split()))
    if match := _IN_CHINESE.fullmatch(text):
        high, _, low = match[1].rpartition("万")
        return str(_chinese(high) * 10_000 + _chinese(low))
    return None


def _chinese(numeral: str) -> int:
    total = digit = 0
    for character in numeral:
        if character in _PLACES:
            total, digit = total + (digit or 1) * _PLACES[character], 0
        else:
            digit = _DIGITS[character]
    return total + digit
