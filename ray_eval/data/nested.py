"""Nested formats: bracketed trees and CoNLL-U with their tags, and SQuAD's articles."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ray_eval.core.errors import InputError
from ray_eval.core.rows import Row, to_row
from ray_eval.data.files import read_rows, read_text

_SENTENCE_TAG = re.compile(r"</?s(?: [^<>]*)?>")
# A few trees lack a bracket, so counting brackets does not find where every next one begins.
_ROOT = re.compile(r"\(\s*\(|\(S")
# A word may hold brackets, as a telephone number does, or be one if its tag says so.
_LEAF = re.compile(r"\(([^\s()]+)\s((?<=BRK )[()]|(?:[^()]|\([^\s()]+\))*)\)")
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(\S+)")
_CONLLU_COLUMNS = 10


@dataclass(frozen=True)
class Sentence:
    where: str
    leaves: list[tuple[str, str]]
    id: str = ""


def read_trees(path: Path) -> Iterator[Sentence]:
    """Trees of one line or of many, perhaps each between `<s>` and `</s>`."""
    lines = _lines(path)
    fenced = any(map(_SENTENCE_TAG.search, lines))
    trees: dict[int, str] = {}
    start = depth = 0
    for number, line in enumerate(lines, 1):
        if _SENTENCE_TAG.match(line.lstrip()) if fenced else depth <= 0 or _ROOT.match(line):
            start, depth = number, 0
        trees[start] = f"{trees.get(start, '')} {line}"
        depth += line.count("(") - line.count(")")
    for start, tree in trees.items():
        if leaves := [(word.strip(), tag) for tag, word in _LEAF.findall(tree)]:
            yield Sentence(f"{path}, line {start}", leaves)


def read_conllu(path: Path) -> Iterator[Sentence]:
    """Give the sentences with their universal tags. Only tabs divide columns."""
    name, leaves = "", list[tuple[str, str]]()
    for number, line in enumerate([*_lines(path), ""], 1):
        if not line.strip():
            if leaves:
                yield Sentence(f"{path}, line {number - len(leaves)}", leaves, name)
                name, leaves = "", []
        elif named := _SENTENCE_ID.match(line):
            name = named[1]
        elif not line.startswith("#"):
            cells = [cell.strip() for cell in line.strip().split("\t")]
            # Ranges such as 1-2 and empty nodes such as 1.1 are no words.
            if re.fullmatch(r"\d+[-.]\d+", cells[0]):
                continue
            if len(cells) != _CONLLU_COLUMNS or cells[0] != str(len(leaves) + 1):
                raise InputError(
                    f"{path}, line {number}: this is not word {len(leaves) + 1} of a sentence in "
                    "CoNLL-U. Give each word ten tab-separated columns, and end each sentence "
                    "with a blank line."
                )
            leaves.append((cells[1], cells[3]))


def _lines(path: Path) -> list[str]:
    # Files that were joined keep each one's byte-order mark.
    text = read_text(path).replace("\ufeff", "").removesuffix("\x1a")
    return unicodedata.normalize("NFC", text).split("\n")


def squad_questions(path: Path) -> Iterator[tuple[str, Row]]:
    """Give each question with its passage, from SQuAD's articles or from a row for each."""
    for row in read_rows(path, ["question"], under="data"):
        if "paragraphs" not in row.cells:
            yield row.filled("context"), row
            continue
        for paragraph in _nested(row, "paragraphs"):
            passage = paragraph.filled("context")
            yield from ((passage, question) for question in _nested(paragraph, "qas"))


def _nested(row: Row, column: str) -> Iterator[Row]:
    for number, record in enumerate(row.items(column), 1):
        yield to_row(f"{row.where}, {column} {number}", record)


def squad_answers(row: Row) -> list[str] | None:
    """Return the answers' text, since some offsets are off by one, or None if none is given."""
    if impossible := row.flag("is_impossible"):
        return []
    row = row.unpacked("answers")
    column = row.column("answers.text", "answers", "answer")
    if row.cells.get(column) is None:
        return None
    items = [it.get("text") if isinstance(it, dict) else it for it in row.items(column)]
    answers = [*dict.fromkeys(filter(None, Row(row.where, {column: items}).lines(column)))]
    return answers or (None if impossible is False or row.cells[column] == "" else [])
