"""HumanEval (Chen et al., arXiv 2107.03374; MIT licence): Python functions to complete."""

from ray_eval.benchmarks.common import REASONING_TOKENS, each_row, pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.code import Code, fenced_python

_INSTRUCTION = (
    "Complete the Python function. Reply with the whole function and its imports, in one fenced "
    "block of code."
)


def _sample(row: Row, number: int) -> Sample:
    prefix = row.text("prompt")
    # The column only defines `check`, so without this call every program would pass.
    tests = f"{row.text('test')}\ncheck({row.filled('entry_point')})"
    return Sample(
        sample_id(row, number, column="task_id"),
        Problem(fenced_python(prefix), _INSTRUCTION, Code.answer_format),
        prefix + row.text("canonical_solution"),
        columns={"prefix": prefix, "tests": tests},
    )


HUMANEVAL = Benchmark(
    name="humaneval",
    summary="Python functions to write from their docstrings, run against tests",
    splits=pinned("humaneval"),
    load=each_row(_sample, "prompt"),
    scorer=Code(),
    max_tokens=REASONING_TOKENS,
    id_columns=("task_id",),
)
