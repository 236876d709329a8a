"""Files as people save them: gzipped, with a BOM, in UTF-16, with any line ending."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ray_eval.core.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK_BYTES = 1 << 20
_ESCAPES = {"\a": r"\a", "\b": r"\b", "\f": r"\f", "\r": r"\r", "\t": r"\t", "\v": r"\v"}
_MANGLED = re.compile(
    "(?:\a(?:lpha|ngle|pprox)|\b(?:egin|eta|inom|oxed)|\f(?:orall|rac)|\right(?:arrow)?"
    "|\t(?:heta|imes)|\text(?=[{])|\vec)(?![a-z])"
)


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


class Rejoined(str):
    """A cell whose CRLFs are now line feeds, so that offsets into it may have moved."""


def with_line_feeds(cell: str) -> str:
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return text if len(text) == len(cell) else Rejoined(text)


def mangled_command(text: str) -> str:
    """The LaTeX command, if any, whose backslash JSON or YAML has taken for an escape."""
    found = _MANGLED.search(text)
    return _ESCAPES[found[0][0]] + found[0][1:] if found else ""
