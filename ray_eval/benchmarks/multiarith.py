"""MultiArith (Roy and Roth, EMNLP 2015; no licence stated): word problems of several steps.

These are all 600, as Kojima et al. redistribute them. CoMAT's paper uses a third party's 180.
"""

from ray_eval.benchmarks.common import each_row, pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import EXAMPLE, Problem, Sample
from ray_eval.scorers.number import Number, whole_gold

_INSTRUCTION = "Solve the maths word problem."


def _sample(row: Row, number: int) -> Sample:
    # The other names are those of the hub's copies.
    question = row.filled(row.column("squestion", "question"))
    return Sample(
        sample_id(row, number, column=row.column("iindex", "id")),
        Problem(question, _INSTRUCTION, Number.answer_format, (EXAMPLE,)),
        whole_gold(row, row.column("lsolutions", "final_ans", "answer")),
    )


MULTIARITH = Benchmark(
    name="multiarith",
    summary="Arithmetic word problems of several steps; all 600",
    splits=pinned("multiarith"),
    load=each_row(_sample, "squestion", "question"),
    scorer=Number(),
)
