"""What an option is compared by: its text in one spelling, or its value."""

import re

from ray_eval.scoring.latex import spelling, unwrapped, without_markup
from ray_eval.scoring.numbers import numbers, plain
from ray_eval.scoring.rewriting import rewrites, rewritten

# Data sets write options in plain text, and models copy them in LaTeX.
_AS_PLAIN_TEXT = rewrites(
    (r"\\frac ?(?:\{(\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r" \1\2/\3\4"),
    (r"\^\{?\\circ\}?", "°"),
    (r"(?:\\sqrt|sqrt|√) ?(?:[{(](\w+)[})]|(\d+))", r"√\1\2 "),
    (r"\\pi\b", "π"),
    (r"\\times\b", "×"),
)
_CURRENCY = re.compile(r"(?:Rs?\.?|[€£¥₹])?", re.IGNORECASE)
_UNIT = re.compile(r"(?![ei]$|pi$)(?:[%°]|[a-zA-Z/ .]*(?:\^?[23])?|[\u4e00-\u9fff]+)")


def option_text(option: str) -> str:
    return spelling(rewritten(without_markup(option), _AS_PLAIN_TEXT)).casefold()


def quantity(option: str) -> tuple[str, str] | None:
    """The value and the unit of an option that is one number."""
    text = plain(unwrapped(without_markup(option)))
    match numbers(text):
        case [number] if number.value and _CURRENCY.fullmatch(text[: number.start].strip()):
            unit = text[number.end :].strip()
            return (number.value, unit.lower()) if _UNIT.fullmatch(unit) else None
    return None


def same_quantity(a: tuple[str, str], b: tuple[str, str]) -> bool:
    """A unit may be left out or shortened: `36` and `36 min` are `36 minutes`."""
    units = a[1], b[1]
    # Whole words must agree further than their initial: miles are not metres.
    letters = 3 if all(unit.isalpha() and len(unit) > 4 for unit in units) else 1
    return a[0] == b[0] and (not all(units) or a[1][:letters] == b[1][:letters])
