"""Open-domain questions with short answers, closed-book or with retrieved passages.

Natural Questions (Kwiatkowski et al., 2019; CC BY-SA 3.0), TriviaQA (Joshi et al., 2017;
Apache-2.0) and WebQuestions (Berant et al., 2013; CC BY 4.0). The samples with passages are from
PersonaRAG (arXiv 2407.09394), ActiveRAG (arXiv 2402.13547) and Liu et al. (arXiv 2307.03172).
"""

import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from ray_eval.benchmarks.coft import MAX_TOKENS
from ray_eval.benchmarks.fields import first_text, own_id, with_unique_ids
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Scores, accuracy, mean
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.data.files import read_rows
from ray_eval.data.passages import listed_passages, retrieved
from ray_eval.data.sources import github
from ray_eval.scoring.overlap import overlap, same_words
from ray_eval.scoring.parsing.text import final_text

_INSTRUCTION = "Answer the question."
_ANSWER_FORMAT = "the answer alone, in as few words as possible and with no full stop"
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
        Problem(question, _INSTRUCTION, _ANSWER_FORMAT),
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


def _parse(reply: Reply, problem: Problem) -> Answer:
    return final_text(reply)


def _accept(items: list[JsonValue], problem: Problem) -> Answer:
    # Empty text stays text: SQuAD's script matches it with an alias such as "*".
    return first_text(items)


def _score(prediction: Answer, sample: Sample) -> Scores:
    if prediction is None:
        return dict.fromkeys((metric.name for metric in _METRICS), 0)
    return overlap(str(prediction), texts(sample.gold))


_METRICS = (
    mean("f1", "fraction", primary=True),
    mean("precision", "fraction"),
    mean("recall", "fraction"),
    accuracy("em", "fraction"),
    mean("official_f1", "fraction"),
    accuracy("official_em", "fraction"),
)


def _open_domain(name: str, summary: str, splits: Mapping[str, Split]) -> Benchmark:
    return Benchmark(
        name=name,
        version=2,
        summary=summary,
        splits=splits,
        load=load,
        parse=_parse,
        score=_score,
        metrics=_METRICS,
        max_tokens=MAX_TOKENS,
        default_method="direct",
        agree=lambda a, b, problem: same_words(str(a), str(b)),
        accept=_accept,
        id_columns=_IDS,
        greedy=True,
        open_book_split="personarag",
        spell=lambda sample: texts(sample.gold)[0],
    )


# A repository, a commit and a folder.
_ORIGINS = {
    "nq": (
        "google-research-datasets/natural-questions",
        "fb26a3073b1fe636c97302890a27b491d6530130",
        "nq_open",
    ),
    "triviaqa": ("castorini/anserini-tools", "5b819c1a45c8a0a3ec9426f476694f44a29dfaf3", "topics"),
    "webq": (
        "brmson/dataset-factoid-webquestions",
        "668890853388010fe6ae9a5eb035a7917b88933b",
        "main",
    ),
    "personarag": (
        "padas-lab-de/ir-rag-sigir24-persona-rag",
        "aaa986691a9143595cdf6d4875a8736306fa4c7d",
        "data",
    ),
    "activerag": ("OpenMatch/ActiveRAG", "9cc79ccbf4354600e5bbf9f14b27b0ccfbe428c3", "sampled"),
    "oracle": (
        "nelson-liu/lost-in-the-middle",
        "29b8a6d042ce29abccee3db1a73171a107d7e6af",
        "qa_data",
    ),
}


def _split(path: str, sha256: str, rows: int, fingerprint: str, origin: str = "") -> Split:
    """The origin goes by the name of the file's folder in a mirror."""
    *_, place, name = path.split("/")
    repository, commit, folder = _ORIGINS[origin or place]
    url = github(repository, commit, f"{folder}/{name}")
    return Split((Download(path, url, sha256),), rows, fingerprint)


NQ = _open_domain(
    "nq",
    "Natural Questions: search queries with short answers",
    {
        "test": _split(
            "nq/NQ-open.dev.jsonl",
            "f15567f38099f3615f5b8a685c0aef449c11ad90d3da3735e8d1b98115b40616",
            rows=3610,
            fingerprint="4da49dbe615ddb6fdad983f3eb56cb74",
        ),
        "personarag": _split(
            "nq/personarag/data_nq_sampled.jsonl",
            "a991bc1849a0cbfc3d43f578d70eeefedf03415a648e443020567a6d0dc498d4",
            rows=500,
            fingerprint="65c3cddc34b3b7440e3c6672403a5bb6",
        ),
        "activerag": _split(
            "nq/activerag/data_nq_sampled.jsonl",
            "8fb02c663c3a8cc70d6b633d643f87d988727022909059bd371a130b8f9a4579",
            rows=500,
            fingerprint="c7d746911b7a40fd4424b51b99279b57",
        ),
        "oracle": _split(
            "nq/nq-open-oracle.jsonl.gz",
            "6a7f72b846f663a133ef952244e5a4e43f06bcf190afe34e8fbe687ce0d1653e",
            rows=2655,
            fingerprint="25c22b592b034d75fb41d49089e22ed7",
            origin="oracle",
        ),
    },
)
TRIVIAQA = _open_domain(
    "triviaqa",
    "Trivia questions, in DPR's open-domain split",
    {
        "test": _split(
            "triviaqa/topics.dpr.trivia.test.txt",
            "041ed9ddd2977c7fe452d290cf60e1f7e0a803977b0f912e234d218261c10e57",
            rows=11313,
            fingerprint="738dbcc3251bc23368f5cfdbbb3dd778",
        ),
        "personarag": _split(
            "triviaqa/personarag/data_triviaqa_sampled.jsonl",
            "9205b5b3afa58a1eb09ce301e1bb34fc800cd54f461b88eba067c15696925d83",
            rows=500,
            fingerprint="97a465cdc8f65a18c42f84eeb46dc658",
        ),
        "activerag": _split(
            "triviaqa/activerag/data_triviaqa_sampled.jsonl",
            "e7b257140aa10f882fb7587cc87c575d02f7d9afdba29b1b5e01e811ba96176b",
            rows=500,
            fingerprint="217083d7ecb31d5736fabb98044e6e17",
        ),
    },
)
WEBQ = _open_domain(
    "webq",
    "WebQuestions: questions that Freebase answers",
    {
        "test": _split(
            "webq/test.json",
            "de320953700cd08300b9bcd2e60399da43b458a1be02db3f93c40344729fed39",
            rows=2032,
            fingerprint="c36a3d227be7187863d06ae7c2d512e4",
        ),
        "personarag": _split(
            "webq/personarag/data_webq_sampled.jsonl",
            "228a84ba9a035674b262abdc63bf1003ed33f378a8f77c213d31ae5e43e90430",
            rows=500,
            fingerprint="ed0b02ff246600d6d6146eb19ae7bb77",
        ),
    },
)
