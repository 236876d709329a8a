"""OlympiadBench (He et al., arXiv 2402.14008; MIT licence): open-ended competition maths."""

import math
import re
from dataclasses import replace

from ray_eval.benchmarks.common import each_row, pinned, sample_id, solution
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import EXAMPLE, Problem, Sample
from ray_eval.scorers.maths import JudgedMaths

_INSTRUCTION = "Solve the competition maths problem."
_GROUPED = re.compile(r"\$?[1-9]\d{0,2}(?:,\d{3})+\$?")


def _sample(row: Row, number: int) -> Sample:
    return Sample(
        sample_id(row, number),
        Problem(row.filled("question"), _INSTRUCTION, JudgedMaths.answer_format, (EXAMPLE,)),
        _gold(row),
        tolerance=_tolerance(row),
        solution=solution(row, "solution"),
    )


def _gold(row: Row) -> str:
    """Commas divide answers, unless the row says that it has only one."""
    # The column is one of lists, which some copies hold as text.
    gold = ", ".join(replace(row, typed=False).texts("final_answer"))
    single = str(row.cells.get("is_multiple_answer")).lower() in ("false", "0")
    return gold.replace(",", "") if single and _GROUPED.fullmatch(gold) else gold


def _tolerance(row: Row) -> tuple[float, ...]:
    """Read one tolerance for all answers, or one for each, where a gap stands for none."""
    cell = row.cells.get("error")
    if isinstance(cell, list):
        given = ",".join(str(bound or "") for bound in cell)
    elif cell:
        row.check_number("error")
        given = row.text("error")
    else:
        return ()
    try:
        bounds = tuple(float(bound.strip() or 0) for bound in given.split(","))
    except ValueError:
        bounds = (math.nan,)
    if not all(0 <= bound < math.inf for bound in bounds):
        raise row.error(f"the tolerance in 'error' is {given!r}. Write it as 1e-3.")
    return bounds if any(bounds) else ()


OLYMPIADBENCH_EN, OLYMPIADBENCH_ZH = (
    Benchmark(
        name=name,
        summary=f"Open-ended competition maths in {language}",
        splits=pinned(name),
        load=each_row(_sample, "question"),
        scorer=JudgedMaths(),
    )
    for name, language in (("olympiadbench_en", "English"), ("olympiadbench_zh", "Chinese"))
)
