"""MMLU-Redux (Gema et al., arXiv 2406.04127; CC BY 4.0): four of MMLU's maths subjects.

Only the rows in which its annotators found no error are asked.
"""

from collections import Counter
from pathlib import Path

from ray_eval.benchmarks.common import pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import CHOICE_EXAMPLE, Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.scorers.choice import ChoiceInFull, checked_options, choice_gold
from ray_eval.scorers.extract.markup import narrow

_INSTRUCTION = "Solve the multiple-choice maths problem."


def load(path: Path, subset: str) -> list[Sample]:
    seen: Counter[str] = Counter()

    def sample(row: Row) -> Sample:
        subject = row.filled("subject", subset)
        seen[subject] += 1
        question, options = row.filled("question"), checked_options(row, row.lines("choices"))
        return Sample(
            sample_id(row, seen[subject] - 1, subject),
            Problem(question, _INSTRUCTION, ChoiceInFull.answer_format, (CHOICE_EXAMPLE,), options),
            choice_gold(row, "answer", options),
            subset=subject,
            # The files spell it "ok", "Ok" and "OK".
            excluded=narrow(row.filled("error_type", "ok")).lower().rstrip(".") != "ok",
        )

    return map_rows(sample, read_rows(path, ["question"]))


MMLU_REDUX = Benchmark(
    name="mmlu_redux",
    summary="MMLU's maths questions that were found free of errors, by subject",
    splits=pinned("mmlu_redux"),
    load=load,
    scorer=ChoiceInFull(),
)
