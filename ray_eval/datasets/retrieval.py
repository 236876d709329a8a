"""BM25 over a user's own corpus, for questions that come without passages."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.identity import data_fingerprint
from ray_eval.core.sample import Sample, texts
from ray_eval.datasets.files import read_rows
from ray_eval.datasets.passages import Found, read_passage, retrieved
from ray_eval.store import fetch_file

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
        """The passages that share a word with the query: the best first, ties in their order."""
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
