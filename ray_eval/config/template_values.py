"""How a row's cells behave inside a template, and the Jinja sandbox that reads them."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from operator import eq, ge, gt, le, lt, ne
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Undefined
from jinja2.filters import do_reverse
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ray_eval.core.errors import InputError, storable
from ray_eval.core.rows import Row, slug

_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
_TRUTHS = {"true": Decimal(1), "false": Decimal(0)}


class AmbiguousError(Exception):
    """The template does something to a cell that could mean two things."""


class _Empty(StrictUndefined):
    """A template may test for an empty cell, but not print it unawares."""

    __bool__ = Undefined.__bool__  # type: ignore[assignment]

    def __init__(self, name: object) -> None:
        super().__init__(hint=f"{name!r} is empty. Fill it in, or test it with `is defined`")

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return other in ("", None) or super().__eq__(other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other


def _unprintable(value: object) -> NoReturn:
    kinds: dict[type, str] = {_Fields: "an object", _Items: "a list"}
    kind = kinds.get(type(value), f"a {type(value).__name__}")
    raise AmbiguousError(f"it prints {kind}. Name a part of it, or use `| join` or `| tojson`")


class _Items(list[Any]):
    __str__ = _unprintable


class _Fields(dict[str, Any]):
    """An object, with its fields named as in the file. `in` and `get` find the filled ones."""

    __str__ = _unprintable

    def __init__(self, fields: Mapping[str, Any], written: object) -> None:
        super().__init__(fields)
        self.written = written
        self.by_slug = {slug(name): value for name, value in fields.items()}

    def __contains__(self, name: object) -> bool:
        return self.get(name, None) is not None

    def get(self, name: object, default: Any = "") -> Any:
        value = super().get(str(name), self.by_slug.get(slug(str(name)), ""))
        return default if value == "" else value


def _number(given: object) -> Decimal | None:
    text = str(given).lower() if isinstance(given, _Cell | int | float) else ""
    is_number = isinstance(given, int | float) or _NUMBER.fullmatch(text)
    return _TRUTHS[text] if text in _TRUTHS else Decimal(text) if is_number else None


def _compared(holds: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def compare(cell: str, other: object) -> bool:
        numbers = _number(cell), _number(other)
        is_text = None in numbers or (isinstance(other, str) and holds in (eq, ne))
        return holds(str(cell), other) if is_text else holds(*numbers)

    return compare


class _Cell(str):
    """Every cell is text, since a CSV has no types and `007` must print as it stands.

    It acts as the number, list or object that it spells wherever text would mislead: `n == 2` would
    be false, `n + n` would be 22, and a loop would go over characters.
    """

    __hash__ = str.__hash__
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_compared, (eq, ne, lt, le, gt, ge))

    cells: "Cells"
    path: str
    # The value with the type that the file gives it.
    written: object

    def container(self) -> Any:
        """Return the list or the object that the cell spells."""
        row = Row(self.cells.row.where, {self.path: str(self)})
        found = row.fields(self.path)
        # Text that is no list is its own only item.
        if found is None and (found := row.items(self.path)) == [self]:  # type: ignore[assignment]
            raise row.error(
                f"the prompt takes {self.path!r} for a list or an object. Write it as JSON."
            )
        return self.cells.seen(self.path, found)

    def items(self) -> Any:
        return self.container().items()

    def lower(self) -> str:
        """Keep a number a number, since `sort`, `min` and `max` compare what this gives."""
        return self.cells.text(self.path, super().lower(), self.written)

    def __iter__(self) -> Any:
        return iter(self.container())

    def __reversed__(self) -> Any:
        return reversed(self.container())

    def __getitem__(self, part: Any) -> Any:
        if (whole := _sized(self)) is not self:
            return whole[part]
        return self.cells.text(self.path, text := super().__getitem__(part), text)

    def __contains__(self, item: object) -> bool:
        whole = _sized(self)
        return item in (str(self) if whole is self else whole)

    def __bool__(self) -> bool:
        if _number(self) == 0:
            raise AmbiguousError(
                f"a cell that is tested holds {self}, which is filled in but not true. "
                "Test for the one with `is defined`, and for the other with `== true`"
            )
        return len(self) > 0

    def __add__(self, other: Any) -> Any:
        if isinstance(first := _sized(self), list) and isinstance(second := _sized(other), list):
            return first + second
        return str(self) + other if None in map(_number, (self, other)) else self._calculated(other)

    def __radd__(self, other: Any) -> Any:
        return other + (self.container() if isinstance(other, list) else str(self))

    def _calculated(self, other: object) -> NoReturn:
        raise AmbiguousError(
            f"the cell {self} is text. Calculate with `| int` or `| float`, or join with `~`"
        )

    __sub__ = __mul__ = __rmul__ = __truediv__ = _calculated


def _sized(value: Any) -> Any:
    """Unpack a list or an object that a file with no types holds as text, unless it is printed."""
    if isinstance(value, _Cell) and not (
        value.cells.row.typed or value.path in value.cells.printed
    ):
        with suppress(InputError):
            return value.container()
    return value


@dataclass(frozen=True)
class Cells:
    """A row's cells as a template sees them: text, lists, objects, or empty."""

    row: Row
    # The columns of a choice's options, in the order of their letters.
    options: Sequence[str]
    # The columns and fields that the template prints as they stand.
    printed: Collection[str]

    def of(self, column: str) -> Any:
        cell = self.seen(column, self.row.written(column))
        return _Empty(column) if cell == "" else cell

    def seen(self, path: str, value: Any) -> Any:
        if isinstance(value, list):
            return _Items(self.seen(f"{path}[]", item) for item in value)
        if isinstance(value, dict):
            return _Fields(self._fields(path, value), value)
        return self.text(path, replace(self.row, cells={path: value}).indented(path), value)

    def text(self, path: str, text: str, written: object) -> _Cell:
        cell = _Cell(text)
        cell.cells, cell.path, cell.written = self, path, written
        return cell

    def _fields(self, path: str, written: dict[Any, Any]) -> dict[str, Any]:
        """Options come first, and only this row's: Parquet gives each row the fields of all."""
        options, others = {}, {}
        for key, value in written.items():
            name = unicodedata.normalize("NFC", str(key).strip())
            seen = self.seen(inner := f"{path}.{slug(name)}", value)
            if inner not in self.options:
                others[name] = seen
            elif seen != "":
                options[self.options.index(inner)] = name, seen
        return dict(options[place] for place in sorted(options)) | others


