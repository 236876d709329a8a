"""Reads JSON, JSON Lines, CSV, TSV, Parquet or a workbook as rows, going by its content."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ray_eval.core.errors import InputError
from ray_eval.core.row_errors import BadRows, RowError
from ray_eval.core.rows import Row, column_name, to_row
from ray_eval.data.delimited import delimited
from ray_eval.store.tables import open_parquet

# The bytes that binary formats begin with.
_PARQUET, ZIP, _OLD_WORKBOOK = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PARQUET_ROWS = 64
# So many characters are read to tell a file's format.
_START = 2**16
# A JSON array that is larger is streamed, since retrieval results run to gigabytes.
_STREAMED_BYTES = 2**24
_JSON = json.JSONDecoder()
# Files that were joined keep each one's BOM, and DOS ends a file with Ctrl-Z.
_NOT_PADDING = re.compile(r"[^\s\ufeff\x1a]")
# This does not match a title such as "[Draft] Questions".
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
    """Give the file's rows. A CSV's header is the first line with a column of `any_of`.

    JSON may hold the rows `under` a key. Tab-separated text may lack a header if its columns are
    named in `headless`. With `keep_spaces`, a cell keeps those that it begins with. Rows that
    cannot be read are passed over, and raised together at the end.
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
    """Tell whether the row repeats the header, as where files were joined end to end."""
    return len(row.cells) > 1 and all(
        isinstance(cell, str) and column_name(cell.lstrip("\ufeff")) == name
        for name, cell in row.cells.items()
    )


def _records(
    path: Path, any_of: Collection[str], under: str, headless: Sequence[str], keep_spaces: bool
) -> tuple[Iterator[tuple[str, Any]], bool]:
    """Return each record, or its error, with its place; and whether the format has types."""
    magic = read_bytes(path, 4)
    if magic == _PARQUET:
        return _parquet(read_bytes(path), path), True
    if magic == ZIP:
        from ray_eval.data.workbook import workbook_records  # openpyxl is slow to import

        return workbook_records(read_bytes(path), path, any_of), False
    if magic == _OLD_WORKBOOK:
        raise InputError(f"{path} is an .xls or a locked workbook. Save it as plain .xlsx or CSV.")
    if is_json(path):
        return json_records(path, under), True
    text = read_text(path, newline="")
    found = delimited(text, path, any_of, headless, keep_spaces) if text.strip() else iter(())
    return found, False


def _parquet(data: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    try:
        batches = open_parquet(pa.BufferReader(data), str(path)).iter_batches(_PARQUET_ROWS)
        records = (record for batch in batches for record in _widened(batch).to_pylist())
        for number, record in enumerate(records, 1):
            yield f"row {number}", record
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from error


def _widened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Widen floats by way of text, or else a float32's 0.1 would be 0.10000000149."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def is_json(path: Path) -> bool:
    is_binary = read_bytes(path, 4) in (_PARQUET, ZIP, _OLD_WORKBOOK)
    return not is_binary and bool(_JSON_OPENING.match(read_text(path, _START)))


def json_records(path: Path, under: str) -> Iterator[tuple[str, Any]]:
    """Give each record and its place. A list, by itself or `under` a key, stands for its items."""
    streamed = 0
    if read_text(path, _START).lstrip().startswith("["):
        if _is_large(path):
            import ijson

            # Python's parser goes on from an error: it takes NaN, and names the line of a fault.
            with suppress(ijson.JSONError), _open_text(path) as file:
                pieces = ijson.from_iter(iter(lambda: file.read(_START).encode(), b""))
                for found in _numbered(ijson.items(pieces, "item", use_float=True)):
                    streamed += 1
                    yield found
                return
        whole_lines = 0
    else:
        first_lines = islice((text for _, text in _json_lines(path) if text), 3)
        whole_lines = sum(it.startswith("{") and it.endswith("}") for it in first_lines)
    # Line by line, a bad record hides none of the others.
    for line, text in _json_lines(path) if whole_lines > 1 else [(1, read_text(path))]:
        for place, value in _json_values(text, path, line):
            items = value.get(under) if isinstance(value, dict) else value
            if isinstance(items, list):
                yield from islice(_numbered(items), streamed, None)
            else:
                yield place, value
            streamed = 0


def _is_large(path: Path) -> bool:
    with _open(path) as file:
        file.seek(_STREAMED_BYTES)
        return bool(file.read(1))


def _numbered(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"item {number}", item) for number, item in enumerate(items, 1))


def _json_lines(path: Path) -> Iterator[tuple[int, str]]:
    with _open_text(path) as file:
        yield from ((number, line.rstrip()) for number, line in enumerate(file, 1))


def _json_values(text: str, path: Path, line: int) -> Iterator[tuple[str, Any]]:
    """Give the values that follow one another in the text, up to an error if there is one."""
    first, end = line, 0
    while start := _NOT_PADDING.search(text, end):
        line += text.count("\n", end, start.start())
        try:
            value, end = _JSON.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError) as error:
            line = first + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
            cause = getattr(error, "msg", "it is nested too deeply")
            yield "", RowError(f"{path}, line {line}: not valid JSON ({cause}). Mend that line.")
            return
        yield f"line {line}", value
        line += text.count("\n", start.start(), end)


@contextmanager
def _open(path: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    """Open a file that may be gzipped, and explain what goes wrong while it is read."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error


@contextmanager
def _open_text(path: Path, newline: str | None = None) -> Iterator[io.TextIOBase]:
    with _open(path) as file:
        try:
            yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), newline=newline)
        except UnicodeError:
            # Only decoding all of it can tell the line at fault.
            decoded(read_bytes(path), path)
            raise


def decoded(data: bytes, path: Path) -> str:
    """Decode UTF-8, or the kind of Unicode that a BOM names. Legacy code pages are refused."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from error


def read_bytes(path: Path, limit: int = -1) -> bytes:
    with _open(path) as file:
        return file.read(limit)


def read_text(path: Path, limit: int = -1, newline: str | None = None) -> str:
    """Read up to `limit` characters. By default every line then ends in a line feed alone."""
    with _open_text(path, newline) as file:
        return file.read(limit)
