"""Numbers between semicolons, which spreadsheets use where 3,142 is 3.142 and 1.200 is 1200."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

# Each with any sign, currency or unit.
_ONE_COMMA = re.compile(r"\D*\d{1,3},\d{3}\D*")
_ONE_POINT = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}\D*")
_DECIMAL_POINT = re.compile(r"\D*(?:\d[\d,]*|(?<!\w))\.\d+(?:[eE][-+]?\d+)?\D*")
# 3.142, and the 3.1420 that the error asks for: one mended row must not settle the others.
_NO_EVIDENCE = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}0?\D*")
# An interval, a point or a set.
_PAIR = re.compile(r"(?:(?<!\\)[(\[]|\\\{) ?-?\d+,\d")


class Regional(str):
    """A cell whose value, if it is a number, depends on where the file was saved."""


def with_regional_marked(
    found: Iterable[tuple[str, Any]],
) -> Iterator[tuple[str, Any]]:
    found = list(found)
    records = [(place, cells) for place, cells in found if isinstance(cells, dict)]
    # The errors of rows that could not be read.
    yield from (pair for pair in found if not isinstance(pair[1], dict))
    # A 2.5 settles its own column only, since another may hold ids such as 1.1.
    settled = {
        name
        for _, cells in records
        for name, it in cells.items()
        if _DECIMAL_POINT.fullmatch(result := _result(it)) and not _NO_EVIDENCE.fullmatch(result)
    }

    def marked(name: str, text: str) -> str:
        result = _result(text)
        by_point = name not in settled and _ONE_POINT.fullmatch(result)
        # Worked solutions group thousands with a comma, as GSM8K's and MATH's do, in any file.
        by_comma = result == text and _ONE_COMMA.fullmatch(text) and not _PAIR.search(text)
        return Regional(text) if by_point or by_comma else text

    for place, cells in records:
        yield place, {name: marked(name, it) for name, it in cells.items()}


def _result(text: str) -> str:
    """The cell without its working, if it is a worked solution."""
    return text.rpartition("####")[2].rpartition(r"\boxed")[2]
