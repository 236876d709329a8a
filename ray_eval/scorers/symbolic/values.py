"""Compares single numbers, expressions and relations, with SymPy."""

import random
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

P = ParamSpec("P")
R = TypeVar("R")

_MAX_EXPONENT = 100_000
_DIGITS = 100
_ROUNDING = sympy.Rational(1, 10**80)
# A decimal may stand for what it rounds: OlympiadBench's own bound, but never for a tiny gold.
_DECIMAL_ABSOLUTE, _DECIMAL_RELATIVE = sympy.Rational(1, 10**8), sympy.Rational(1, 10**6)
_DECIMAL = re.compile(r"(\d*)\.(?=[\d\\])(\d*)(?:\\overline\{(\d+)\})?")
# The parser would add them, as it does the parts of a mixed number: `2(3)` would be 5.
_NUMBER_BEFORE_NUMBER = re.compile(
    r"(\\frac\{\d+\}\{\d+\}|(?<![_^\d])\d++|\)) ?(?=[({ ]*(?:\d|\\frac))"
)
_POINTS, _POINTS_NEEDED = 24, 4
_OF_INTEGERS = (sympy.floor, sympy.ceiling, sympy.factorial, sympy.binomial, sympy.Mod)
_CONFIG = ConversionConfig(lowercase_symbols=False)


class TooLargeError(Exception):
    """A value such as a tower of powers, which is refused and not evaluated."""


