"""MATH-500 (MIT licence): the problems of Hendrycks et al.'s MATH that Lightman et al. held out."""

from ray_eval.benchmarks.common import REASONING_TOKENS, each_row, pinned, sample_id, solution
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.maths import Maths

_INSTRUCTION = "Solve the competition maths problem."


def _sample(row: Row, number: int) -> Sample:
    return Sample(
        sample_id(row, number, column="unique_id"),
        Problem(row.filled("problem"), _INSTRUCTION, Maths.answer_format),
        row.filled("answer"),
        subset=row.optional("subject"),
        solution=solution(row, "solution"),
    )


MATH500 = Benchmark(
    name="math500",
    summary="Competition maths with answers in LaTeX, by subject",
    splits=pinned("math500"),
    load=each_row(_sample, "problem"),
    scorer=Maths(),
    max_tokens=REASONING_TOKENS,
    id_columns=("unique_id",),
    prompt_columns=("problem",),
)
