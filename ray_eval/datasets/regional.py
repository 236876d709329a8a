"""Numbers between semicolons, which spreadsheets use where 3,142 is 3.142 and 1.200 is 1200."""

import re
from collections.abc import Iterable, Iterator

# Each with any sign, currency or unit.
_ONE_COMMA = re.compile(r"\D*\d{1,3},\d{3}\D*")
_ONE_POINT = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}\D*")
_DECIMAL_POINT = re.compile(r"\D*\d+\.\d+\D*")


class Regional(str):
    """A cell whose value, if it is a number, depends on where the file was saved."""


def with_regional_marked(
    records: Iterable[tuple[str, dict[str, str]]],
) -> Iterator[tuple[str, dict[str, str]]]:
    records = list(records)
    # A 2.5 settles its own column only, since another may hold ids such as 1.1.
    settled = {
        name
        for _, cells in records
        for name, it in cells.items()
        if _DECIMAL_POINT.fullmatch(it) and not _ONE_POINT.fullmatch(it)
    }

    def marked(name: str, text: str) -> str:
        may_group = name not in settled and _ONE_POINT.fullmatch(text)
        return Regional(text) if may_group or _ONE_COMMA.fullmatch(text) else text

    for place, cells in records:
        yield place, {name: marked(name, it) for name, it in cells.items()}
