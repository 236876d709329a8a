"""Excel workbooks: the one sheet that has the header, found below any title."""

import io
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from ray_eval.core.errors import InputError, explain
from ray_eval.datasets.delimited import HEADER_LINES, column_name, refuse_twins

Table = list[list[Any]]


def workbook_records(data: bytes, path: Path, any_of: Collection[str]) -> Iterator[tuple[str, Any]]:
    sheets = _sheets(data, path)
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


def _sheets(data: bytes, path: Path) -> dict[str, Table]:
    try:
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), data_only=True)
    # A damaged file fails in the zip, XML or workbook reader, each with errors of its own.
    except Exception as error:
        raise InputError(
            f"{path} is a zip archive or a damaged workbook ({explain(error)}). "
            "Unpack it, or save its table as .xlsx or CSV."
        ) from error
    return {it.title: [[*map(_value, row)] for row in it.values] for it in book.worksheets}


def _value(cell: Any) -> Any:
    """As in a delimited file, a blank is empty text, and a line ends in a line feed alone."""
    if isinstance(cell, str):
        return unescape(cell).replace("\r\n", "\n")
    return "" if cell is None else cell


def _header(table: Table, any_of: Collection[str]) -> int | None:
    rows = enumerate(table[:HEADER_LINES], 1)
    return next((n for n, cells in rows if any(name in any_of for name in _names(cells))), None)


def _names(cells: list[Any]) -> list[str]:
    return [column_name(str(cell)) for cell in cells]
