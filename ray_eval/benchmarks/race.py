"""RACE (Lai et al., arXiv 1704.04683; non-commercial research only): English exam passages."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ray_eval.benchmarks.common import pinned
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.keys import digest
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.scorers.choice import ChoiceByLetter, checked_options, choice_gold

_INSTRUCTION = (
    "Read the document, and choose the option that best answers the question or fills its gap."
)


def load(path: Path, subset: str, *, other_level: str) -> list[Sample]:
    """The original files have a row for each passage, and the hub's one for each question."""
    asked: Counter[str] = Counter()

    def samples(row: Row) -> Iterator[Sample]:
        article = row.filled("article")
        column = row.column("example_id", "id")
        passage = row.filled(column, digest(article)[:12])
        for question in _questions(row) if "questions" in row.cells else [row]:
            options = checked_options(question, question.lines("options"))
            problem = Problem(
                question.filled("question"),
                _INSTRUCTION,
                ChoiceByLetter.answer_format,
                options=options,
                documents=(article,),
            )
            yield Sample(
                f"{passage}/{asked[passage]}",
                problem,
                choice_gold(question, "answer", options),
                # Where `id` is a question's own, the text still tells the passages apart.
                cluster=digest(article)[:12],
                excluded=passage.startswith(other_level),
            )
            asked[passage] += 1

    by_row = map_rows(lambda row: [*samples(row)], read_rows(path, ["article"]))
    return [sample for found in by_row for sample in found]


def _questions(row: Row) -> Iterator[Row]:
    lists = [row.items(column) for column in ("questions", "options", "answers")]
    if len({len(items) for items in lists}) > 1:
        raise row.error("'questions', 'options' and 'answers' differ in length. Make them match.")
    for cells in zip(*lists, strict=True):
        yield Row(row.where, dict(zip(("question", "options", "answer"), cells, strict=True)))


RACE_HIGH, RACE_MIDDLE = (
    Benchmark(
        name=f"race_{level}",
        summary=f"Reading comprehension from {level}-school exams",
        splits=pinned(f"race_{level}"),
        load=partial(load, other_level=other_level),
        scorer=ChoiceByLetter(),
        id_columns=("example_id",),
        greedy=True,
    )
    for level, other_level in (("high", "middle"), ("middle", "high"))
)
