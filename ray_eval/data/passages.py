"""Retrieved passages: reading them, searching a corpus, and picking a question's documents."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.keys import data_fingerprint, digest
from ray_eval.core.rows import Row, to_row
from ray_eval.core.sample import Passage, Sample, texts
from ray_eval.data.files import read_rows
from ray_eval.store import fetch_file

# The most documents in a context. Of a question's passages, this many of each kind are kept.
MOST_DOCUMENTS = 20
_COLUMNS = ("ctxs", "passages", "contexts")
# DPR's tokens: a run of letters, digits and combining marks, or any other visible character.
_TOKEN = regex.compile(r"[\p{L}\p{N}\p{M}]+|[^\p{Z}\p{C}]")
# ActiveRAG's passages begin so, and the number would give the retrieval rank away.
_HEADING = re.compile(r"Document \d+ \(Title: (.*?)\): ")


class Found(NamedTuple):
    title: str
    text: str
    # This is None where the file does not say.
    relevant: bool | None = None


def listed_passages(row: Row) -> Iterator[Found]:
    """Give the passages of a question's row, which are DPR's objects or plain strings."""
    column = row.column(*_COLUMNS)
    for number, item in enumerate(row.items(column) if column in row.cells else (), 1):
        yield read_passage(to_row(f"{row.where}, passage {number}", _as_record(item)))


def read_passage(row: Row) -> Found:
    text = row.text(row.column("text", "contents"))
    return Found(row.optional("title"), text, row.flag("has_answer", "hasanswer"))


def retrieved(ranking: Iterable[Found], aliases: Sequence[str]) -> tuple[Passage, ...]:
    """Keep the best relevant and noisy passages, in their order and without repeats."""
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


# How far down its ranking a question's relevant passages are looked for.
_DEPTH = 1000
# The library's own drops words of one character, such as the 2 of "season 2".
_WORD = r"\w+"


class Corpus:
    def __init__(self, address: str) -> None:
        if find_spec("bm25s") is None:
            raise InputError(
                "a `corpus` needs bm25s. Install ray-eval's 'coft' extra where the driver runs."
            )
        if (path := fetch_file(address)) is None:
            raise InputError(f"there is no file {address}. Check `corpus`.")
        import bm25s

        self.name = Path(address).name
        # A flag in a corpus would be about some other question.
        rows = read_rows(path, ["text", "contents"])
        self._passages = [read_passage(row)._replace(relevant=None) for row in rows]
        words = _words([f"{it.title}\n{it.text}" for it in self._passages])
        if not any(words):
            raise InputError(f"{address} has no words to search. Check its `text` column.")
        self._index = bm25s.BM25()
        self._index.index(words, show_progress=False)

    def search(self, query: str) -> Iterator[Found]:
        """Give the passages that share a word with the query, the best first."""
        [words] = _words([query])
        if not words:
            return
        scores = self._index.get_scores(words)
        cut = max(len(scores) - _DEPTH, 0)
        hits = np.flatnonzero((scores > 0) & (scores >= np.partition(scores, cut)[cut]))
        for index in hits[np.argsort(-scores[hits], kind="stable")][:_DEPTH]:
            yield self._passages[index]


def with_corpus(dataset: Dataset, corpus: Corpus) -> Dataset:
    def searched(sample: Sample) -> Sample:
        ranking = corpus.search(sample.problem.question)
        return replace(sample, retrieved=retrieved(ranking, texts(sample.gold)))

    samples = tuple(map(searched, dataset.samples))
    if not any(sample.retrieved for sample in samples):
        raise InputError(f"{corpus.name} shares no word with {dataset.label}. Check `corpus`.")
    return replace(
        dataset,
        samples=samples,
        fingerprint=data_fingerprint(samples),
        variant=(*dataset.variant, f"corpus={corpus.name}"),
        documents=f"BM25 over {corpus.name}",
    )


def _words(lines: list[str]) -> list[list[str]]:
    import bm25s

    words: list[list[str]] = bm25s.tokenize(
        lines, token_pattern=_WORD, stopwords="english", return_ids=False, show_progress=False
    )
    return words


def with_best(sample: Sample, k: int) -> Sample:
    return _showing(sample, [passage.text for passage in sample.retrieved[:k]])


def with_noise(sample: Sample, k: int, ratio: float, seed: int) -> Sample | None:
    """Show the best passages of each kind, shuffled. Return None if there are too few."""
    noisy = round(k * ratio)
    documents = [
        text
        for relevant, quota in ((True, k - noisy), (False, noisy))
        for text in [it.text for it in sample.retrieved if it.relevant == relevant][:quota]
    ]
    # Ordered by hashes, so that two documents keep their order from one ratio to the next.
    documents.sort(key=lambda text: digest(seed, sample.problem.question, text))
    return _showing(sample, documents) if len(documents) == k else None


def _showing(sample: Sample, documents: list[str]) -> Sample:
    problem = replace(sample.problem, documents=tuple(documents))
    return replace(sample, problem=problem, retrieved=())
