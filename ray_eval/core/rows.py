"""A row of a data file, whose cells read alike whichever format held them."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from ray_eval.core import limits
from ray_eval.core.errors import InputError, storable, storable_json
from ray_eval.core.row_errors import RowError

# How far down a header is looked for, below titles and blank lines.
HEADER_LINES = 20


def column_name(name: str) -> str:
    """Return a column's name as a row holds it."""
    return name.strip().lower()


def slug(name: str) -> str:
    """Return a column's name as a job has it: `Gold answer (EN)` is `gold_answer_en`."""
    words = re.split(r"[\s()\[\]/:?-]+", unicodedata.normalize("NFC", name).lower())
    return "_".join(filter(None, words))


def is_header(names: Iterable[str], any_of: Iterable[str]) -> bool:
    return not {*map(slug, any_of)}.isdisjoint(map(slug, names))


def refuse_twins(names: list[str], where: str) -> None:
    if twins := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{where}: two columns are named {twins[0]!r}. Rename one.")


# A single space is padding, and no indentation.
INDENTATION = re.compile(r"[ \t]{2,}|\t")
_FLAGS = {"true": True, "1": True, "false": False, "0": False, "": None}
# How spreadsheets may write -7, 3.5 and a failed formula. Read as they stand, they change value.
_SPREADSHEET_SPELLING = re.compile(r"\([\d.,]+\)|[\d.,]+-|-?[\d.]+,\d\d?|#[A-Z/0]+[!?]")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A list of texts as Python prints it, or as NumPy does, without commas.
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)+\]")
_PRINTED_ARRAY = re.compile(r"\[\s*(?:(?:True|False|\d+)(?:\s+|(?=\])))+\]")

_NUMPY_ARRAY = re.compile(rf"\barray\((\[(?:{_QUOTED}|[^\]'\"])*\])(?:,\s*dtype=[^()]+)?\)")


@dataclass(frozen=True)
class Row:
    where: str
    # The cells by column name in lower case. A nested object's fields are named `outer.inner`.
    cells: Mapping[str, Any]
    # The same, named and nested as in the file.
    record: Mapping[str, Any] = field(default_factory=dict, compare=False)
    # Whether its format has types, as JSON and Parquet do. A string is then just a string.
    typed: bool = False

    def text(self, column: str) -> str:
        """Return the cell as text. A null is empty."""
        if column not in self.cells:
            raise self.error(f"there is no {column!r}. It has: {', '.join(self.cells)}.")
        value = self.cells[column]
        if isinstance(value, list | bytes):
            raise self.error(f"{column!r} holds a {type(value).__name__}, where text is expected.")
        if isinstance(value, float):
            return "" if value != value else format(Decimal(repr(value)), "f").removesuffix(".0")
        return "" if value is None else storable(str(value))

    def optional(self, *names: str) -> str:
        """Return the cell as trimmed text in NFC, or empty text if there is no such column."""
        column = self.column(*names)
        return (
            unicodedata.normalize("NFC", self.text(column).strip()) if column in self.cells else ""
        )

    def flag(self, *names: str) -> bool | None:
        """Return the cell as true or false, or None if the row does not say."""
        if (written := self.optional(*names).lower()) not in _FLAGS:
            raise self.error(
                f"{self.column(*names)!r} is {written[:60]!r}. Write true or false, or nothing."
            )
        return _FLAGS[written]

    def filled(self, column: str, otherwise: str | None = None) -> str:
        """Return the cell as trimmed text in NFC. If the column is there, it must be filled."""
        if otherwise is not None and column not in self.cells:
            return otherwise
        if text := self.text(column).strip():
            return unicodedata.normalize("NFC", text)
        raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")

    def texts(self, column: str) -> list[str]:
        """Return a list's items, or else the one value. Only untyped text can hold a list."""
        items = self.cells.get(column)
        if not isinstance(items, list):
            items = [self.filled(column)] if self.typed else _listed(self.filled(column))
        if not items:
            raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")
        return [Row(self.where, {column: item}).filled(column) for item in items]

    def items(self, column: str) -> list[Any]:
        """Read a cell that must be a list. Text may hold one as JSON, or as Python prints it."""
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
        """Read a cell that may be one text, or a list."""
        cell = self.cells.get(column)
        return [cell] if self.typed and isinstance(cell, str) else self.items(column)

    def indented(self, column: str) -> str:
        """Read like `optional`, but keep the indentation of text that is no padded cell."""
        text = self.text(column)
        kept = without_margins(text) if self.typed or "\n" in text.strip() else text.strip()
        return unicodedata.normalize("NFC", kept)

    def lines(self, column: str) -> list[str]:
        """Return each item as trimmed text in NFC. Blank ones stay, so that positions line up."""
        texts = (Row(self.where, {column: item}).text(column) for item in self.items(column))
        return [unicodedata.normalize("NFC", text.strip()) for text in texts]

    def fields(self, column: str) -> dict[str, Any] | None:
        """Return the object that the cell spells as JSON or Python, or None if it spells none."""
        text = self.cells.get(column)
        if not (isinstance(text, str) and text.lstrip().startswith("{")):
            return None
        if not isinstance(record := _literal(_NUMPY_ARRAY.sub(r"\1", text.strip())), dict):
            raise self.error(f"{column!r} is an object that cannot be read. Save the file as JSON.")
        return record

    def unpacked(self, column: str) -> "Row":
        """Return the row with a cell for each of the column's `fields`."""
        if (fields := self.fields(column)) is None:
            return self
        return replace(self, cells=to_row(self.where, {**self.cells, column: fields}).cells)

    def written(self, column: str) -> Any:
        """Return the value as the file has it, given the slug of its column or of a field."""
        return _written_in(self.record, column)

    def json(self, column: str) -> Any:
        """Read a JSON value, or text that spells one as JSON or Python does. Empty text is null."""
        value = self.written(column)
        if isinstance(value, str):
            text = _NUMPY_ARRAY.sub(r"\1", value.strip())
            if (value := _literal(text)) is None and text not in ("", "null", "None"):
                raise self.error(f"{column!r} is not valid JSON. Mend the cell.")
        try:
            return storable_json(value)
        except (TypeError, ValueError) as error:
            raise self.error(f"{column!r} is no JSON value ({error}). Mend the cell.") from None

    def content(self, column: str) -> Any:
        """Return trimmed text in NFC, or a list or mapping of such. A null is empty text."""
        inner = (it.removeprefix(f"{column}.") for it in self.cells if it.startswith(f"{column}."))
        if names := [it.partition(".")[0] for it in inner]:
            return {name: self.content(f"{column}.{name}") for name in names}
        return self._plain(column, self.cells[column])

    def _plain(self, column: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(column, item) for item in value]
        if isinstance(value, dict):
            return {slug(str(name)): self._plain(column, item) for name, item in value.items()}
        return Row(self.where, {column: value}).optional(column)

    def column(self, *names: str) -> str:
        """Return the first of a column's names that the row has."""
        return next((name for name in names if name in self.cells), names[0])

    def check_number(self, column: str) -> None:
        """Refuse a cell that may hold a number alone, if a spreadsheet has respelled it."""
        self.check_separator(column)
        if _SPREADSHEET_SPELLING.fullmatch(text := self.text(column).strip()):
            raise self.error(
                f"{column!r} is {text!r}, which is ambiguous. Write numbers as -1234.5."
            )

    def check_separator(self, column: str) -> None:
        """Refuse a number or a formula whose value depends on where the file was saved."""
        if isinstance(cell := self.cells.get(column), RegionalText):
            raise self.error(
                f"{column!r} is {cell.strip()[-60:]!r}, which is ambiguous between semicolons. "
                "Write thousands as 1200, and three decimals with a fourth, as 1.2000."
            )

    def error(self, problem: str) -> RowError:
        return RowError(f"{self.where}: {problem}")


