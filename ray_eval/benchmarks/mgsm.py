"""MGSM (Shi et al., arXiv 2210.03057; CC BY 4.0): 250 of GSM8K's problems in eleven languages."""

from collections import Counter
from pathlib import Path

from ray_eval.benchmarks.common import pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import EXAMPLE, Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.scorers.number import Number, whole_gold

_INSTRUCTION = "Solve the maths word problem."


def load(path: Path, subset: str) -> list[Sample]:
    seen: Counter[str] = Counter()

    def sample(row: Row) -> Sample:
        question, language = row.filled("question"), row.filled("language", subset)
        name = sample_id(row, seen[language], language)
        seen[language] += 1
        return Sample(
            name,
            Problem(question, _INSTRUCTION, Number.answer_format, (EXAMPLE,), language=language),
            whole_gold(row, row.column("answer_number", "answer")),
            subset=language,
            # Row i is one problem in every language, so the languages are not independent.
            cluster=name.rpartition("/")[2],
        )

    return map_rows(sample, read_rows(path, ["question"], headless=("question", "answer")))


MGSM = Benchmark(
    name="mgsm",
    summary="GSM8K problems in eleven languages, by language",
    splits=pinned("mgsm"),
    load=load,
    scorer=Number(),
)
