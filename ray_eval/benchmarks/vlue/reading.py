"""Reading comprehension, where the answer is a span of a passage.

UIT-ViQuAD 2.0 (Nguyen et al., arXiv 2203.11400; by agreement) also has questions with no answer.
XQuAD (Artetxe et al., arXiv 1910.11856; CC BY-SA 4.0) is its open stand-in.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from ray_eval.benchmarks.fields import first_text, own_id, with_unique_ids
from ray_eval.benchmarks.vlue import LANGUAGE, MAX_TOKENS, own_copy
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Reply
from ray_eval.core.keys import digest
from ray_eval.core.metric import Scores, accuracy, mean
from ray_eval.core.rows import Row, map_rows, to_row
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github
from ray_eval.scoring.overlap import span_overlap, syllables
from ray_eval.scoring.parsing.text import announced, final_text

NO_ANSWER = "Không có câu trả lời"

_INSTRUCTION = "Hãy đọc đoạn văn rồi trả lời câu hỏi, chỉ dựa vào đoạn văn đó."
_SPAN = "cụm từ ngắn nhất trả lời được câu hỏi, chép nguyên văn từ đoạn văn, không thêm dấu câu"
_SPAN_OR_NONE = f'{_SPAN}; nếu đoạn văn không cho biết điều được hỏi thì ghi "{NO_ANSWER}"'
_UNLABELLED = "ViQuAD's test file has no answers, so it cannot be scored. Use dev.json."
_ABSTENTION = re.compile(rf"\W*{NO_ANSWER}(?: trong đoạn văn)?\W*", re.IGNORECASE)
_QUOTES = "\"'“”‘’"


def load(path: Path, subset: str, *, may_abstain: bool) -> list[Sample]:
    questions = [(passage, row, _answers(row)) for passage, row in _questions(path)]
    # Otherwise every question would pass for unanswerable.
    if not any(answers for _, _, answers in questions):
        why = _UNLABELLED if may_abstain else "Use a file that has them."
        raise InputError(f"{path}: no question has an answer. {why}")
    return with_unique_ids(
        map_rows(partial(_sample, may_abstain=may_abstain), *zip(*questions, strict=True))
    )


def _questions(path: Path) -> Iterator[tuple[str, Row]]:
    """Each with its passage: from SQuAD's articles, or from a row for each question."""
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


def _answers(row: Row) -> list[str] | None:
    """Their text, since some offsets are off by one. None if the row does not say."""
    if impossible := row.flag("is_impossible"):
        return []
    row = row.unpacked("answers")
    column = row.column("answers.text", "answers", "answer")
    if row.cells.get(column) is None:
        return None
    items = [it.get("text") if isinstance(it, dict) else it for it in row.items(column)]
    answers = [*dict.fromkeys(filter(None, Row(row.where, {column: items}).lines(column)))]
    return answers or (None if impossible is False or row.cells[column] == "" else [])


def _sample(passage: str, row: Row, answers: list[str] | None, may_abstain: bool) -> Sample:
    if answers is None or not (answers or may_abstain):
        remedy = "Fill it in, or set `is_impossible`" if may_abstain else "Fill it in"
        raise row.error(f"the question has no answer. {remedy}.")
    problem = Problem(
        row.filled("question"),
        _INSTRUCTION,
        _SPAN_OR_NONE if may_abstain else _SPAN,
        documents=(passage,),
        asked_in=LANGUAGE,
    )
    subset = ("answerable" if answers else "unanswerable") if may_abstain else ""
    gold: list[JsonValue] = [*answers] or [""]
    return Sample(own_id(row, "uit_id", "id"), problem, gold, subset, digest(passage)[:12])


def _parse(reply: Reply, problem: Problem) -> Answer:
    """Empty for the one phrase that means no answer, and never otherwise."""
    answer, found = final_text(reply) or "", announced(reply)
    if _abstains(answer) or (found.lines and not found.marked and _abstains(found.lines[-1])):
        return ""
    # The official script would take punctuation alone for an abstention.
    if not any(map(str.isalnum, answer)):
        return None
    bare = answer.removesuffix(".").strip(_QUOTES)
    spellings = (answer, answer.removesuffix("."), bare, bare.removesuffix("."))
    return next((it for it in spellings if it in problem.unmarked_documents[0]), answer)


def _abstains(answer: str) -> bool:
    return bool(_ABSTENTION.fullmatch(answer))


def _accept(items: list[JsonValue], problem: Problem) -> Answer:
    answer = first_text(items)
    return "" if _abstains(answer) else answer


def _score(prediction: Answer, sample: Sample) -> Scores:
    if prediction is None:
        return dict.fromkeys((metric.name for metric in _METRICS), 0)
    return span_overlap(str(prediction), texts(sample.gold))


_METRICS = (
    mean("f1", "fraction", primary=True),
    accuracy("em", "fraction"),
    mean("official_f1", "fraction"),
    accuracy("official_em", "fraction"),
)
VIQUAD = Benchmark(
    name="viquad",
    version=3,
    summary="Vietnamese reading comprehension: a span, or no answer",
    splits={
        "dev": own_copy(
            "viquad/dev.json",
            "dev",
            "validation",
            rows=3821,
            sha256="53d586afa4b053b372c86cc509e112ec4cce7d72eb08e5c2629429cc6f14b0c7",
            fingerprint="ad547c4d7e5c329e9138a5e3870a429b",
        ),
        "train": own_copy("viquad/train.json", rows=28457),
    },
    load=partial(load, may_abstain=True),
    parse=_parse,
    score=_score,
    metrics=_METRICS,
    max_tokens=MAX_TOKENS,
    default_method="direct",
    agree=lambda a, b, problem: syllables(str(a)) == syllables(str(b)),
    accept=_accept,
    abstains=True,
    id_columns=("uit_id",),
    greedy=True,
    spell=lambda sample: texts(sample.gold)[0] or NO_ANSWER,
    access="The UIT NLP Group gives it out under a user agreement; see "
    "https://github.com/kietnv/VietnameseDatasets. Only dev.json has answers. To use a third "
    "party's copy, name hf://datasets/taidng/UIT-ViQuAD2.0@406f09a45cc106a8f7b7fd0c25078883fe58cb1f"
    " as the path. xquad_vi is an open stand-in.",
    unscorable={"test": _UNLABELLED},
)

_XQUAD = Download(
    "xquad/xquad.vi.json",
    github("google-deepmind/xquad", "7d30520c717524000f0d9d2f9c10a069acd9d285", "xquad.vi.json"),
    "f619a1eb11fb42d3ab0834259e488a65f585447ef6154437bfb7199d85161a04",
)
XQUAD_VI = replace(
    VIQUAD,
    name="xquad_vi",
    summary="SQuAD's questions in Vietnamese; an open stand-in, not VLUE",
    splits={"test": Split((_XQUAD,), rows=1190, fingerprint="6b2e7bc0694a812981a5556f65186061")},
    load=partial(load, may_abstain=False),
    access="",
    unscorable={},
)
