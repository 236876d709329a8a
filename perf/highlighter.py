"""Measures the highlighter with real GPT-2, on the five best passages of 500 NQ questions.

Usage: python -m perf.highlighter [DATA]

It prints how often a marked sentence holds an answer, beside random marking, and how many
contexts are weighed in a second. The model that answers is simulated, and plays no part.
"""

import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow.dataset

import ray_eval
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.contexts.weights import sentences
from ray_eval.core.sample import Sample, texts
from ray_eval.core.scorer import Floats
from ray_eval.data.load import data_address, load
from ray_eval.data.passages import Answers, with_best

WEIGHTS = ["full", "no_tf_isf", "no_self_information", "random"]
JOB = {
    "models": [{"model": "none", "engine": "simulated", "engine_args": {"reply": "-"}}],
    "tasks": [{"benchmarks": "nq", "contexts": {"highlight": "sentence", "weights": WEIGHTS}}],
}
DRAWS = 200
CHANCE = random.Random(0)


class Sentence(NamedTuple):
    words: int
    answers: bool
    marked: bool


def main(data: str | None) -> None:
    dataset = load(BENCHMARKS["nq"], "personarag", data)
    samples = {sample.id: with_best(sample, 5) for sample in dataset.samples}
    with tempfile.TemporaryDirectory() as store:
        # The second run does all that the first does, but finds the weights in the store.
        (cold, _), (warm, run) = timed(store, data), timed(store, data)
        rows = pyarrow.dataset.dataset(f"{run}/samples").to_table().to_pylist()
    words = np.mean([len(" ".join(it.problem.documents).split()) for it in samples.values()])
    print(f"{len(samples) / (cold - warm):.2f} contexts/s, of {words:.0f} words on average")

    print("marking | sentences | words | marked that answer | contexts hit | lead of full, 95% CI")
    contexts = {
        weights: [
            list(read(samples[row["id"]], row))
            for row in sorted(rows, key=lambda row: row["id"])
            if (row["context"].partition("weights=")[2] or "full") == weights
        ]
        for weights in WEIGHTS
    }
    counts = {name: np.array([tally(it) for it in found]) for name, found in contexts.items()}
    for name, by_words in (("as many sentences", False), ("as many words", True)):
        counts[f"random, {name}"] = np.array([at_random(it, by_words) for it in contexts["full"]])
    for name, tallies in counts.items():
        report(name, tallies, counts["full"])
    marked, answerable = (counts["full"][:, [0, 6]] > 0).sum(axis=0)
    print(f"{marked} contexts have a mark, and {answerable} an answer")


def timed(store: str, data: str | None) -> tuple[float, str | None]:
    start = time.monotonic()
    run = ray_eval.run(JOB, store=store, data=data, cache=False).run
    return time.monotonic() - start, run


def read(sample: Sample, row: dict[str, Any]) -> Iterator[Sentence]:
    """From the prompt that the model was sent."""
    prompt, answers = row["calls"][0]["prompt"][-1]["content"], Answers(texts(sample.gold))
    pieces = prompt.split("**")
    plain, edges = "".join(pieces), list(accumulate(map(len, pieces)))
    offset = 0
    for number, text in enumerate(sample.problem.documents, 1):
        offset = plain.index(heading := f"Document {number}:\n", offset) + len(heading)
        assert plain.startswith(text, offset)
        for start, end in sentences(text):
            marked = sum(edge <= offset + start for edge in edges) % 2 == 1
            yield Sentence(len(text[start:end].split()), answers.occur_in(text[start:end]), marked)


def tally(context: Sequence[Sentence], chosen: Sequence[Sentence] | None = None) -> list[float]:
    """Four numerators and denominators, the marked sentences serving as one of each."""
    chosen = [it for it in context if it.marked] if chosen is None else chosen
    hits = sum(it.answers for it in chosen)
    words = [sum(it.words for it in part) for part in (chosen, context)]
    return [len(chosen), len(context), *words, hits, hits > 0, any(it.answers for it in context)]


def at_random(context: list[Sentence], by_words: bool) -> Floats:
    """Long sentences hold more answers, so chance is also given as many words."""
    count, _, words, *_ = tally(context)

    def draw() -> list[Sentence]:
        order = CHANCE.sample(context, len(context))
        totals = [0, *accumulate(it.words for it in order)]
        nearest = min(range(len(totals)), key=lambda n: abs(totals[n] - words))
        return order[: nearest if by_words else int(count)]

    mean: Floats = np.mean([tally(context, draw()) for _ in range(DRAWS)], axis=0)
    return mean


def report(name: str, tallies: Floats, full: Floats) -> None:
    def shares(rows: Floats) -> Floats:
        marked, count, marked_words, words, hits, hit, answerable = rows.sum(axis=0)
        return np.array([marked / count, marked_words / words, hits / marked, hit / answerable])

    draws = np.random.default_rng(0).integers(len(full), size=(2000, len(full)))
    leads = [(shares(full[drawn]) - shares(tallies[drawn]))[2:] for drawn in draws]
    intervals = (f"[{a:.1%}, {b:.1%}]" for a, b in np.quantile(leads, [0.025, 0.975], axis=0).T)
    print(name, *(f"{share:.1%}" for share in shares(tallies)), " ".join(intervals), sep=" | ")


if __name__ == "__main__":
    main(data_address(sys.argv[1] if sys.argv[1:] else None))
