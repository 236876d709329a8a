"""OlympiadBench (He et al., arXiv 2402.14008; MIT licence): open-ended competition maths."""

import math
import re
from dataclasses import replace
from itertools import count
from pathlib import Path

from ray_eval.benchmarks.answers import expressions
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id, solution
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.metric import accuracy
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import EXAMPLE, Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github

INSTRUCTION = "Solve the competition maths problem."
_GROUPED = re.compile(r"\$?[1-9]\d{0,2}(?:,\d{3})+\$?")


def load(path: Path, subset: str) -> list[Sample]:
    return map_rows(_sample, read_rows(path, ["question"]), count())


def _sample(row: Row, number: int) -> Sample:
    return Sample(
        sample_id(row, number),
        Problem(row.filled("question"), INSTRUCTION, expressions.ANSWER_FORMAT, (EXAMPLE,)),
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
    """One for all answers, or one for each, where a gap stands for none."""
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


_ENGLISH = Download(
    "olympiadbench_en/test.json",
    github(
        "QwenLM/Qwen2.5-Math",
        "a45202bd16f1ec06f433442dc1152d0074773465",
        "evaluation/data/olympiadbench/test.json",
    ),
    "3567c23130004c8936543aeb06739f094fcdcb1688cb2b655d0b18e7e1e3d4f9",
)
# The revision and the hash are a third party's report: this file has not been seen.
_CHINESE = Download(
    "olympiadbench_zh/OE_TO_maths_zh_COMP.parquet",
    "https://huggingface.co/datasets/Hothan/OlympiadBench/resolve/"
    "91184b52131e7fc9455fef848035173aea8cc01a/"
    "OlympiadBench/OE_TO_maths_zh_COMP/OE_TO_maths_zh_COMP.parquet",
    "b9e461bd6b0ea9c91939d4ecacf27e45f8a76e86e76153c5fd728a31efc5f9d9",
    other_paths=("olympiadbench_zh/OE_TO_maths_zh_COMP.json", "olympiadbench_zh/test.json"),
)

OLYMPIADBENCH_EN = Benchmark(
    name="olympiadbench_en",
    version=4,
    summary="Open-ended competition maths in English",
    splits={"test": Split((_ENGLISH,), rows=675, fingerprint="4b90fa9e2a3345d0b9538fbd8cff0b68")},
    load=load,
    parse=expressions.parse,
    score=expressions.score,
    metrics=(
        accuracy("judge_alignment", "percent", primary=True, judged=True),
        accuracy("symbolic_accuracy", "percent"),
    ),
    max_tokens=protocol.MAX_TOKENS,
    default_method="cot",
    agree=expressions.agree,
)
OLYMPIADBENCH_ZH = replace(
    OLYMPIADBENCH_EN,
    name="olympiadbench_zh",
    summary="Open-ended competition maths in Chinese",
    splits={"test": Split((_CHINESE,), rows=408, fingerprint=None)},
)