def _or_none(function: Callable[P, R]) -> Callable[P, R | None]:
    """The parser and SymPy raise every kind of exception on text that is no mathematics."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except (TooLargeError, MemoryError, RecursionError):
            raise
        except Exception:
            return None

    return guarded


def same_value(answer: str, gold: str, tolerance: float) -> bool:
    """A percent sign on one side alone may be a factor, or a unit that the other leaves out."""
    rounded = "." in answer + gold
    for sign in ("/100", "") if ("%" in answer) != ("%" in gold) else ("",):
        a, b = (
            _parse(f"({text[:-1]}){sign}" if "%" in text[-1:] else text) for text in (answer, gold)
        )
        bound = sympy.Rational(str(tolerance)) / (100 if sign and "%" in gold else 1)
        if _same_expression(a, b, bound, rounded=rounded):
            return True
    return False


def same_relation(answer: str, gold: str) -> bool:
    """Tell whether, with all terms on one side, one is a constant multiple of the other."""
    return bool(
        all(re.search(r"[=<>]|\\[lgn]e", t) for t in (answer, gold)) and _alike(answer, gold)
    )


@_or_none
def intervals(inequality: str) -> list[str]:
    """Return, in LaTeX, the intervals where an inequality in one variable holds."""
    parsed: Any = _parse(inequality)
    [_] = parsed.free_symbols
    conditions = parsed.args if isinstance(parsed, sympy.And) else [parsed]
    region = sympy.Intersection(*(condition.doit().as_set() for condition in conditions))
    return [
        f"{'[('[bool(part.left_open)]}{sympy.latex(part.start)},"
        f"{sympy.latex(part.end)}{'])'[bool(part.right_open)]}"
        for part in (region.args if isinstance(region, sympy.Union) else [region])
    ]


@lru_cache(1024)
@_or_none
def _parse(text: str) -> Any:
    # Decimals become fractions, so that no binary rounding comes in.
    exact = _DECIMAL.sub(_as_fraction, _with_plain_symbols(text)).lstrip("+ ")
    exact = _NUMBER_BEFORE_NUMBER.sub(r"\1\\cdot ", exact)
    parsed = latex2sympy(exact, normalization_config=None, conversion_config=_CONFIG)
    # Innermost first, so that no tower is evaluated to find out that it is one.
    for part in sympy.postorder_traversal(parsed):
        if isinstance(part, sympy.Pow | sympy.factorial) and part.args[-1].is_number:
            size = abs(part.args[-1].evalf())
            if size.is_finite and size > _MAX_EXPONENT:
                raise TooLargeError
    with sympy.evaluate(False):
        # In an answer, `n(n-1)` is a product.
        return parsed.replace(
            lambda part: isinstance(part, AppliedUndef) and len(part.args) == 1,
            lambda part: sympy.Symbol(part.func.__name__) * part.args[0],
        )


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, part, period = decimal.groups("")
    value = sympy.Rational(int(whole + part or 0), 10 ** len(part))
    if period:
        value += sympy.Rational(int(period), 10 ** len(part) * (10 ** len(period) - 1))
    return rf"(\frac{{{value.p}}}{{{value.q}}})"


def _with_plain_symbols(text: str) -> str:
    """The parser takes `d x` for a differential, drops primes, and fails on `R_{\\odot}`."""
    text = re.sub(r"_\{\\(odot|oplus|ast|star|perp|max|min)\}", r"_{\1}", text)
    text = re.sub(r"'|\^\{\\prime\}", r"^{\\prime}", text)
    return re.sub(r"\\[a-zA-Z]+|_\{\w+\}|(d)", lambda m: r"\varpi " if m[1] else m[0], text)


@_or_none
def _same_expression(a: Any, b: Any, bound: Any, *, rounded: bool) -> bool:
    if not (isinstance(a, sympy.Expr) and isinstance(b, sympy.Expr)):
        return False
    a, b = (side.subs(sympy.Symbol("i"), sympy.I).doit() for side in (a, b))
    if a == b:
        return a.is_number is False or not a.has(sympy.nan, sympy.zoo)
    if a.is_number and b.is_number:
        return _close(a, b, bound, rounded=rounded)
    agreed = 0
    for x, y in _at_points(a, b):
        if not _close(x, y, 0, rounded=rounded):
            return False
        agreed += 1
    return agreed >= _POINTS_NEEDED or sympy.simplify(a - b) == 0


def _close(a: Any, b: Any, bound: Any, *, rounded: bool) -> bool:
    if not (a.is_Rational and b.is_Rational):
        a, b = a.evalf(_DIGITS), b.evalf(_DIGITS)
        bound += _ROUNDING * (min(abs(a), abs(b)) if a and b else 1)
    if rounded:
        bound += min(_DECIMAL_ABSOLUTE, _DECIMAL_RELATIVE * abs(b))
    return bool(a.is_finite and b.is_finite and abs(a - b) <= bound)


def _at_points(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """Give both sides' values at fixed points where both are defined.

    This settles what simplifying cannot, such as that floor((n+1)/2) is ceil(n/2).
    """
    symbols = sorted(a.free_symbols | b.free_symbols, key=str)
    signs_alternate = any(power.base == -1 for power in a.atoms(sympy.Pow) | b.atoms(sympy.Pow))
    whole = signs_alternate or a.has(*_OF_INTEGERS) or b.has(*_OF_INTEGERS)
    chance = random.Random(0)
    for count in range(_POINTS):
        if whole:
            values = [
                sympy.Integer(count + 2 + n * chance.randint(1, 9)) for n in range(len(symbols))
            ]
            chance.shuffle(values)
        else:
            low = -300 if count % 3 == 2 else 1
            values = [sympy.Rational(chance.randint(low, 700) or 1, 101) for _ in symbols]
        pair = [side.subs(dict(zip(symbols, values, strict=True))) for side in (a, b)]
        approximate = [value.evalf() for value in pair]
        in_domain = a.has(sympy.I) or b.has(sympy.I) or all(v.is_real for v in approximate)
        if in_domain and all(value.is_number and value.is_finite for value in approximate):
            yield pair[0], pair[1]


@_or_none
def _alike(answer: str, gold: str) -> bool:
    (kind, a), (gold_kind, b) = _one_sided(_parse(answer)), _one_sided(_parse(gold))
    ratio = sympy.simplify(a / b)
    if kind != gold_kind or not b.free_symbols or not ratio.is_number:
        return False
    return bool(ratio.is_nonzero if kind in ("==", "!=") else ratio.is_positive)


def _one_sided(relation: Relational) -> tuple[str, Any]:
    if relation.rel_op in (">", ">="):
        return relation.rel_op.replace(">", "<"), (relation.rhs - relation.lhs).doit()
    return relation.rel_op, (relation.lhs - relation.rhs).doit()
