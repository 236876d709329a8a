"""GSM8K (Cobbe et al., arXiv 2110.14168; MIT licence): grade-school word problems."""

from collections.abc import Iterator
from pathlib import Path

from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Scores, accuracy
from ray_eval.core.sample import Answer, Example, Problem, Sample
from ray_eval.datasets.rows import Row, read_rows
from ray_eval.scoring.extraction import final_number
from ray_eval.scoring.numbers import numbers, plain

INSTRUCTION = "Solve the maths word problem."
ANSWER_FORMAT = "a number alone, without units"
# CoMAT shows every method one worked example. This one is from no data set.
EXAMPLE = Example(
    question="A shelf holds 4 boxes of 6 candles. Mara lights 5 candles. How many are not lit?",
    reasoning="The shelf holds 4 * 6 = 24 candles.\nMara lights 5, so 24 - 5 = 19 are not lit.",
    answer="19",
)

_UPSTREAM = (
    "https://raw.githubusercontent.com/openai/grade-school-math/"
    "3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data"
)


def load(path: Path) -> Iterator[Sample]:
    for number, row in enumerate(read_rows(path, ["question"])):
        problem = Problem(row.filled("question"), INSTRUCTION, ANSWER_FORMAT, (EXAMPLE,))
        yield Sample(row.filled("id") if "id" in row.cells else str(number), problem, _gold(row))


def _gold(row: Row) -> str:
    """The number after `####` in a worked solution, or a number alone."""
    row.check_number("answer")
    text = row.filled("answer").rpartition("####")[2].strip()
    match numbers(plain(text)):
        case [number] if number.value is not None:
            return number.value
    raise row.error(f"the answer {text[:60]!r} is not one number. End it with '#### <number>'.")


def parse(reply: Reply, problem: Problem) -> Answer:
    return final_number(reply)


def score(prediction: Answer, sample: Sample) -> Scores:
    return {"exact_match": prediction == sample.gold}


GSM8K = Benchmark(
    name="gsm8k",
    version=1,
    summary="Grade-school maths word problems",
    splits={
        "test": Split(
            Download(
                "gsm8k/test.jsonl",
                f"{_UPSTREAM}/test.jsonl",
                "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
            ),
            rows=1319,
            fingerprint="65ab6a0d5cb439252f36a8d4ca63c416",
        ),
        "train": Split(
            Download(
                "gsm8k/train.jsonl",
                f"{_UPSTREAM}/train.jsonl",
                "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
            ),
            rows=7473,
            fingerprint="909c183a486b5eba451cadcc0f22073e",
        ),
    },
    load=load,
    parse=parse,
    score=score,
    metrics=(accuracy("exact_match", "percent", primary=True),),
    # The limit in the CoMAT authors' code, for all methods.
    max_tokens=3500,
    default_method="cot",
)
