"""All that a model's program can call. Each ends soon on numbers of the size that is allowed."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

_MAX_BITS = 4096
# Of the k in factorial(k), comb(n, k) and round(x, k), whose time grows with its value.
_MAX_COUNT = 500
_TOO_LARGE = f"a number exceeds {_MAX_BITS:,} bits"


def bounded(value: Any) -> Any:
    """A whole fraction becomes an integer, so that it can count and index."""
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("not a number")
    if isinstance(value, int | Fraction) and _bits(value) > _MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return int(value) if isinstance(value, Fraction) and value.denominator == 1 else value


def _bits(number: int | Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int) or not isinstance(base, int | Fraction):
        return math.pow(base, exponent)
    if abs(exponent) * (_bits(base) - 1) > _MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return Fraction(base) ** exponent


def _count(k: Any) -> Any:
    if abs(k) > _MAX_COUNT:
        raise OverflowError(_TOO_LARGE)
    return k


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: (Fraction(a) if isinstance(a, int) else a) / b,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FROM_MATH = (
    "sqrt isqrt cbrt floor ceil gcd log log2 log10 exp hypot isclose "
    "sin cos tan asin acos atan atan2 degrees radians"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    **{f.__name__: f for f in (abs, min, max, len, int, divmod, all, any, range, sorted, list)},
    "factorial": lambda k: math.factorial(_count(k)),
    "comb": lambda n, k: math.comb(n, _count(k)),
    "perm": lambda n, k: math.perm(n, _count(k)),
    "round": lambda x, k=0: round(x, _count(k)) if k else round(x),
    "pow": _power,
    "fabs": abs,
    "float": lambda x: float(x) if isinstance(x, str) else +x,
    "set": lambda items: sorted(set(items)),
    "enumerate": lambda *arguments: list(enumerate(*arguments)),
    "zip": lambda *lists: list(zip(*lists, strict=False)),
}
# These go item by item, so that each partial result is checked.
FOLDS: dict[str, tuple[Callable[..., Any], int]] = {
    "sum": (operator.add, 0),
    "prod": (operator.mul, 1),
    "lcm": (math.lcm, 1),
}
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
