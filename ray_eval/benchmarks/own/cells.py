"""A row's cells as a template sees them: text, lists, objects, or empty."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Undefined

from ray_eval.benchmarks.own.literals import AmbiguousError, Literal, literal_or_text
from ray_eval.benchmarks.own.usage import Usage
from ray_eval.core.errors import InputError
from ray_eval.core.rows import Row, slug


class Empty(StrictUndefined):
    """A template may test for an empty cell, but not print it unawares."""

    __bool__ = Undefined.__bool__  # type: ignore[assignment]

    def __init__(self, name: object) -> None:
        super().__init__(hint=f"{name!r} is empty. Fill it in, or test it with `is defined`")

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return other in ("", None) or super().__eq__(other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other


def unprintable(value: object) -> NoReturn:
    kinds: dict[type, str] = {Fields: "an object", _Items: "a list"}
    kind = kinds.get(type(value), f"a {type(value).__name__}")
    raise AmbiguousError(f"it prints {kind}. Name a part of it, or use `| join` or `| tojson`")


class _Items(list[Any]):
    __str__ = unprintable


class Fields(dict[str, Any]):
    """An object, with its fields named as in the file. `in` and `get` find the filled ones."""

    __str__ = unprintable

    def __init__(self, fields: Mapping[str, Any], written: object) -> None:
        super().__init__(fields)
        self.written = written
        self.by_slug = {slug(name): value for name, value in fields.items()}

    def __contains__(self, name: object) -> bool:
        return self.get(name, None) is not None

    def get(self, name: object, default: Any = "") -> Any:
        value = super().get(str(name), self.by_slug.get(slug(str(name)), ""))
        return default if value == "" else value


@dataclass(frozen=True)
class Cells:
    row: Row
    usage: Usage
    # The columns of a choice's options, in the order of their letters.
    options: Sequence[str]

    def of(self, column: str) -> Any:
        cell = self._seen(column, _written_in(self.row.record, column))
        return Empty(column) if cell == "" else cell

    def _seen(self, path: str, value: Any) -> Any:
        if isinstance(value, str) and value.strip():
            value = self._unpacked(path, value)
        if isinstance(value, list):
            return _Items(self._seen(f"{path}[]", item) for item in value)
        if isinstance(value, dict):
            return Fields(self._fields(path, value), value)
        return literal_or_text(replace(self.row, cells={path: value}).indented(path), value)

    def _fields(self, path: str, written: dict[Any, Any]) -> dict[str, Any]:
        """Options come first, and only this row's: Parquet gives each row the fields of all."""
        options, others = {}, {}
        for key, value in written.items():
            name = unicodedata.normalize("NFC", str(key).strip())
            seen = self._seen(inner := f"{path}.{slug(name)}", value)
            if inner not in self.options:
                others[name] = seen
            elif seen != "":
                options[self.options.index(inner)] = name, seen
        return dict(options[place] for place in sorted(options)) | others

    def _unpacked(self, path: str, text: str) -> Any:
        """A delimited file holds a list or an object as text, whose items would be characters."""
        if path in self.usage.containers:
            return _container(self.row.where, path, text)
        if path in self.usage.measured and not self.row.typed:
            with suppress(InputError):
                return _container(self.row.where, path, text)
        return text


def to_json(value: Any, indent: int | None = None) -> str:
    """As the file has it. Jinja's own is for HTML: it sorts fields, and escapes `'`, `<` and é."""
    text = json.dumps(_as_written(value), indent=indent, ensure_ascii=False, default=str)
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def _written_in(record: Mapping[str, Any], column: str) -> Any:
    """The column's value; if it has none, the object that headers such as `column.inner` make."""
    own = next((value for name, value in record.items() if slug(str(name)) == column), None)
    if own is not None and own != "":
        return own
    headers = ((*str(name).partition("."), value) for name, value in record.items())
    inner = {rest: value for outer, _, rest, value in headers if rest and slug(outer) == column}
    names = [name.partition(".")[0] for name in inner]
    return {name: _written_in(inner, slug(name)) for name in names} if names else own


def _container(where: str, path: str, text: str) -> Any:
    row = Row(where, {path: text})
    if (fields := row.fields(path)) is not None:
        return fields
    # Text that is no list is its own only item.
    if (items := row.items(path)) != [text]:
        return items
    raise row.error(f"the prompt takes {path!r} for a list or an object. Write it as JSON.")


def _as_written(value: Any) -> Any:
    if isinstance(value, Fields | Literal):
        return value.written
    if isinstance(value, list | tuple):
        return [*map(_as_written, value)]
    if isinstance(value, dict):
        return {name: _as_written(inner) for name, inner in value.items()}
    return value
