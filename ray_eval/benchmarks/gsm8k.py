"""GSM8K (Cobbe et al., arXiv 2110.14168; MIT licence): grade-school word problems."""

import re
from pathlib import Path

from ray_eval.benchmarks.common import each_row, pinned, sample_id, solution
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.rows import Row
from ray_eval.core.sample import EXAMPLE, Problem, Sample
from ray_eval.scorers.number import Number, whole_gold

_INSTRUCTION = "Solve the maths word problem."
_CALCULATOR = re.compile(r"<<[^<>]*>>")


def _sample(row: Row, number: int) -> Sample:
    problem = Problem(row.filled("question"), _INSTRUCTION, Number.answer_format, (EXAMPLE,))
    working = _CALCULATOR.sub("", solution(row, "answer").rpartition("####")[0]).strip()
    return Sample(sample_id(row, number), problem, whole_gold(row, "answer"), solution=working)


GSM8K = Benchmark(
    name="gsm8k",
    summary="Grade-school maths word problems",
    splits=pinned("gsm8k"),
    load=each_row(_sample, "question"),
    scorer=Number(),
)


class _ShortNumber(Number):
    max_tokens = 64


# A few easy problems that need no download. They are model-written, and measure nothing.
_DEMO_FILE = Path(__file__).with_name("demo.jsonl")
DEMO = Benchmark(
    name="demo",
    summary="Bundled demo data for trying an install; not a benchmark",
    splits={"test": Split(_DEMO_FILE, rows=6, fingerprint="683b3706d8bd82a7eac00515695d93ea")},
    load=each_row(_sample, "question"),
    scorer=_ShortNumber(),
    marks=("demo",),
)
