"""Excel workbooks: the one sheet that has the header, found below any title."""

import io
import re
import warnings
from collections.abc import Collection, Iterator
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from ray_eval.core.errors import InputError, explain
from ray_eval.core.rows import HEADER_LINES, column_name, is_header, refuse_twins, with_line_feeds

Table = list[list[Any]]

_PADDED = re.compile(r"0+(?:\.(0+))?(%?)")


def workbook_records(data: bytes, path: Path, any_of: Collection[str]) -> Iterator[tuple[str, Any]]:
    sheets = _sheets(data, path, any_of)
    headers = {title: row for title, table in sheets.items() if (row := _header(table, any_of))}
    if len(headers) != 1:
        raise InputError(
            f"{path} has {len(headers)} sheets with a column named "
            f"{' or '.join(map(repr, any_of))}, among {', '.join(sheets)}. It needs exactly one."
        )
    [(title, above)] = headers.items()
    table = sheets[title]
    names = _names(table[above - 1])
    refuse_twins(names, f"{path}, row {above}")
    for number, cells in enumerate(table[above:], above + 1):
        if any(str(cell).strip() for cell in cells):
            padded = [*cells, *[""] * len(names)]
            yield (
                f"row {number}",
                {name: it for name, it in zip(names, padded, strict=False) if name},
            )


def _sheets(data: bytes, path: Path, any_of: Collection[str]) -> dict[str, Table]:
    try:
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), data_only=True)
    # A damaged file fails in the zip, XML or workbook reader, each with errors of its own.
    except Exception as error:
        raise InputError(
            f"{path} is a zip archive or a damaged workbook ({explain(error)}). "
            "Unpack it, or save its table as .xlsx or CSV."
        ) from error
    return {sheet.title: _table(sheet, any_of) for sheet in book.worksheets}


def _table(sheet: Any, any_of: Collection[str]) -> Table:
    table = [[*map(_value, row)] for row in sheet.rows]
    filled = [any(cell != "" for cell in row) for row in table]
    # A cell that is merged down several rows, such as their passage, belongs to each.
    for merged in sheet.merged_cells.ranges:
        top, column = merged.min_row - 1, merged.min_col - 1
        if is_header(_names(table[top]), any_of):
            continue
        for row in range(top + 1, merged.max_row):
            if filled[row]:
                table[row][column] = table[top][column]
    return table


def _value(cell: Any) -> Any:
    """Read a cell as a CSV would have it: a blank is empty text, and lines end in a line feed."""
    value = cell.value
    if isinstance(value, str):
        return with_line_feeds(unescape(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    if type(value) in (int, float):
        return _as_shown(value, cell.number_format)
    return "" if value is None else value


def _as_shown(number: float, form: str) -> str | float:
    """007, 1.10 or 12.5%, but never rounded."""
    if not (padded := _PADDED.fullmatch(form)):
        return number
    decimals, percent = padded.groups("")
    exact = Decimal(repr(number)) * (100 if percent else 1)
    digits = f"{abs(exact):0{len(form) - len(percent)}.{len(decimals)}f}"
    if Decimal(digits) == abs(exact):
        return f"{'-' if exact < 0 else ''}{digits}{percent}"
    return f"{exact.normalize():f}%" if percent else number


def _header(table: Table, any_of: Collection[str]) -> int | None:
    rows = enumerate(table[:HEADER_LINES], 1)
    return next((n for n, cells in rows if is_header(_names(cells), any_of)), None)


def _names(cells: list[Any]) -> list[str]:
    return [column_name(str(cell)) for cell in cells]