def _to_json(value: Any, indent: int | None = None) -> str:
    """Write it as the file has it. Jinja's own filter sorts fields, and escapes `'`, `<` and é."""
    text = json.dumps(_as_written(_sized(value)), indent=indent, ensure_ascii=False, default=str)
    return unicodedata.normalize("NFC", storable(text))


def _as_written(value: Any) -> Any:
    if isinstance(value, _Fields) or (isinstance(value, _Cell) and _number(value) is not None):
        return value.written
    if isinstance(value, list | tuple):
        return [*map(_as_written, value)]
    if isinstance(value, dict):
        return {name: _as_written(inner) for name, inner in value.items()}
    return value


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a field named `items` or `values` to a mapping's method of that name."""
        if isinstance(obj, _Cell):
            is_method = hasattr(str, attribute) and not isinstance(_sized(obj), _Fields)
            obj = obj if is_method else obj.container()
        is_method = attribute in ("get", "items", "keys", "values")
        if isinstance(obj, _Fields) and is_method and attribute not in obj.by_slug:
            return super().getattr(obj, attribute)
        find = self.getitem if isinstance(obj, _Fields | _Empty) else super().getattr
        return find(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, _Cell):
            # A list's item may be indexed as text, as in `step[0]` for its first letter.
            obj = _sized(obj) if obj.path.endswith("[]") else obj.container()
        if isinstance(obj, _Fields):
            return obj.get(argument, _Empty(argument))
        # An empty object's fields are empty.
        return obj if isinstance(obj, _Empty) else super().getitem(obj, argument)


def _printed(value: Any) -> Any:
    # In `{{ book.title }}`, a field is meant, and not the method of text.
    if isinstance(owner := getattr(value, "__self__", None), _Cell):
        value = owner.container().get(value.__name__, _Empty(value.__name__))
    return value if isinstance(value, Undefined | str | int | float) else _unprintable(value)


JINJA = _Sandbox(undefined=StrictUndefined, finalize=_printed, trim_blocks=True, lstrip_blocks=True)
JINJA.filters |= {
    "tojson": _to_json,
    "items": lambda value: value.items(),
    "reverse": lambda value: do_reverse(_sized(value)),
    **dict.fromkeys(("count", "length"), lambda value: len(_sized(value))),
}
# Random text would differ from run to run.
del JINJA.globals["lipsum"], JINJA.filters["random"]
# These are given only where they are called, since a column may be named `range`.
FUNCTIONS, JINJA.globals = JINJA.globals, {}
