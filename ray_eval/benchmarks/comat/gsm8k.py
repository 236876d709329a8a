"""GSM8K (Cobbe et al., arXiv 2110.14168; MIT licence): grade-school word problems."""

import re
from itertools import count
from pathlib import Path

from ray_eval.benchmarks.answers import numbers
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id, solution
from ray_eval.core.benchmark import Download, Split
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github

_CALCULATOR = re.compile(r"<<[^<>]*>>")


def load(path: Path, subset: str) -> list[Sample]:
    return map_rows(_sample, read_rows(path, ["question"]), count())


def _sample(row: Row, number: int) -> Sample:
    problem = protocol.word_problem(row.filled("question"))
    gold = numbers.whole_gold(row, "answer")
    working = _CALCULATOR.sub("", solution(row, "answer").rpartition("####")[0]).strip()
    return Sample(sample_id(row, number), problem, gold, solution=working)


def _file(name: str, sha256: str) -> tuple[Download]:
    repository = "openai/grade-school-math", "3101c7d5072418e28b9008a6636bde82a006892c"
    url = github(*repository, f"grade_school_math/data/{name}")
    return (Download(f"gsm8k/{name}", url, sha256),)


GSM8K = protocol.word_problems(
    "gsm8k",
    "Grade-school maths word problems",
    load,
    {
        "test": Split(
            _file("test.jsonl", "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"),
            rows=1319,
            fingerprint="65ab6a0d5cb439252f36a8d4ca63c416",
        ),
        "train": Split(
            _file(
                "train.jsonl", "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465"
            ),
            rows=7473,
            fingerprint="909c183a486b5eba451cadcc0f22073e",
        ),
    },
)
