"""CSV and its kin, with the header found below any title, and the delimiter found by the header."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ray_eval.core.errors import InputError

_DELIMITERS = ",;\t|"
# How far down a header is looked for, below titles and blank lines.
HEADER_LINES = 20
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def column_name(name: str) -> str:
    return name.strip().lower()


def refuse_twins(names: list[str], where: str) -> None:
    if twins := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{where}: two columns are named {twins[0]!r}. Rename one.")


def delimited(
    text: str, path: Path, any_of: Collection[str], headless: Sequence[str], verbatim: bool
) -> Iterator[tuple[str, Any]]:
    lines = io.StringIO(text).readlines()
    if found := _header(lines, any_of):
        above, delimiter, _ = found
        # Spaces after a delimiter are a file's own style only if its header has them too.
        padded = not verbatim or f"{delimiter} " in lines[above - 1]
        return _records(lines, path, *found, padded)
    if headless and "\t" in text:
        return _records(list(map(_requoted, lines)), path, 0, "\t", list(headless), padded=True)
    raise InputError(
        f"{path} has no column named {' or '.join(map(repr, any_of))}; "
        f"its first line is {lines[0].strip()[:80]!r}. Add or mend the header."
    )


def _requoted(line: str) -> str:
    """Plain tab-separated text has no quoting, so a cell may begin with a quotation."""
    cells = line.rstrip("\n").split("\t")
    bare = (cell.replace('"', '""') for cell in cells)
    pairs = zip(cells, bare, strict=True)
    return (
        "\t".join(cell if _QUOTED.fullmatch(cell) else f'"{text}"' for cell, text in pairs) + "\n"
    )


def _records(
    lines: list[str], path: Path, above: int, delimiter: str, header: list[str], padded: bool
) -> Iterator[tuple[str, Any]]:
    refuse_twins(header, f"{path}, line {above}")
    csv.field_size_limit(max(sum(map(len, lines)), csv.field_size_limit()))
    reader = csv.reader(lines[above:], delimiter=delimiter, strict=True, skipinitialspace=padded)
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


def _header(lines: list[str], any_of: Collection[str]) -> tuple[int, str, list[str]] | None:
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [column_name(cell) for cell in cells]
            if any(name in any_of for name in names):
                return number, delimiter, _trimmed(names)
    return None


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that a spreadsheet leaves at the end of a line."""
    last = max((index for index, cell in enumerate(cells) if cell.strip()), default=-1)
    return cells[: last + 1]
