"""JSON Lines, indented records or arrays of them, with only one record in memory at a time."""

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ray_eval.core import limits
from ray_eval.core.errors import InputError
from ray_eval.datasets.bad_rows import RowError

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
