"""Numbers in text, each given one spelling: `$1,240.00` is `1240`, `\\frac14` is `0.25`."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction

from ray_eval.scoring.markers import ENGLISH_SCALES, SCALE_WORD, narrow
from ray_eval.scoring.rewriting import rewrites, rewritten

# Longer numbers are no answers, and converting them takes quadratic time.
_MAX_DIGITS = 100
SCALES = ENGLISH_SCALES | {"万": 10**4, "亿": 10**8, "万亿": 10**12}
# Scales that `numbers` does not apply, around a number that is written `#`. Alone, 18m is taken
# for metres and 18 K for kelvins.
OTHER_SCALE = re.compile(
    r"""
      \# (?: [KT]\b | m[ ]\w | [ ]? (?: k | MM? | B )\b | [ ]? [萬億兆] )
    | \# [ ]? (?i: [bmt][lr]?n | mil | mio | \w{1,8}illions?
                | (?:hundred|thousand|lakh|crore|dozen)s?
                | trăm | nghìn | ngàn | triệu | tỷ | tỉ )\b
    | (?: [$€£¥₹] | \b[A-Z]{3} ) [ ]? \# [ ]? (?i: [kbt] | mm? )\b
    """,
    re.VERBOSE,
)
# Languages that write 1.234,5. The prompt is in English, so `1,234` still counts as English.
_DECIMAL_COMMA = ("de", "es", "fr", "ru")

_REWRITES = rewrites(
    (r"⁄", "/"),
    (r"(?:\b[Nn]egative |负)(?=\$?\d)", " -"),
    (r"\{,\}|,\\!", ","),
    (r"(?<=\d)\\[,; ](?=\d{3}(?!\d))", ","),
    (r"\\[dt]?frac ?\{ ?(-?[\d.,]{1,40}) ?\} ?\{ ?([\d.,]{1,40}) ?\}", r" \1/\2"),
    (r"\\[dt]?frac ?(\d)(\d)", r" \1/\2"),
    (r"(?<![\w)] )(?<![\w)])- (?=\d{1,40}/)", "-"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\\(?:text|textbf|mathbf|mathrm|mbox)\b|\\[,;! ]", " "),
    (r"\\(?=[$%])", ""),
    (r"(?<=\d)(?:\*\*| \*\* )(?=\d)", "^"),
    # Markup may stand between a number and its scale.
    (rf"(?<=\d)(\*\*)?(?:[ ~${{}}]|\\\)){{1,6}}((?i:{SCALE_WORD}))\b", r" \2\1"),
)
_RAISED = re.compile(r"[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_VULGAR = re.compile(r"[¼-¾⅐-⅞]")
_THIN_SPACE = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_POINTS_GROUP = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:\.\d{3})+(?!\d)")
_COMMA_DIVIDES = re.compile(r"(?<=\d),(?=\d\d?(?![\d,]))")

# A run of digits with all that is glued to it, so that `3:30` or `1.2.3` is not read in part.
_TOKEN = re.compile(
    rf"""
    (?P<minus> (?<![\w)]) - [$€£¥₹]? )?
    (?P<digits> (?:(?<![\w.])\.)? \d+ (?: [.,:/]\d+ | e[-+]?\d+ | [ ]\d{{3}}(?![\d/]) )* )
    (?: [ ]{{1,2}} (?P<part> \d{{1,9}}/\d{{1,9}} ) )?
    (?: [ ]? (?P<scale> (?:{SCALE_WORD})\b | 万亿 | [万亿] (?:\d+[千百]?)? ) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SPELLED = re.compile(r"0|[1-9][0-9]{0,20}")
_DECIMAL = re.compile(
    r"(?:\d+|[1-9]\d{0,2}(?:[, ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|(?=\.))(?:\.\d+)?(?:e[-+]?\d\d?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Number:
    # None for digits that make no number, such as a time of day.
    value: str | None
    start: int
    end: int


def plain(text: str, language: str = "") -> str:
    """`text` with the LaTeX and Unicode spellings of numbers rewritten in ASCII."""
    # NFKC would glue these to their neighbours: 2³ is not 23, nor 1½ 11/2.
    text = _VULGAR.sub(r" \g<0>", _RAISED.sub(r"^\g<0>", _THIN_SPACE.sub(",", text)))
    text = unicodedata.normalize("NFKC", narrow(text))
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    text = rewritten(text, _REWRITES)
    if language in _DECIMAL_COMMA:
        text = _POINTS_GROUP.sub(lambda number: number[0].replace(".", ""), text)
        text = _COMMA_DIVIDES.sub(".", text)
    return text


def numbers(text: str) -> list[Number]:
    """The numbers in `plain` text. A unit's exponent, as in `cm^2`, is not one."""
    return [Number(_spell(match), *match.span()) for match in _tokens(text)]


def has_number(text: str) -> bool:
    return any(_tokens(text))


def _tokens(text: str) -> Iterator[re.Match[str]]:
    for match in _TOKEN.finditer(text):
        if not text[max(0, match.start() - 2) : match.start()].endswith(("^", "^{")):
            yield match


def _spell(match: re.Match[str]) -> str | None:
    if _SPELLED.fullmatch(match[0]):
        return match[0]
    value = _value(match["digits"])
    part = _value(match["part"] or "0")
    scale = SCALES.get(match["scale"].casefold()) if match["scale"] else 1
    if value is None or part is None or scale is None:
        return None
    value = (value + part) * scale
    return spell(-value if match["minus"] else value)


def spell(value: Fraction) -> str:
    """As a decimal if that ends, and otherwise as a fraction."""
    with localcontext(prec=4 * _MAX_DIGITS):
        decimal = Decimal(value.numerator) / value.denominator
        return format(decimal, "f") if decimal == value else str(value)


def _value(digits: str) -> Fraction | None:
    terms = digits.split("/")
    if len(digits) > _MAX_DIGITS or len(terms) > 2 or not all(map(_DECIMAL.fullmatch, terms)):
        return None
    top, bottom = (Fraction(Decimal(re.sub("[, ]", "", term))) for term in [*terms, "1"][:2])
    return top / bottom if bottom else None
