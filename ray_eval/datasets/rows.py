"""Reads JSON Lines, a JSON array, CSV, TSV, Parquet or a workbook as rows, going by content."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ray_eval.core import limits
from ray_eval.core.errors import InputError
from ray_eval.datasets.delimited import column_name, delimited, refuse_twins
from ray_eval.datasets.json_stream import json_records
from ray_eval.datasets.text import blocks, decoded
from ray_eval.store.tables import open_parquet

_PARQUET_ROWS = 64
# How spreadsheets may write -7, 3.5 and a failed formula. Read as they stand, they change value.
_SPREADSHEET_SPELLING = re.compile(r"\([\d.,]+\)|[\d.,]+-|-?[\d.]+,\d\d?|#[A-Z/0]+[!?]")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# As Python prints a list, and as NumPy does, without commas.
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)+\]")
_PRINTED_ARRAY = re.compile(r"\[\s*(?:(?:True|False|\d+)(?:\s+|(?=\])))+\]")

_NUMPY_ARRAY = re.compile(rf"\barray\((\[(?:{_QUOTED}|[^\]'\"])*\])(?:,\s*dtype=[^()]+)?\)")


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

    def texts(self, column: str) -> list[str]:
        """The items of a list, or of a list's printed form; else the one value. None is empty."""
        items = self.cells.get(column)
        if not isinstance(items, list):
            items = _listed(self.filled(column))
        if not items:
            raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")
        return [Row(self.where, {column: item}).filled(column) for item in items]

    def items(self, column: str) -> list[Any]:
        """A list of any values, which a delimited file holds as JSON or as Python prints it."""
        if isinstance(items := self.cells.get(column), list):
            return items
        text = self.text(column).strip()
        if _PRINTED_LIST.fullmatch(text) and "\\u" not in text:
            return _listed(text)
        if _PRINTED_ARRAY.fullmatch(text):
            text = f"[{', '.join(text[1:-1].split())}]"
        if text.startswith("[") and isinstance(items := _literal(text), list):
            return items
        if text.startswith("[{"):
            raise self.error(f"{column!r} is a list that cannot be read. Save the file as JSON.")
        return [self.cells[column]] if text else []

    def lines(self, column: str) -> list[str]:
        """Each item as trimmed text in NFC. Blank ones stay, so that positions line up."""
        texts = (Row(self.where, {column: item}).text(column) for item in self.items(column))
        return [unicodedata.normalize("NFC", text.strip()) for text in texts]

    def unpacked(self, column: str) -> "Row":
        """With the fields of an object that a delimited file holds as JSON or Python."""
        text = self.cells.get(column)
        if not (isinstance(text, str) and text.lstrip().startswith("{")):
            return self
        if not isinstance(record := _literal(_NUMPY_ARRAY.sub(r"\1", text.strip())), dict):
            raise self.error(f"{column!r} is an object that cannot be read. Save the file as JSON.")
        return to_row(self.where, {**self.cells, column: record})

    def column(self, *names: str) -> str:
        """The first of a column's names that the row has."""
        return next((name for name in names if name in self.cells), names[0])

    def check_number(self, column: str) -> None:
        """For a cell that may hold a number alone."""
        if _SPREADSHEET_SPELLING.fullmatch(text := self.text(column).strip()):
            raise self.error(
                f"{column!r} is {text!r}, which is ambiguous. Write numbers as -1234.5."
            )

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def _literal(text: str) -> Any:
    """None if it is neither JSON nor Python."""
    for parse in (json.loads, ast.literal_eval):
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError, TypeError):
            return parse(text)
    return None


def _listed(text: str) -> list[Any]:
    if not _PRINTED_LIST.fullmatch(text):
        return [text]
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        items = re.findall(_QUOTED, text)
        return [ast.literal_eval(item) if "\\" in item else item[1:-1] for item in items]
    return [text]


def read_rows(
    path: Path,
    any_of: Collection[str],
    *,
    under: str = "",
    headless: Sequence[str] = (),
    verbatim: bool = False,
) -> Iterator[Row]:
    """The file's rows. A delimited file's header is the first line with a column of `any_of`.

    JSON may hold the rows `under` a key. Tab-separated text may lack a header if its columns are
    named in `headless`. With `verbatim`, a cell keeps the spaces that it begins with. JSON is
    streamed, since retrieval results run to gigabytes.
    """
    place = None
    for place, record in _records(path, any_of, under, headless, verbatim):
        yield to_row(f"{path}, {place}", record)
    if place is None:
        raise InputError(f"{path} has no rows. Check that it was written whole.")


def _records(
    path: Path, any_of: Collection[str], under: str, headless: Sequence[str], verbatim: bool
) -> Iterator[tuple[str, Any]]:
    content = blocks(path)
    start = next(content, b"")
    content = chain([start], content)
    if start.startswith(b"PAR1"):
        return _parquet(b"".join(content), path)
    if start.startswith(b"PK\x03\x04"):
        from ray_eval.datasets.workbook import workbook_records  # openpyxl is slow to import

        return workbook_records(b"".join(content), path, any_of)
    pieces = decoded(content, path)
    opening = next(pieces)
    if opening.lstrip().startswith(("{", "[")):
        return json_records(chain([opening], pieces), path, under)
    text = opening + "".join(pieces)
    return delimited(text, path, any_of, headless, verbatim) if text.strip() else iter(())


def to_row(where: str, record: Any) -> Row:
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected an object with named fields.")
    if (size := _characters(record)) > limits.ROW_CHARACTERS:
        raise InputError(
            f"{where}: the row has {size:,} characters, and the limit is "
            f"{limits.ROW_CHARACTERS:,}. Look for a quote that is never closed, or shorten it."
        )
    pairs = list(_flatten(record))
    refuse_twins([name for name, _ in pairs], where)
    return Row(where, dict(pairs))


def _characters(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return 1


def _flatten(record: dict[str, Any], outer: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{outer}{column_name(name)}.")
        else:
            yield outer + column_name(name), value


def _parquet(data: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    try:
        batches = open_parquet(data, str(path)).iter_batches(_PARQUET_ROWS)
        for number, record in enumerate((row for it in batches for row in it.to_pylist()), 1):
            yield f"row {number}", record
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from error
