"""The American Invitational Mathematics Examination, by the Mathematical Association of America."""

from ray_eval.benchmarks.common import REASONING_TOKENS, each_row, pinned, sample_id, solution
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.number import Number, whole_gold

_INSTRUCTION = "Solve the competition maths problem."
_FORMAT = "a whole number from 0 to 999"


def _sample(row: Row, number: int) -> Sample:
    problem = Problem(row.filled("problem"), _INSTRUCTION, _FORMAT)
    gold = whole_gold(row, "answer")
    return Sample(sample_id(row, number), problem, gold, solution=solution(row, "solution"))


AIME24, AIME25 = (
    Benchmark(
        name=f"aime{year}",
        summary=f"The 30 problems of AIME 20{year}",
        splits=pinned(f"aime{year}"),
        load=each_row(_sample, "problem"),
        scorer=Number(),
        max_tokens=REASONING_TOKENS,
        prompt_columns=("problem",),
    )
    for year in (24, 25)
)
