"""Answers that mark the prompt's own text: some spans of it, or each of its words."""

from collections.abc import Sequence

from pydantic import JsonValue

from ray_eval.benchmarks.answers import spans, tags
from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.benchmarks.own.scorers.labels import known_labels
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.rows import Rejoined, Row, map_rows
from ray_eval.core.sample import Answer, Flagged, Problem, Sample
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.spans import locate, span_f1


class Spans(Scorer):
    name = "spans"
    summary = "The overlap of quoted spans with the gold's, by character"
    marks_prompt = True

    @property
    def answer_format(self) -> str:
        return (
            'a JSON list such as ["...", "..."] of those parts of the text, copied exactly, in '
            "their order and once for each time that they occur; [] if there are none"
        )

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("f1")]

    def sample(self, entry: Entry) -> Sample:
        # Offsets count the text as it is stored.
        text = entry.row.text(entry.prompt_column)
        return entry.completed(_offsets(entry, text), question=text, heading="Text")

    def parse(self, reply: Reply, problem: Problem) -> Answer | Flagged:
        return spans.parse(reply, problem)

    def accept(self, items: list[JsonValue], problem: Problem) -> Answer | Flagged:
        return spans.accept(items, problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        gold = spans.marked(sample.gold)
        return {"f1": 0 if prediction is None else span_f1(spans.marked(prediction), gold)}

    def spell(self, sample: Sample) -> str:
        return spans.spell(sample)


def _offsets(entry: Entry, text: str) -> Answer:
    """From quotations, or from pairs of a start and an end."""
    row, column = entry.row, entry.gold_column
    if not isinstance(row.cells[column], list) and not row.text(column).strip():
        raise row.error(f"{column!r} is empty. Write [] for a text with no span.")
    items = row.items(column)
    if all(isinstance(item, str) for item in items):
        offsets, absent = locate(items, text)
        if absent:
            raise row.error(f"{column!r} quotes {absent[0][:60]!r}, which is not in the text.")
        return [*offsets]
    if isinstance(row.cells[entry.prompt_column], Rejoined):
        raise row.error(
            "the text's lines end in CRLF, which the offsets may count as one character or two. "
            "List quotations, or save the file as JSON Lines."
        )
    marked: set[int] = set()
    for item in items:
        match item:
            case [int(start), int(end)] if 0 <= start < end <= len(text):
                marked.update(range(start, end))
            case _:
                raise row.error(
                    f"{column!r} has {str(item)[:60]}. List quotations, or pairs of a start "
                    f"and an end such as [[0, 5]], from 0 to {len(text)}."
                )
    return [*sorted(marked)]


class Tags(Scorer):
    name = "tags"
    summary = "The gold's tag for each word"
    max_tokens = 2048
    marks_prompt = True

    labels: tuple[str, ...] = ()

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("accuracy", "share_of_words"), formulated("macro_f1", "macro_f1")]

    def samples(self, entries: Sequence[Entry]) -> list[Sample]:
        written = map_rows(lambda entry: _words(entry.row, entry.gold_column), entries)
        labels, golds = known_labels(self.labels, entries, written)
        asked = (
            "a list of all the words, from the next line on, each line with a word's number, the "
            f'word and its tag, as in "1. word {labels[0]}". The tags are: {", ".join(labels)}'
        )

        def sample(entry: Entry, gold: Sequence[str]) -> Sample:
            if len(words := _words(entry.row, entry.prompt_column)) != len(gold):
                raise entry.row.error(f"{len(words)} words have {len(gold)} tags. Give each one.")
            question = tags.numbered(words)
            return entry.completed(
                [*gold], question=question, answer_format=asked, heading="Words", labels=labels
            )

        return map_rows(sample, entries, golds)

    def parse(self, reply: Reply, problem: Problem) -> Answer | Flagged:
        return tags.parse(problem.labels, reply, problem)

    def accept(self, items: list[JsonValue], problem: Problem) -> Answer | Flagged:
        return tags.accept(problem.labels, items, problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        return tags.score(prediction, sample)

    def spell(self, sample: Sample) -> str:
        return tags.spell(sample)


def _words(row: Row, column: str) -> list[str]:
    """Of a list, or of text with spaces between them."""
    items = [" ".join(item.split()) for item in row.lines(column)]
    if not (items and all(items)):
        raise row.error(f"{column!r} is empty, or has an empty item. Fill it in.")
    return items if items[1:] or isinstance(row.cells[column], list) else items[0].split()
