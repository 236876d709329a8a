"""MBPP (Austin et al., arXiv 2108.07732; CC BY 4.0): short programs, with their tests shown."""

from pathlib import Path

from ray_eval.benchmarks.common import REASONING_TOKENS, pinned
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.scorers.code import Code, fenced_python

_INSTRUCTION = (
    "Write Python that does the task and passes the tests. Reply with one fenced block of code, "
    "without the tests."
)
# The authors' one file holds every split.
_TEST_IDS = frozenset(map(str, range(11, 511)))


def load(path: Path, subset: str) -> list[Sample]:
    return [it for it in map_rows(_sample, read_rows(path, ["text"])) if it.id in _TEST_IDS]


def _sample(row: Row) -> Sample:
    tests = "\n".join(map(str, row.items("test_list")))
    question = f"{row.filled('text')}\n\nTests:\n{fenced_python(tests)}"
    return Sample(
        row.filled("task_id"),
        Problem(question, _INSTRUCTION, Code.answer_format),
        row.text("code").replace("\r\n", "\n"),
        # One task's set-up uses a class of the solution, so it comes after that.
        columns={"tests": f"{row.optional('test_setup_code')}\n{tests}".replace("\r\n", "\n")},
    )


MBPP = Benchmark(
    name="mbpp",
    summary="Short Python programs to write from a sentence, run against tests",
    splits=pinned("mbpp"),
    load=load,
    scorer=Code(),
    max_tokens=REASONING_TOKENS,
    id_columns=("task_id",),
)
