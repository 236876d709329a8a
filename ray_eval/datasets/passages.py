"""Retrieved passages: reading them, telling which are relevant, and keeping those that matter."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

from ray_eval.core.sample import Passage
from ray_eval.datasets.rows import Row, to_row

# The most documents in a context. Of a question's passages, this many of each kind are kept.
MOST_DOCUMENTS = 20
_COLUMNS = ("ctxs", "passages", "contexts")
# DPR's tokens: a run of letters, digits and combining marks, or any other visible character.
_TOKEN = regex.compile(r"[\p{L}\p{N}\p{M}]+|[^\p{Z}\p{C}]")
# ActiveRAG's, whose number would give the retrieval rank away.
_HEADING = re.compile(r"Document \d+ \(Title: (.*?)\): ")


class Found(NamedTuple):
    title: str
    text: str
    # None where the file does not say.
    relevant: bool | None = None


def listed_passages(row: Row) -> Iterator[Found]:
    """Those of a question's row: DPR's objects, or plain strings."""
    column = row.column(*_COLUMNS)
    for number, item in enumerate(row.items(column) if column in row.cells else (), 1):
        yield read_passage(to_row(f"{row.where}, passage {number}", _as_record(item)))


def read_passage(row: Row) -> Found:
    text = row.text(row.column("text", "contents"))
    return Found(row.optional("title"), text, row.flag("has_answer", "hasanswer"))


def retrieved(ranking: Iterable[Found], aliases: Sequence[str]) -> tuple[Passage, ...]:
    """The best of the relevant and of the noisy passages, in their order and without repeats."""
    answers = Answers(aliases)
    kept: dict[str, Passage] = {}
    counts: Counter[bool] = Counter()
    for title, text, flag in ranking:
        if not text.strip() or text in kept:
            continue
        relevant = answers.occur_in(text) if flag is None else flag
        if counts[relevant] < MOST_DOCUMENTS:
            counts[relevant] += 1
            shown = f"{title}\n{text.strip()}".lstrip()
            kept[text] = Passage(unicodedata.normalize("NFC", shown), relevant)
        if len(kept) == 2 * MOST_DOCUMENTS:
            break
    return tuple(kept.values())


class Answers:
    """DPR's rule: a text holds an answer if it has the tokens of an alias one after another."""

    def __init__(self, aliases: Sequence[str]) -> None:
        self._aliases = [tokens for alias in aliases if (tokens := _TOKEN.findall(_folded(alias)))]

    def occur_in(self, text: str) -> bool:
        folded = _folded(text)
        # Most passages fail this test, which is far cheaper than finding their tokens.
        possible = [tokens for tokens in self._aliases if all(it in folded for it in tokens)]
        spaced = f" {' '.join(_TOKEN.findall(folded))} " if possible else ""
        return any(f" {' '.join(tokens)} " in spaced for tokens in possible)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", text).lower()


def _as_record(item: Any) -> Any:
    if not isinstance(item, str):
        return item
    heading = _HEADING.match(item)
    return {"title": heading[1], "text": item[heading.end() :]} if heading else {"text": item}
