"""Collects what is wrong with a file's rows, so that one error names them all."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ray_eval.core.errors import InputError

T = TypeVar("T")

_LISTED = 50


class RowError(InputError):
    """Each of its arguments names a row and what is wrong with it."""

    def __str__(self) -> str:
        if len(self.args) == 1:
            return str(self.args[0])
        more = [f"and {len(self.args) - _LISTED:,} more"] if self.args[_LISTED:] else []
        return "\n  ".join([f"{len(self.args):,} rows are bad:", *self.args[:_LISTED], *more])


class BadRows:
    """Collects the errors of rows. Leaving its `with` block raises them together."""

    def __init__(self) -> None:
        self._problems: list[str] = []

    def add(self, error: RowError) -> None:
        self._problems += error.args

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """Map like the built-in, but go on past a bad row."""
        try:
            for arguments in zip(*columns, strict=False):
                try:
                    yield function(*arguments)
                except RowError as error:
                    self.add(error)
        except RowError as error:
            self.add(error)

    def __enter__(self) -> "BadRows":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RowError):
            self.add(error)
        # Any other complaint about the file may only follow from the rows that were left out.
        if self._problems and (error is None or isinstance(error, InputError)):
            raise RowError(*sorted(dict.fromkeys(self._problems), key=_place)) from None


def _place(problem: str) -> list[int]:
    return [int(number) for number in re.findall(r", (?:line|row|item) (\d+)", problem)[:1]]


def map_rows(function: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """Map like the built-in, but try every row before raising."""
    with BadRows() as bad:
        return list(bad.map(function, *columns))