def without_margins(text: str) -> str:
    """Trim the text, but keep the indentation of its first line."""
    margin = text[: len(text) - len(text.lstrip())].rpartition("\n")[2]
    is_indented = text.strip() and INDENTATION.fullmatch(margin)
    return margin + text.strip() if is_indented else text.strip()


def _written_in(record: Mapping[str, Any], column: str) -> Any:
    """Return the column's value, or else the object that headers such as `column.inner` make."""
    own = next((value for name, value in record.items() if slug(str(name)) == column), None)
    if own is not None and own != "":
        return own
    outer, _, field = column.partition(".")
    if field and isinstance(holder := _written_in(record, outer), dict):
        return _written_in(holder, field)
    headers = ((*str(name).partition("."), value) for name, value in record.items())
    inner = {rest: value for outer, _, rest, value in headers if rest and slug(outer) == column}
    names = [name.partition(".")[0] for name in inner]
    return {name: _written_in(inner, slug(name)) for name in names} if names else own


def _literal(text: str) -> Any:
    """Parse JSON or a Python literal, and return None for anything else."""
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


class RegionalText(str):
    """A cell whose value, if it is a number, depends on where the file was saved."""


class RejoinedText(str):
    """A cell whose CRLFs are now line feeds, so that offsets into it may have moved."""


def with_line_feeds(cell: str) -> str:
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return text if len(text) == len(cell) else RejoinedText(text)


_ESCAPES = {"\a": r"\a", "\b": r"\b", "\f": r"\f", "\r": r"\r", "\t": r"\t", "\v": r"\v"}
_MANGLED = re.compile(
    "(?:\a(?:lpha|ngle|pprox)|\b(?:egin|eta|inom|oxed)|\f(?:orall|rac)|\right(?:arrow)?"
    "|\t(?:heta|imes)|\text(?=[{])|\vec)(?![a-z])"
)


def mangled_command(text: str) -> str:
    """Return the LaTeX command, if any, whose backslash JSON or YAML has taken for an escape."""
    found = _MANGLED.search(text)
    return _ESCAPES[found[0][0]] + found[0][1:] if found else ""
