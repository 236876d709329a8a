"""Cells in a template that spell a number or a truth value.

Every cell is text, since a CSV has no types and `007` must print as it stands. But a template's
author thinks of `2` as a number, and text would make `n == 2` false and `n + n` 22.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from operator import ge, gt, le, lt
from typing import Any, NoReturn

_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
_TRUTHS = {"true": Decimal(1), "false": Decimal(0)}


class AmbiguousError(Exception):
    pass


def literal_or_text(text: str, written: object) -> str:
    return Literal(text, written) if _NUMBER.fullmatch(text) or text.lower() in _TRUTHS else text


def _value(given: object) -> Decimal | None:
    if isinstance(given, Literal | int | float):
        text = str(given).lower()
        return _TRUTHS[text] if text in _TRUTHS else Decimal(text)
    return None


def _ordered(holds: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def compare(cell: str, other: object) -> bool:
        value = _value(other)
        return holds(str(cell), other) if value is None else holds(_value(cell), value)

    return compare


class Literal(str):
    __hash__ = str.__hash__
    __lt__, __le__, __gt__, __ge__ = map(_ordered, (lt, le, gt, ge))
    # With the type that the file gives it.
    written: object

    def __new__(cls, text: str, written: object) -> "Literal":
        literal = super().__new__(cls, text)
        literal.written = written
        return literal

    def lower(self) -> "Literal":
        """`sort`, `min` and `max` compare what this gives."""
        return Literal(super().lower(), self.written)

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else _value(self) == _value(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        if not _value(self):
            raise AmbiguousError(
                f"a cell that is tested holds {self}, which is filled in but not true. "
                "Test for the one with `is defined`, and for the other with `== true`"
            )
        return True

    def __add__(self, other: str) -> str:
        return str(self) + other if _value(other) is None else self._calculated(other)

    def _calculated(self, other: object) -> NoReturn:
        raise AmbiguousError(
            f"the cell {self} is text. Calculate with `| int` or `| float`, or join with `~`"
        )

    __sub__ = __mul__ = __rmul__ = __truediv__ = _calculated
