"""CSV and its kin, with the header found below any title, and the delimiter found by the header."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ray_eval.core.errors import InputError
from ray_eval.core.row_errors import RowError
from ray_eval.core.rows import (
    HEADER_LINES,
    RegionalText,
    column_name,
    is_header,
    refuse_twins,
    with_line_feeds,
)

_DELIMITERS = ",;\t|"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def delimited(
    text: str, path: Path, any_of: Collection[str], headless: Sequence[str], keep_spaces: bool
) -> Iterator[tuple[str, Any]]:
    lines = io.StringIO(text, newline="").readlines()
    if found := _header(lines, any_of):
        above, delimiter, _ = found
        # Spaces after a delimiter are a file's own style only if its header has them too.
        padded = not keep_spaces or f"{delimiter} " in lines[above - 1]
        records = _records(lines, path, *found, padded)
        return with_regional_marked(records) if delimiter == ";" else records
    if headless and "\t" in text:
        return _records(list(map(_requoted, lines)), path, 0, "\t", list(headless), padded=True)
    raise InputError(
        f"{path} has no column named {' or '.join(map(repr, any_of))}; "
        f"its first line is {lines[0].strip()[:80]!r}. Add or mend the header."
    )


def _requoted(line: str) -> str:
    """Plain tab-separated text has no quoting, so a cell may begin with a quotation."""
    cells = line.rstrip("\r\n").split("\t")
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
    start = above

    def fault(cause: object) -> RowError:
        return RowError(
            f"{path}, line {start + 1}: {cause}. Give each column one cell. Put double quotes "
            f"around a cell that holds {delimiter!r}, a line break or a quote, and double each "
            "quote inside it."
        )

    try:
        for cells in reader:
            end = above + reader.line_num
            if delimiter == "\t" and _are_rows(lines[start:end], header):
                raise csv.Error(f"a quote joins the rows from here to line {end}")
            # A lone `""` is an empty value. Any other line without text is padding.
            if cells == [""] == [""] * len(header) or any(cell.strip() for cell in cells):
                pairs = zip(header, cells, strict=False)
                record = {name: with_line_feeds(it) for name, it in pairs if name}
                fits = len(_trimmed(cells)) <= len(header) <= len(cells)
                cause = f"{len(cells)} cells under {len(header)} columns"
                yield f"line {start + 1}", record if fits else fault(cause)
            start = end
    except csv.Error as error:
        raise fault(error) from error


def _are_rows(lines: list[str], header: list[str]) -> bool:
    """Tell whether each of one record's lines has the tabs of a row, and is no indented code."""
    whole = (it.count("\t") == len(header) - 1 and it[0] != "\t" for it in lines)
    return bool(lines[1:] and header[1:]) and all(whole)


def _header(lines: list[str], any_of: Collection[str]) -> tuple[int, str, list[str]] | None:
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [column_name(cell) for cell in cells]
            if is_header(names, any_of):
                return number, delimiter, _trimmed(names)
    return None


def _trimmed(cells: list[str]) -> list[str]:
    """Drop the empty cells that a spreadsheet leaves at the end of a line."""
    last = max((index for index, cell in enumerate(cells) if cell.strip()), default=-1)
    return cells[: last + 1]


# These match a number with any sign, currency or unit.
_ONE_COMMA = re.compile(r"\D*\d{1,3},\d{3}\D*")
_ONE_POINT = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}\D*")
_DECIMAL_POINT = re.compile(r"\D*(?:\d[\d,]*|(?<!\w))\.\d+(?:[eE][-+]?\d+)?\D*")
# 3.142, and the 3.1420 that the error asks for: one mended row must not settle the others.
_NO_EVIDENCE = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}0?\D*")
# An interval, a point or a set.
_PAIR = re.compile(r"(?:(?<!\\)[(\[]|\\\{) ?-?\d+,\d")


def with_regional_marked(
    found: Iterable[tuple[str, Any]],
) -> Iterator[tuple[str, Any]]:
    found = list(found)
    records = [(place, cells) for place, cells in found if isinstance(cells, dict)]
    # The errors of rows that could not be read.
    yield from (pair for pair in found if not isinstance(pair[1], dict))
    # A 2.5 settles its own column only, since another may hold ids such as 1.1.
    settled = {
        name
        for _, cells in records
        for name, it in cells.items()
        if _DECIMAL_POINT.fullmatch(result := _result(it)) and not _NO_EVIDENCE.fullmatch(result)
    }

    def marked(name: str, text: str) -> str:
        result = _result(text)
        by_point = name not in settled and _ONE_POINT.fullmatch(result)
        # Worked solutions group thousands with a comma, as GSM8K's and MATH's do, in any file.
        by_comma = result == text and _ONE_COMMA.fullmatch(text) and not _PAIR.search(text)
        return RegionalText(text) if by_point or by_comma else text

    for place, cells in records:
        yield place, {name: marked(name, it) for name, it in cells.items()}


def _result(text: str) -> str:
    """Return the cell without its working, if it is a worked solution."""
    return text.rpartition("####")[2].rpartition(r"\boxed")[2]
