"""One label for each row, or several."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from pydantic import JsonValue

from ray_eval.benchmarks.own.columns import keyword, spellings
from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.rows import map_rows
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.labels import label_counts
from ray_eval.scoring.parsing.labels import Labels
from ray_eval.scoring.parsing.text import bare, final_literal

# A column with more is hardly one of labels.
_MOST_FOUND = 200
_BETWEEN = re.compile(r"[,;|，；、]")


class Labelling(Scorer):
    name = "labels"
    summary = "The gold's label, or with `several` its set of labels"

    labels: tuple[str, ...] = ()
    several: bool = False

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("accuracy", right_or_wrong=True), formulated("macro_f1", "macro_f1")]

    def samples(self, entries: Sequence[Entry]) -> Iterator[Sample]:
        labels, golds = known_labels(self.labels, entries, map_rows(self._written, entries))
        listed = ", ".join(labels)
        asked = (
            f"each that applies, with commas between, of: {listed}"
            if self.several
            else f"one of: {listed}"
        )
        for entry, gold in zip(entries, golds, strict=True):
            yield entry.completed(self._answer(gold), answer_format=asked, labels=labels)

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        reader = _reader(problem.labels)
        # As they stand first, since a label such as "C++" or "a, b" is no word.
        said = final_literal(reply) or ""
        words = _BETWEEN.split(said)
        # Lettered labels may run together, as in "BD".
        letters = [*said] if self.several and said.isupper() else words
        for names in ([said], [said.removesuffix(".")], [bare(said)], words, letters):
            if all(found := [reader.named(name.strip()) for name in names]):
                return self._answer([*filter(None, found)])
        # A list of single words, of which one is no label, is not right for the rest of them.
        is_list = self.several and words[1:] and all(len(it.split()) == 1 for it in words)
        if is_list and not all(reader.final(Reply.announcing(it)) for it in words):
            return None
        return self._answer(reader.final(reply) or [])

    def accept(self, items: list[JsonValue], problem: Problem) -> Answer:
        return self.parse(Reply.announcing(", ".join(map(str, items))), problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        counts = label_counts([(texts(prediction or []), texts(sample.gold))])
        return {"accuracy": prediction == sample.gold, **counts}

    def spell(self, sample: Sample) -> str:
        return ", ".join(texts(sample.gold))

    def _written(self, entry: Entry) -> list[str]:
        row, column = entry.row, entry.gold_column
        written = row.texts(column) if row.typed and not self.several else row.lines(column)
        if not (written and all(written)):
            raise row.error(f"{column!r} is empty. Give each row a label, if need be `none`.")
        # A single label may itself look like a list, as [0, 5] does.
        first, *more = written if self.several else row.texts(column)
        if more and not self.several:
            raise row.error(
                f"{column!r} has several labels. "
                "Allow that with `scorer: {name: labels, several: true}`."
            )
        if more or not self.several:
            return [first, *more]
        listed = first[1:-1] if re.fullmatch(r"\[[^][]+\]", first) else first
        return [*filter(None, map(str.strip, _BETWEEN.split(listed)))] or [first]

    def _answer(self, labels: Sequence[str]) -> Answer:
        distinct = sorted(set(labels))
        if self.several:
            return [*distinct] or None
        return distinct[0] if len(distinct) == 1 else None


def known_labels(
    declared: Sequence[str], entries: Sequence[Entry], golds: Sequence[Sequence[str]]
) -> tuple[tuple[str, ...], list[list[str]]]:
    """The labels, by default those of the golds; and the golds in their spelling."""
    known = {keyword(it): unicodedata.normalize("NFC", it) for it in declared} or dict(
        sorted(spellings(label for gold in golds for label in gold).items())
    )

    def check(entry: Entry, gold: Sequence[str]) -> None:
        if strange := [label for label in gold if keyword(label) not in known]:
            raise entry.row.error(
                f"{entry.gold_column!r} has {strange[0][:60]!r}, which is not among the scorer's "
                f"`labels`: {', '.join(declared)}. Mend the row, or add it."
            )

    map_rows(check, entries, golds)
    if not declared and not 1 < len(known) <= _MOST_FOUND:
        raise entries[0].row.error(
            f"the column {entries[0].gold_column!r} has {len(known):,} distinct value(s). "
            "Check `gold`, or list the scorer's `labels`."
        )
    return tuple(known.values()), [[known[keyword(it)] for it in gold] for gold in golds]


@lru_cache(maxsize=16)
def _reader(labels: tuple[str, ...]) -> Labels:
    taken = {label.casefold() for label in labels}
    return Labels(
        {
            label: sorted(it for it in _names(label) if it.strip() and it.casefold() not in taken)
            for label in labels
        }
    )


def _names(label: str) -> set[str]:
    if re.fullmatch(r"-?\d+", whole := keyword(label)):
        return {whole, f"{whole}.0"}
    # A reply loses its underscores with its markup, or may have spaces for them.
    return {label.replace("_", " "), label.replace("_", "")}
