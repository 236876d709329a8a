"""Numbers in digits or in words, each given one spelling: `$1,240.00` is `1240`."""

import re
import unicodedata
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from fractions import Fraction
from math import prod

from ray_eval.core.generation import Reply
from ray_eval.scorers.extract.markup import narrow, rewriter

# Longer numbers are no answers, and converting them takes quadratic time.
_MAX_DIGITS = 100
SCALE_WORDS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
SCALE_WORDS |= {
    "trillion": 10**12,
    "mn": 10**6,
    "mln": 10**6,
    "mio": 10**6,
    "bn": 10**9,
    "tn": 10**12,
}
SCALE_WORDS |= {"lakh": 10**5, "crore": 10**7, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
SCALE_WORDS |= {
    "trăm": 100,
    "nghìn": 10**3,
    "ngàn": 10**3,
    "triệu": 10**6,
    "tỷ": 10**9,
    "tỉ": 10**9,
}
# Only `k`, `K`, `M` and `B` are scales with no currency: `18m` may be metres.
_SCALE_LETTERS = {"k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "t": 10**12}
SCALE_WORD = "(?i:{})".format("|".join(rf"{it}s?\b" if it[1:] else it for it in SCALE_WORDS))
# Markup may stand between a number and its scale.
_GAP = r"(?:[- ~$*{}]|\\[),; ]|\\text\w{0,4}){0,8}"
SCALE_AFTER = re.compile(rf"{_GAP}({SCALE_WORD})")
# A scale in the sentence that asks the question.
_ASKED_SCALE = re.compile(
    r"\b(?:how many|in(?= \w+s\b)) (dozen|hundred|thousand|[mb]illion|lakh|crore)s?\b"
    r"(?=[^.]*(?:\?|\.?\s*$))"
)
# The names of each unit between slashes. Quantities in two different ones are never the same.
_UNITS = (
    "mm millimeter millimetre/cm centimeter centimetre/m meter metre/km kilometer kilometre/"
    "in inch inches/ft foot feet/yd yard/mi mile/mg milligram/g gm gram/kg kilogram/lb pound/"
    "oz ounce/ml milliliter millilitre/l liter litre/gal gallon/s sec second/min minute/"
    "h hr hour/day/week/month/year/cent/dollar/degree/rad radian/north/south/east/west/left/right"
)
_UNIT_OF = {
    name + plural: names.split()[0]
    for names in _UNITS.split("/")
    for name in names.split()
    for plural in ("", "s" * (len(name) > 1))
}
UNIT_WORD = "|".join(name for name in _UNIT_OF if len(name) > 1 and name != "in")
# A unit's name, a symbol such as kJ, or a power. Any other word names what is counted.
_UNIT_PART = re.compile(rf"\b(?:(?i:{'|'.join(_UNIT_OF)})|[a-z]?[A-Z][a-zA-Z]?)\b|\d")
# Languages that write 1.234,5. The prompt is in English, so `1,234` still counts as English.
_DECIMAL_COMMA = ("de", "es", "fr", "ru")

# NFKC would glue these to their neighbours: 2³ is not 23, nor 1½ 11/2.
_kept_apart = rewriter(
    (r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", ","),
    (r"[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>"),
    (r"[¼-¾⅐-⅞]", r" \g<0>"),
)
_in_ascii = rewriter(
    (r"[^\D0-9]", lambda digit: str(int(digit[0]))),
    (r"⁄", "/"),
    (r"(?:\b[Nn]egative |负|(?<!\w)—)(?=\$?\d)", " -"),
    (r"\{,\}|,\\!", ","),
    (r"(?<=\d)\\[,; ](?=\d{3}(?!\d))", ","),
    (r"\\[dt]?frac ?\{ ?(-?[\d.,]{1,40}) ?\} ?\{ ?([\d.,]{1,40}) ?\}", r" \1/\2"),
    (r"\\[dt]?frac ?(\d)(\d)", r" \1/\2"),
    (r"(?<![\w)] )(?<![\w)])- (?=\d{1,40}/)", "-"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\\(?:text|textbf|mathbf|mathrm|mbox)\b|\\[,;! ]", " "),
    (r"\\(?=[$%])", ""),
    (r"(?:(?<=[\w)])\*\*|(?<=\d) \*\* )(?=[-\d(])", "^"),
    (r"(?<![\d.,])10\^(?:[{(] ?([-+]?\d\d?) ?[})]|([-+]?\d\d?)(?![\d.]\d|\d))", r"1e\1\2"),
    (r"(?<=\d) *(?:[x×*·]|\\times|\\cdot) *1e", "e"),
)
_with_decimal_point = rewriter(
    (r"(?<![\d.,])[1-9]\d{0,2}(?:\.\d{3})+(?!\d)", lambda number: number[0].replace(".", "")),
    (r"(?<=\d),(?=\d\d?(?![\d,]))", "."),
)
# A run of digits with all that is glued to it, so that `3:30` or `1.2.3` is not read in part.
_TOKEN = re.compile(
    rf"""
    (?P<minus> (?<![\w)]) - )? (?P<money> [$€£¥₹] | \b(?:USD|EUR|GBP)[ ]? )?
    (?P<digits> (?:(?<![\w.])\.)? \d+ (?: [.,:/]\d+ | [eE][-+]?\d+ | [ ]\d{{3}}(?![\d/]) )* )
    (?: [ ]{{1,2}} (?P<part> \d{{1,9}}/\d{{1,9}} ) )?
    (?: (?P<scale> (?: {_GAP} {SCALE_WORD} ){{1,2}} )
      | (?P<letter> (?(money) [ {{]{{0,3}} (?i:mm|[kmbt]) | [kKMB] ) ) (?![\w$&-]) )?
    """,
    re.VERBOSE,
)
_SPELLED = re.compile(r"0|[1-9][0-9]{0,20}")
_DECIMAL = re.compile(
    r"(?:\d+|[1-9]\d{0,2}(?:[, ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|(?=\.))(?:\.\d+)?(?:e[-+]?\d\d?)?",
    re.IGNORECASE,
)

_ONES = "one|two|three|four|five|six|seven|eight|nine"
_TEENS = "ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_WORDS = {word: value for value, word in enumerate(f"zero|{_ONES}|{_TEENS}".split("|"))}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split("|"), 2)}
_WORDS |= {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_PLACES = SCALE_WORDS | {"十": 10, "百": 100, "千": 1000}
_BELOW_100 = f"(?:(?:{_TENS})(?:[- ](?:{_ONES}))?|{_TEENS}|{_ONES})"
_BELOW_1000 = f"(?:(?:a|{_BELOW_100}) hundred(?: (?:and )?{_BELOW_100})?|{_BELOW_100})"
_DIGIT = "[一二三四五六七八九两]"
# A last digit must follow 十 or 零: 一百五 is short for 150.
_BELOW_10000 = (
    rf"(?:{_DIGIT}千)?(?:零?{_DIGIT}百)?(?:零?{_DIGIT}?十)?(?:(?:零|(?<![百千万])){_DIGIT})?"
)
# The number and at most its unit, so that "one of the boys" and "一共" are not read as 1.
_IN_WORDS = re.compile(
    rf"(zero|(?:(?:a|{_BELOW_1000}) (?:thousand|[mb]illion|dozen)(?:,? (?:and )?|$))*"
    rf"{_BELOW_1000}?)"
    rf"(?: ?(?!half|third|quarter|\w+ths|{SCALE_WORD})\b[a-z]+s)?"
    rf"|(?=[十零]|{_DIGIT})(零|(?:{_BELOW_10000}万)?{_BELOW_10000})"
    r"(?:美元|分钟|小时|[个元天岁人只本次块米名张条件页年])?"
)


@dataclass(frozen=True, slots=True)
class Numeral:
    # The value is None for digits that make no number, such as a time of day.
    value: str | None
    digits: str
    start: int
    end: int
    is_money: bool


def plain(text: str, language: str = "") -> str:
    """`text` with the LaTeX and Unicode spellings of numbers rewritten in ASCII."""
    text = _in_ascii(narrow(unicodedata.normalize("NFKC", _kept_apart(narrow(text)))))
    return _with_decimal_point(text) if language in _DECIMAL_COMMA else text


def numbers(text: str) -> list[Numeral]:
    """Return the numbers in `plain` text. A unit's exponent, as in `cm^2`, is not one."""
    return [
        Numeral(_value(token), token["digits"], *token.span(), bool(token["money"]))
        for token in _TOKEN.finditer(text)
        if not text[max(0, token.start() - 2) : token.start()].endswith(("^", "^{"))
    ]


def number_in_words(text: str) -> str | None:
    """Read a whole number in English or Chinese that is all of `text`, but for a unit."""
    found = _IN_WORDS.fullmatch(text.strip(" .。").lower())
    if not (found and (found[1] or found[2])):
        return None
    parts: list[int] = []
    for word in re.findall("[a-z]+|.", found[1] or found[2]):
        if word in _PLACES:
            # A place multiplies all the smaller parts before it.
            smaller = sum(part for part in parts if part < _PLACES[word])
            parts = [part for part in parts if part >= _PLACES[word]]
            parts.append((smaller or 1) * _PLACES[word])
        else:
            parts.append(_WORDS.get(word, 0))
    return str(sum(parts))


def scale_of(words: str) -> int:
    found = re.findall(SCALE_WORD, words)
    return prod(
        n for it in found for word, n in SCALE_WORDS.items() if re.fullmatch(f"(?i){word}s?", it)
    )


def in_asked_scale(reply: Reply, question: str) -> Reply:
    """Drop a scale that the question makes the unit, as "how many dozens" does."""
    for scale in set(_ASKED_SCALE.findall(question.lower())):
        reply = replace(reply, text=re.sub(rf"(?i)\b{scale}s?\b", "", reply.text))
    return reply


def units_differ(a: str, b: str) -> bool:
    """Tell whether each names a unit or a power of one that the other lacks."""
    ours, theirs = (
        {_UNIT_OF.get(word.lower(), word) for word in _UNIT_PART.findall(it)} for it in (a, b)
    )
    return not (ours <= theirs or theirs <= ours)


def format_number(value: Fraction) -> str:
    """Write the value as a decimal if that ends, and otherwise as a fraction."""
    with localcontext(prec=4 * _MAX_DIGITS):
        decimal = Decimal(value.numerator) / value.denominator
        return format(decimal, "f") if decimal == value else str(value)


def _value(token: re.Match[str]) -> str | None:
    if _SPELLED.fullmatch(token[0]):
        return token[0]
    whole, part = _fraction(token["digits"]), _fraction(token["part"]) if token["part"] else 0
    if whole is None or part is None:
        return None
    letter = (token["letter"] or "").strip(" {").lower()
    scale = scale_of(token["scale"]) if token["scale"] else _SCALE_LETTERS.get(letter, 1)
    return format_number((whole + part) * (-scale if token["minus"] else scale))


def _fraction(digits: str) -> Fraction | None:
    terms = digits.split("/")
    if len(digits) > _MAX_DIGITS or len(terms) > 2 or not all(map(_DECIMAL.fullmatch, terms)):
        return None
    top, bottom = (Fraction(Decimal(re.sub("[, ]", "", term))) for term in [*terms, "1"][:2])
    return top / bottom if bottom else None
