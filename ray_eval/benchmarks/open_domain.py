"""Open-domain questions with short answers, closed-book or with retrieved passages.

Natural Questions (Kwiatkowski et al., 2019; CC BY-SA 3.0), TriviaQA (Joshi et al., 2017;
Apache-2.0) and WebQuestions (Berant et al., 2013; CC BY 4.0). The samples with passages are from
PersonaRAG (arXiv 2407.09394), ActiveRAG (arXiv 2402.13547) and Liu et al. (arXiv 2307.03172).
"""

import re
from pathlib import Path

from ray_eval.benchmarks.common import own_id, pinned, with_unique_ids
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.data.passages import listed_passages, retrieved
from ray_eval.scorers.text import ShortAnswer

_INSTRUCTION = "Answer the question."
_QUESTION = ("question", "qtext", "utterance", "query")
_IDS = ("qid", "question_id")
_ALIASES = ("answers", "answer", "golden_answers", "answer.value", "answer.aliases")
# Some of TriviaQA's questions went through a CSV writer once too often.
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')


def load(path: Path, subset: str) -> list[Sample]:
    samples = map_rows(_sample, read_rows(path, _QUESTION, headless=("question", "answers")))
    # Rows' numbers in place of numbers that repeat would match predictions to the wrong rows.
    return samples if any(it.id.isdigit() for it in samples) else with_unique_ids(samples)


def _sample(row: Row) -> Sample:
    question = row.filled(row.column(*_QUESTION))
    if quoted := _QUOTED.fullmatch(question):
        question = quoted[1].replace('""', '"')
    aliases = _aliases(row)
    return Sample(
        own_id(row, "id", *_IDS),
        Problem(question, _INSTRUCTION, ShortAnswer.answer_format),
        [*aliases],
        retrieved=retrieved(listed_passages(row), aliases),
    )


def _aliases(row: Row) -> list[str]:
    columns = [column for column in _ALIASES if column in row.cells] or _ALIASES[:1]
    aliases = [alias for column in columns for alias in row.lines(column) if alias]
    # TriviaQA's own test split has this in place of every answer.
    if not set(aliases) - {"<unk>"}:
        raise row.error("the question has no answer. Fill it in, or use a split that has answers.")
    return list(dict.fromkeys(aliases))


NQ, TRIVIAQA, WEBQ = (
    Benchmark(
        name=name,
        summary=summary,
        splits=pinned(name),
        load=load,
        scorer=ShortAnswer(),
        id_columns=_IDS,
        greedy=True,
        open_book_split="personarag",
    )
    for name, summary in (
        ("nq", "Natural Questions: search queries with short answers"),
        ("triviaqa", "Trivia questions, in DPR's open-domain split"),
        ("webq", "WebQuestions: questions that Freebase answers"),
    )
)
