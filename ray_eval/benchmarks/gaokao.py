"""GAOKAO-Bench (Zhang et al., arXiv 2305.12474; no licence stated): the 2023 maths questions."""

import re

from ray_eval.benchmarks.common import each_row, pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import CHOICE_EXAMPLE, Problem, Sample
from ray_eval.scorers.choice import ChoiceInFull, checked_options, choice_gold

_INSTRUCTION = "Solve the multiple-choice maths problem."
# The options are the question's last four lines. One label in the data lacks its full stop.
_OPTIONS = re.compile(r"(.+)" + "".join(rf"\n *{letter}[.． ](.+)" for letter in "ABCD"), re.DOTALL)
_EXAM_NUMBER = re.compile(r"^\d+[.．]\s+")
# The transcription left these. No model should have to copy it to give an option's full text.
_STRAY_ARROW = re.compile(r"(?:\s*\\quad)?\s*\\rightarrow(?=\$$)")


def _sample(row: Row, number: int) -> Sample:
    match = _OPTIONS.fullmatch(row.filled("question"))
    if not match:
        raise row.error("the question has no options. End it with lines 'A. ...' to 'D. ...'.")
    stem, *listed = (part.strip() for part in match.groups())
    question = _EXAM_NUMBER.sub("", stem)
    options = checked_options(row, [_STRAY_ARROW.sub("", option) for option in listed])
    return Sample(
        sample_id(row, number, column=row.column("index", "id")),
        Problem(question, _INSTRUCTION, ChoiceInFull.answer_format, (CHOICE_EXAMPLE,), options),
        choice_gold(row, "answer", options),
    )


GAOKAO = Benchmark(
    name="gaokao",
    summary="Multiple-choice maths from China's 2023 entrance examination",
    splits=pinned("gaokao"),
    load=each_row(_sample, "question", under="example"),
    scorer=ChoiceInFull(),
)
