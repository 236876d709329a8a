"""Reads JSON, JSON Lines, CSV, TSV, Parquet or a workbook as rows, going by its content."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

import pyarrow as pa

from ray_eval.core import limits
from ray_eval.core.errors import InputError
from ray_eval.core.rows import BadRows, Row, RowError, column_name, to_row
from ray_eval.data.delimited import delimited
from ray_eval.store.tables import open_parquet

_PARQUET_ROWS = 64
# Not a title such as "[Draft] Questions".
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
    """The file's rows. A delimited file's header is the first line with a column of `any_of`.

    JSON may hold the rows `under` a key. Tab-separated text may lack a header if its columns are
    named in `headless`. With `keep_spaces`, a cell keeps those that it begins with. JSON is
    streamed, since retrieval results run to gigabytes. Rows that cannot be read are passed over,
    and raised together at the end.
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
    """As where files have been joined end to end."""
    return len(row.cells) > 1 and all(
        isinstance(cell, str) and column_name(cell.lstrip("\ufeff")) == name
        for name, cell in row.cells.items()
    )


def _records(
    path: Path, any_of: Collection[str], under: str, headless: Sequence[str], keep_spaces: bool
) -> tuple[Iterator[tuple[str, Any]], bool]:
    """Each record, or its error, with its place; and whether the format has types."""
    content = blocks(path)
    start = next(content, b"")
    content = chain([start], content)
    if start.startswith(b"PAR1"):
        return _parquet(b"".join(content), path), True
    if start.startswith(b"PK\x03\x04"):
        from ray_eval.data.workbook import workbook_records  # openpyxl is slow to import

        return workbook_records(b"".join(content), path, any_of), False
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an .xls or a locked workbook. Save it as plain .xlsx or CSV.")
    if _JSON_OPENING.match(next(decoded(iter([start]), path))):
        return json_records(decoded(content, path), path, under), True
    text = "".join(decoded(content, path, any_ending=False))
    found = delimited(text, path, any_of, headless, keep_spaces) if text.strip() else iter(())
    return found, False


def _parquet(data: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    try:
        batches = open_parquet(data, str(path)).iter_batches(_PARQUET_ROWS)
        records = (record for batch in batches for record in _widened(batch).to_pylist())
        for number, record in enumerate(records, 1):
            yield f"row {number}", record
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({error}). Copy it again.") from error


def _widened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """By way of text, or else a float32's 0.1 would be 0.10000000149."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


_GAP = re.compile(r"[\s\ufeff\x1a]*")
_JSON = json.JSONDecoder()
# A fault this near to the end of what has been read may be a value that is cut in two.
_LONGEST_TOKEN = len("-Infinity") + len(r"\u0000")


def json_records(pieces: Iterator[str], path: Path, under: str) -> Iterator[tuple[str, Any]]:
    """Each record and its place. An object that has a list `under` a key stands for that list."""
    text = _Text(pieces, path)
    while text.peek():
        if text.take("["):
            yield from _items(text)
            continue
        line = text.line
        try:
            value = text.value()
        except RowError as error:
            value = error
            text.skip_record()
        if under and isinstance(value, dict) and isinstance(value.get(under), list):
            yield from ((f"item {number}", item) for number, item in enumerate(value[under], 1))
        else:
            yield f"line {line}", value


def _items(text: "_Text") -> Iterator[tuple[str, Any]]:
    for number in count(1):
        if text.take("]"):
            return
        if number > 1 and not text.take(","):
            raise text.fault("Expecting ',' or ']'", text.line)
        yield f"item {number}", text.value()


class _Text:
    def __init__(self, pieces: Iterator[str], path: Path) -> None:
        self._pieces = pieces
        self._path = path
        self._held = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is no space. Empty at the end."""
        while gap := _GAP.match(self._held, self._at):
            self._advance(gap.end())
            if self._at < len(self._held) or not self._read_on():
                break
        return self._held[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _JSON.raw_decode(self._held, self._at)
            except json.JSONDecodeError as error:
                cut = len(self._held) - error.pos < _LONGEST_TOKEN or "Unterminated" in error.msg
                line = self.line + self._held.count("\n", self._at, error.pos)
                # A line that is never closed fails only where the next record begins.
                line = self.line if self._held.startswith("\n{", error.pos - 1) else line
                if not (cut and self._read_on()):
                    raise self.fault(error.msg, line) from error
            except RecursionError:
                raise self.fault("it is nested too deeply", self.line) from None
            else:
                self._advance(end)
                return value

    def skip_record(self) -> None:
        """Goes on to the next line that opens an object, or to the end."""
        while (found := self._held.find("\n{", self._at)) < 0:
            self._advance(max(self._at, len(self._held) - 1))
            if not self._read_on():
                return self._advance(len(self._held))
        return self._advance(found)

    def fault(self, cause: str, line: int) -> RowError:
        return RowError(f"{self._path}, line {line}: not valid JSON ({cause}). Mend that line.")

    def _advance(self, to: int) -> None:
        self.line += self._held.count("\n", self._at, to)
        self._at = to

    def _read_on(self) -> bool:
        """At least doubles what is held, so that a long record is parsed only a few times."""
        rest, more = self._held[self._at :], ""
        if len(rest) > limits.JSON_CHARACTERS:
            raise InputError(
                f"{self._path}, line {self.line}: one value has over {limits.JSON_CHARACTERS:,} "
                "characters. Save the file as JSON Lines."
            )
        for piece in self._pieces:
            if len(more := more + piece) > len(rest):
                break
        self._held, self._at = rest + more, 0
        return bool(more)


# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK_BYTES = 1 << 20


def blocks(path: Path) -> Iterator[bytes]:
    """The file's content, unzipped, a piece at a time."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            while block := source.read(_BLOCK_BYTES):
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def decoded(content: Iterator[bytes], path: Path, *, any_ending: bool = True) -> Iterator[str]:
    """With `any_ending`, every line ends in a line feed alone."""
    first = next(content, b"")
    characters = codecs.getincrementaldecoder(_encoding(first))()
    decoder = io.IncrementalNewlineDecoder(characters, translate=any_ending)
    line = 1
    try:
        for block in chain([first], content, [b""]):
            text = decoder.decode(block, final=not block)
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        # The legacy code pages cannot be told apart, and a wrong guess changes questions.
        line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from error


def read_text(path: Path) -> str:
    return "".join(decoded(blocks(path), path))


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"
