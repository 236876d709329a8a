"""Columns by the names that a definition gives them, whatever their case and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from ray_eval.core.rows import Row, mangled_command, slug
from ray_eval.scoring.parsing.markup import narrow

_FAILED_FORMULA = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")


def within(name: str, column: str) -> bool:
    """Whether it is that column, or a field of it."""
    return f"{name}.".startswith(f"{column}.")


def keyword(text: str) -> str:
    """What stays the same when people type one label or subset in several ways."""
    folded = " ".join(narrow(unicodedata.normalize("NFC", text)).casefold().split())
    # A column of whole numbers may have been through a float type.
    return re.sub(r"^(-?\d+)\.0$", r"\1", folded.rstrip(".") or folded)


def spellings(texts: Iterable[str]) -> dict[str, str]:
    """By its `keyword`, each text's commonest spelling. The order of rows has no say."""
    counts = Counter(texts)
    rarest_first = sorted(sorted(counts, reverse=True), key=counts.__getitem__)
    return {keyword(text): text for text in rarest_first}


def narrowed(row: Row, columns: Collection[str]) -> Row:
    """With just those columns, and the fields of any object among them. An absent one is null."""
    cells: dict[str, Any] = {}
    for written, value in row.cells.items():
        name = slug(written)
        if any(within(name, column) for column in columns):
            if name in cells:
                raise row.error(f"two columns are named {name!r}. Rename one.")
            for item in value if isinstance(value, list) else [value]:
                _refuse_damaged(row, name, item if isinstance(item, str) else "")
            cells[name] = value
    absent = sorted(column for column in columns if column not in cells)
    return replace(row, cells=cells | dict.fromkeys(absent))


def _refuse_damaged(row: Row, column: str, text: str) -> None:
    if not row.typed and _FAILED_FORMULA.fullmatch(text.strip()):
        raise row.error(f"{column!r} is {text}, a formula that failed. Mend the cell.")
    if command := mangled_command(text):
        raise row.error(f"in {column!r}, {command} was read as an escape. Double each backslash.")


def unpacked(row: Row, columns: Collection[str]) -> Row:
    """With the fields of each object that a delimited file holds as text, if one is named."""
    for written in list(row.cells):
        if any(column.startswith(f"{slug(written)}.") for column in columns):
            row = row.unpacked(written)
    return row


def value_of(row: Row, column: str) -> Any:
    """Trimmed text in NFC, or a list or mapping of such. A null is empty text."""
    fields = [
        name.removeprefix(f"{column}.") for name in row.cells if name.startswith(f"{column}.")
    ]
    if fields:
        names = (field.partition(".")[0] for field in fields)
        return {name: value_of(row, f"{column}.{name}") for name in names}
    return _plain(row, column, row.cells[column])


def _plain(row: Row, column: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(row, column, item) for item in value]
    if isinstance(value, dict):
        return {slug(str(name)): _plain(row, column, item) for name, item in value.items()}
    return Row(row.where, {column: value}).optional(column)
