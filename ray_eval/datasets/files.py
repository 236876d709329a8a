"""Reads JSON Lines, a JSON array, CSV, TSV, Parquet or a workbook as rows, going by content."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ray_eval.core.errors import InputError
from ray_eval.datasets.bad_rows import BadRows, RowError
from ray_eval.datasets.delimited import delimited
from ray_eval.datasets.header import column_name
from ray_eval.datasets.json_stream import json_records
from ray_eval.datasets.rows import Row, to_row
from ray_eval.datasets.text import blocks, decoded
from ray_eval.store.tables import open_parquet

_PARQUET_ROWS = 64
# Not a title such as "[Draft] Questions".
_JSON_OPENING = re.compile(r"\s*(?:\{|\[(?![^\W\d][\w -]*\]))")
_TOTAL = re.compile(r"(?:Grand [Tt]otal|Totals?|TOTAL|Sum|Tổng(?: cộng)?|合计|总计):?")


def read_rows(
    path: Path,
    any_of: Collection[str],
    *,
    under: str = "",
    headless: Sequence[str] = (),
    keep_spaces: bool = False,
) -> Iterator[Row]:
    """The file's rows. A delimited file's header is the first line with a column of `any_of`.

    JSON may hold the rows `under` a key. Tab-separated text may lack a header if its columns are
    named in `headless`. With `keep_spaces`, a cell keeps those that it begins with. JSON is
    streamed, since retrieval results run to gigabytes. Rows that cannot be read are passed over,
    and raised together at the end.
    """
    records, typed = _records(path, any_of, under, headless, keep_spaces)

    def to_row_at(found: tuple[str, Any]) -> Row:
        place, record = found
        if isinstance(record, RowError):
            raise record
        return to_row(f"{path}, {place}", record, typed=typed)

    row = None
    with BadRows() as bad:
        for found in bad.map(to_row_at, records):
            if typed or not _repeats_header(found):
                yield (row := found)
        if row is None:
            raise InputError(f"{path} has no rows. Check that it was written whole.")
        first, *others = [*row.cells.values()] or [None]
        if others and not typed and _TOTAL.fullmatch(str(first).strip()):
            raise row.error(
                "the last row looks like a total. Remove it, or move it up if it is data."
            )


def _repeats_header(row: Row) -> bool:
    """As where files have been joined end to end."""
    return len(row.cells) > 1 and all(
        isinstance(cell, str) and column_name(cell.lstrip("\ufeff")) == name
        for name, cell in row.cells.items()
    )


def _records(
    path: Path, any_of: Collection[str], under: str, headless: Sequence[str], keep_spaces: bool
) -> tuple[Iterator[tuple[str, Any]], bool]:
    """Each record, or its error, with its place; and whether the format has types."""
    content = blocks(path)
    start = next(content, b"")
    content = chain([start], content)
    if start.startswith(b"PAR1"):
        return _parquet(b"".join(content), path), True
    if start.startswith(b"PK\x03\x04"):
        from ray_eval.datasets.workbook import workbook_records  # openpyxl is slow to import

        return workbook_records(b"".join(content), path, any_of), False
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an .xls or a locked workbook. Save it as plain .xlsx or CSV.")
    if _JSON_OPENING.match(next(decoded(iter([start]), path))):
        return json_records(decoded(content, path), path, under), True
    text = "".join(decoded(content, path, any_ending=False))
    found = delimited(text, path, any_of, headless, keep_spaces) if text.strip() else iter(())
    return found, False


def _parquet(data: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    try:
        batches = open_parquet(data, str(path)).iter_batches(_PARQUET_ROWS)
        records = (record for batch in batches for record in _widened(batch).to_pylist())
        for number, record in enumerate(records, 1):
            yield f"row {number}", record
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from error


def _widened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """By way of text, or else a float32's 0.1 would be 0.10000000149."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
