"""MMLU-Pro (Wang et al., arXiv 2406.01574; Apache-2.0): up to ten options, in 14 categories."""

import re

from ray_eval.benchmarks.common import REASONING_TOKENS, each_row, pinned, sample_id, solution
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.choice import Choice, choice_gold

_INSTRUCTION = "Answer the multiple-choice question."
# The examples' reasoning opens and closes with the words of the authors' own prompt.
_FRAME = re.compile(r"\AA: Let's think step by step\. | ?The answer is \([A-J]\)\.?\Z")


def _sample(row: Row, number: int) -> Sample:
    options = tuple(row.lines("options"))
    # The examples are padded to ten options.
    while options[-1:] == ("N/A",):
        options = options[:-1]
    return Sample(
        sample_id(row, number, column="question_id"),
        Problem(row.filled("question"), _INSTRUCTION, Choice.answer_format, options=options),
        # One row's `answer_index` disagrees, and the authors go by the letter.
        choice_gold(row, "answer", options),
        subset=row.optional("category"),
        solution=_FRAME.sub("", solution(row, "cot_content")),
    )


MMLU_PRO = Benchmark(
    name="mmlu_pro",
    summary="Knowledge and reasoning with up to ten options, by category",
    splits=pinned("mmlu_pro"),
    load=each_row(_sample, "question"),
    scorer=Choice(),
    max_tokens=REASONING_TOKENS,
    method="cot",
    shots_from_subset=True,
    id_columns=("question_id",),
)
