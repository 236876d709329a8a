"""AQuA-RAT (Ling et al., arXiv 1705.04146; Apache-2.0): algebra word problems with five options."""

import re

from ray_eval.benchmarks.common import each_row, pinned, sample_id, solution
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import CHOICE_EXAMPLE, Problem, Sample
from ray_eval.scorers.choice import ChoiceInFull, checked_options, choice_gold

_INSTRUCTION = "Solve the multiple-choice maths problem."


def _sample(row: Row, number: int) -> Sample:
    question, listed = row.filled("question"), enumerate(row.lines("options"))
    options = checked_options(row, [_without_label(*pair) for pair in listed])
    return Sample(
        sample_id(row, number),
        Problem(question, _INSTRUCTION, ChoiceInFull.answer_format, (CHOICE_EXAMPLE,), options),
        choice_gold(row, "correct", options),
        solution=solution(row, "rationale"),
    )


def _without_label(index: int, option: str) -> str:
    # Some rows have it twice, and the second would mislead once options are swapped.
    return re.sub(rf"^(?:\(?{chr(ord('A') + index)}(?:\)|[.:] )\s*)+", "", option)


AQUA = Benchmark(
    name="aqua",
    summary="Algebra word problems with five options",
    splits=pinned("aqua"),
    load=each_row(_sample, "question"),
    scorer=ChoiceInFull(),
)
