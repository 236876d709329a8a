"""RACE (Lai et al., arXiv 1704.04683; non-commercial research only): English exam passages."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ray_eval.benchmarks.answers import choices
from ray_eval.benchmarks.coft import MAX_TOKENS
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.keys import digest
from ray_eval.core.metric import Scores, accuracy
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Answer, Problem, Sample, unlabelled
from ray_eval.data.files import read_rows

_HUB = "https://huggingface.co/datasets/ehovy/race/resolve/2fec9fd81f1dc971569a9b729c43f2f0e6436637"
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
            options = choices.checked(question, question.lines("options"))
            problem = Problem(
                question.filled("question"),
                _INSTRUCTION,
                choices.ANSWER_FORMAT,
                options=options,
                documents=(article,),
            )
            yield Sample(
                f"{passage}/{asked[passage]}",
                problem,
                choices.gold(question, "answer", options),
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


def _same_letter(a: Answer, b: Answer, problem: Problem) -> bool:
    return unlabelled(a)[0] == unlabelled(b)[0]


def _score(prediction: Answer, sample: Sample) -> Scores:
    right = prediction is not None and _same_letter(prediction, sample.gold, sample.problem)
    return {"precision": right}


def _race(level: str, other_level: str, sha256: str, rows: int, fingerprint: str) -> Benchmark:
    name = f"{level}/test-00000-of-00001.parquet"
    originals = (f"race/test/{level}/*.txt",)
    file = Download(f"race/{name}", f"{_HUB}/{name}", sha256, other_paths=originals)
    return Benchmark(
        name=f"race_{level}",
        version=3,
        summary=f"Reading comprehension from {level}-school exams",
        splits={"test": Split((file,), rows, fingerprint)},
        load=partial(load, other_level=other_level),
        parse=choices.parse,
        score=_score,
        # The paper's name for the share of right answers.
        metrics=(accuracy("precision", "fraction", primary=True),),
        max_tokens=MAX_TOKENS,
        default_method="direct",
        agree=_same_letter,
        id_columns=("example_id",),
        greedy=True,
        spell=choices.spell,
    )


RACE_HIGH = _race(
    "high",
    other_level="middle",
    sha256="97ef697f4c81e804eb43e7a667a6ac7bb06c11a99cfa537997ae5e2f6c5db2b7",
    rows=3498,
    fingerprint="dbbe8225ea95aca83773959d3abf475f",
)
RACE_MIDDLE = _race(
    "middle",
    other_level="high",
    sha256="4ea3fb86ab6bbf8746dd0eb0ac1961a1fdbd1214d6d5a901c37b0cad5b5c5971",
    rows=1436,
    fingerprint="ac16e354640e224927155fa41cfb02bc",
)
