"""The VLUE score: the mean of the leaderboard's seven columns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ray_eval.analysis.summary import Graded, summarise
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.benchmarks.vlue import COLUMNS
from ray_eval.core.cell import UNSCORED, Cell, CellName, Grade
from ray_eval.core.metric import Floats, Metric, Sums
from ray_eval.core.results import Result
from ray_eval.core.sample import Sample

SUITE = "vlue"


def vlue_scores(cells: Sequence[tuple[Cell, Graded]]) -> Iterator[Result]:
    """One for each model, method and context under which all five tasks were scored in full.

    A cell of another split or of some subsets has another name, and so does not count.
    """
    suites: dict[CellName, dict[str, tuple[Cell, Graded]]] = defaultdict(dict)
    for cell, graded in cells:
        if cell.name.benchmark in COLUMNS and not any(it.status in UNSCORED for _, it in graded):
            suites[replace(cell.name, benchmark=SUITE)][cell.name.benchmark] = cell, graded
    for name, tasks in suites.items():
        if len(tasks) == len(COLUMNS):
            yield from _score(name, tasks)


def _score(name: CellName, tasks: Mapping[str, tuple[Cell, Graded]]) -> Iterator[Result]:
    pooled = [_apart(task, *pair) for task, (_, graded) in tasks.items() for pair in graded]
    marks = tuple(dict.fromkeys(mark for cell, _ in tasks.values() for mark in cell.marks))
    return summarise(name, [Metric("score", _mean_of_columns, "fraction", True)], marks, pooled)


def _apart(task: str, sample: Sample, grade: Grade) -> tuple[Sample, Grade]:
    """With counts and a cluster of the task's own, so that all five are resampled as one."""
    scores = {f"{task}/{name}": count for name, count in {**grade.scores, "n": 1}.items()}
    cluster = sample.cluster and f"{task}/{sample.cluster}"
    return replace(sample, subset="", cluster=cluster), replace(grade, scores=scores)


def _mean_of_columns(sums: Sums) -> Floats:
    columns = []
    for task, names in COLUMNS.items():
        own = {it.partition("/")[2]: sums[it] for it in sums if it.startswith(f"{task}/")}
        columns += [it.of_sums(own) for it in BENCHMARKS[task].metrics if it.name in names]
    mean: Floats = np.mean(columns, axis=0)
    return mean
