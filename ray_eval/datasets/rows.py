"""Reads JSON Lines, a JSON array, CSV, TSV or Parquet as rows, telling them apart by content."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ray_eval.core.errors import InputError
from ray_eval.datasets.text import decode, read_bytes

_DELIMITERS = ",;\t|"
# How far down a header is looked for, below titles and blank lines.
_HEADER_LINES = 20
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff\x1a]*")
# How spreadsheets may write -7, 3.5 and a failed formula. Read as they stand, they change value.
_SPREADSHEET_SPELLING = re.compile(r"\([\d.,]+\)|[\d.,]+-|-?[\d.]+,\d\d?|#[A-Z/0]+[!?]")
_JSON = json.JSONDecoder()


@dataclass(frozen=True)
class Row:
    where: str
    # By column name in lower case. A nested object's fields are named `outer.inner`.
    cells: Mapping[str, Any]

    def text(self, column: str) -> str:
        """The cell as text. A null is empty."""
        if column not in self.cells:
            raise self.error(f"there is no {column!r}. It has: {', '.join(self.cells)}.")
        value = self.cells[column]
        if isinstance(value, list | bytes):
            raise self.error(f"{column!r} holds a {type(value).__name__}, where text is expected.")
        if isinstance(value, float):
            return "" if value != value else format(Decimal(repr(value)), "f").removesuffix(".0")
        # JSON can spell half of a surrogate pair, which no encoder accepts.
        return "" if value is None else str(value).encode(errors="replace").decode()

    def filled(self, column: str) -> str:
        """The cell as trimmed text in NFC, which must not be empty."""
        if text := self.text(column).strip():
            return unicodedata.normalize("NFC", text)
        raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")

    def check_number(self, column: str) -> None:
        """For a cell that may hold a number alone."""
        if _SPREADSHEET_SPELLING.fullmatch(text := self.text(column).strip()):
            raise self.error(
                f"{column!r} is {text!r}, which is ambiguous. Write numbers as -1234.5."
            )

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def column_name(name: str) -> str:
    return name.strip().lower()


def read_rows(path: Path, any_of: Collection[str]) -> list[Row]:
    """The file's rows. A delimited file's header is the first line with a column of `any_of`."""
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        records = _parquet(data, path)
    elif data.startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a workbook or a zip archive. Save its table as CSV.")
    elif (text := decode(data, path)).lstrip().startswith(("{", "[")):
        records = _json(text, path)
    else:
        records = _delimited(text, path, any_of) if text.strip() else iter(())
    rows = [_row(f"{path}, {place}", record) for place, record in records]
    if not rows:
        raise InputError(f"{path} has no rows. Check that it was written whole.")
    return rows


def _row(where: str, record: Any) -> Row:
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected an object with named fields.")
    pairs = list(_flatten(record))
    _refuse_twins([name for name, _ in pairs], where)
    return Row(where, dict(pairs))


def _flatten(record: dict[str, Any], outer: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{outer}{column_name(name)}.")
        else:
            yield outer + column_name(name), value


def _refuse_twins(names: list[str], where: str) -> None:
    if twins := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{where}: two columns are named {twins[0]!r}. Rename one.")


def _parquet(data: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from error
    for number, record in enumerate(table.to_pylist(), 1):
        yield f"row {number}", record


def _json(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Values one after another, which covers JSON Lines, indented records and one array."""
    position, line = 0, 1
    while gap := _BETWEEN_RECORDS.match(text, position):
        if (start := gap.end()) == len(text):
            return
        line += text.count("\n", position, start)
        try:
            value, position = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Mend that line."
            ) from error
        if isinstance(value, list):
            yield from ((f"item {number}", record) for number, record in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start, position)


def _delimited(text: str, path: Path, any_of: Collection[str]) -> Iterator[tuple[str, Any]]:
    lines = io.StringIO(text).readlines()
    above, delimiter, header = _header(lines, path, any_of)
    _refuse_twins(header, f"{path}, line {above}")
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(lines[above:], delimiter=delimiter, strict=True, skipinitialspace=True)
    place = f"line {above + 1}"
    try:
        for cells in reader:
            # A lone `""` is an empty value. Any other line without text is padding.
            if cells == [""] == [""] * len(header) or any(cell.strip() for cell in cells):
                if not len(_trimmed(cells)) <= len(header) <= len(cells):
                    raise csv.Error(f"{len(cells)} cells under {len(header)} columns")
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}
            place = f"line {above + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{path}, {place}: {error}. Put double quotes around a cell that holds "
            f"{delimiter!r} or a line break, and double each quote inside it."
        ) from error


def _header(lines: list[str], path: Path, any_of: Collection[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_HEADER_LINES], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [column_name(cell) for cell in cells]
            if any(name in any_of for name in names):
                return number, delimiter, _trimmed(names)
    raise InputError(
        f"{path} has no column named {' or '.join(map(repr, any_of))}; "
        f"its first line is {lines[0].strip()[:80]!r}. Add or mend the header."
    )


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that a spreadsheet leaves at the end of a line."""
    last = max((index for index, cell in enumerate(cells) if cell.strip()), default=-1)
    return cells[: last + 1]
