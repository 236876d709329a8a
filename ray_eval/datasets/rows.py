"""A row of any file, whose cells read alike whichever format held them."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from ray_eval.core import limits
from ray_eval.datasets.bad_rows import RowError
from ray_eval.datasets.header import column_name, refuse_twins
from ray_eval.datasets.regional import Regional

# A single space is padding, and no indentation.
INDENTATION = re.compile(r"[ \t]{2,}|\t")
_FLAGS = {"true": True, "1": True, "false": False, "0": False, "": None}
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
    # The same, named and nested as in the file.
    record: Mapping[str, Any] = field(default_factory=dict, compare=False)
    # Whether its format has types, as JSON and Parquet do. A string is then just a string.
    typed: bool = False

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

    def optional(self, *names: str) -> str:
        """The cell as trimmed text in NFC. Empty if the row has no column of those names."""
        column = self.column(*names)
        return (
            unicodedata.normalize("NFC", self.text(column).strip()) if column in self.cells else ""
        )

    def flag(self, *names: str) -> bool | None:
        """None if the row does not say."""
        if (written := self.optional(*names).lower()) not in _FLAGS:
            raise self.error(
                f"{self.column(*names)!r} is {written[:60]!r}. Write true or false, or nothing."
            )
        return _FLAGS[written]

    def filled(self, column: str, otherwise: str | None = None) -> str:
        """The cell as trimmed text in NFC, which must not be empty if there is such a column."""
        if otherwise is not None and column not in self.cells:
            return otherwise
        if text := self.text(column).strip():
            return unicodedata.normalize("NFC", text)
        raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")

    def texts(self, column: str) -> list[str]:
        """A list's items, or else the one value. Only an untyped file holds a list as text."""
        items = self.cells.get(column)
        if not isinstance(items, list):
            items = [self.filled(column)] if self.typed else _listed(self.filled(column))
        if not items:
            raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")
        return [Row(self.where, {column: item}).filled(column) for item in items]

    def items(self, column: str) -> list[Any]:
        """For a cell that must be a list. Text may hold one as JSON, or as Python prints it."""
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

    def values(self, column: str) -> list[Any]:
        """For a cell that may be one text, or a list."""
        cell = self.cells.get(column)
        return [cell] if self.typed and isinstance(cell, str) else self.items(column)

    def indented(self, column: str) -> str:
        """Like `optional`, but it keeps the indentation of text that is no padded cell."""
        text = self.text(column)
        kept = without_margins(text) if self.typed or "\n" in text.strip() else text.strip()
        return unicodedata.normalize("NFC", kept)

    def lines(self, column: str) -> list[str]:
        """Each item as trimmed text in NFC. Blank ones stay, so that positions line up."""
        texts = (Row(self.where, {column: item}).text(column) for item in self.items(column))
        return [unicodedata.normalize("NFC", text.strip()) for text in texts]

    def fields(self, column: str) -> dict[str, Any] | None:
        """Of an object that a delimited file holds as JSON or Python. None if it holds none."""
        text = self.cells.get(column)
        if not (isinstance(text, str) and text.lstrip().startswith("{")):
            return None
        if not isinstance(record := _literal(_NUMPY_ARRAY.sub(r"\1", text.strip())), dict):
            raise self.error(f"{column!r} is an object that cannot be read. Save the file as JSON.")
        return record

    def unpacked(self, column: str) -> "Row":
        """With a cell for each of the column's `fields`."""
        if (fields := self.fields(column)) is None:
            return self
        return replace(self, cells=to_row(self.where, {**self.cells, column: fields}).cells)

    def column(self, *names: str) -> str:
        """The first of a column's names that the row has."""
        return next((name for name in names if name in self.cells), names[0])

    def check_number(self, column: str) -> None:
        """For a cell that may hold a number alone."""
        self.check_separator(column)
        if _SPREADSHEET_SPELLING.fullmatch(text := self.text(column).strip()):
            raise self.error(
                f"{column!r} is {text!r}, which is ambiguous. Write numbers as -1234.5."
            )

    def check_separator(self, column: str) -> None:
        """For a cell that holds a number or a formula."""
        if isinstance(cell := self.cells.get(column), Regional):
            raise self.error(
                f"{column!r} is {cell.strip()[-60:]!r}, which is ambiguous between semicolons. "
                "Write thousands as 1200, and three decimals with a fourth, as 1.2000."
            )

    def error(self, problem: str) -> RowError:
        return RowError(f"{self.where}: {problem}")


def without_margins(text: str) -> str:
    """Trimmed, but with the indentation of its first line."""
    margin = text[: len(text) - len(text.lstrip())].rpartition("\n")[2]
    is_indented = text.strip() and INDENTATION.fullmatch(margin)
    return margin + text.strip() if is_indented else text.strip()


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


def to_row(where: str, record: Any, *, typed: bool = False) -> Row:
    if not isinstance(record, dict):
        raise RowError(f"{where}: expected an object with named fields.")
    if (size := _characters(record)) > limits.ROW_CHARACTERS:
        raise RowError(
            f"{where}: the row has {size:,} characters, and the limit is "
            f"{limits.ROW_CHARACTERS:,}. Look for a quote that is never closed, or shorten it."
        )
    pairs = list(_flatten(record))
    refuse_twins([name for name, _ in pairs], where)
    return Row(where, dict(pairs), record, typed)


def _characters(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return 1


def _flatten(record: dict[str, Any], outer: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{outer}{column_name(str(name))}.")
        else:
            yield outer + column_name(str(name)), value
