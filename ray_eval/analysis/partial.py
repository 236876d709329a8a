"""The results of a run that is not finished, from the samples that it has scored so far."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ray_eval.analysis.pairing import known_metrics
from ray_eval.analysis.setups import answer_kind
from ray_eval.analysis.summary import Graded, failures, summarise
from ray_eval.core.cell import UNSCORED, CellName
from ray_eval.core.errors import UnfinishedError
from ray_eval.core.results import Result, Results
from ray_eval.core.sample import Problem, Sample
from ray_eval.core.scorer import Metric, Scores
from ray_eval.scorers.lm_eval import LmEval
from ray_eval.store import Address
from ray_eval.store.finished import NoCompleteRunError, ScoredRun, find_run, opened
from ray_eval.store.partial import PartialRun, read_rows, rows_so_far
from ray_eval.store.runs import Manifest
from ray_eval.store.samples import grades

_COLUMNS = ("id", "subset", "cluster", "marks", "status", "scores", "error")
_NO_PROBLEM = Problem("", "", "")
# It stands for a cell that has no figure before the run's end, as one that only a judge scores.
_PENDING = Metric("pending", lambda sums: sums["n"] * float("nan"), "number")


def open_so_far(address: Address) -> ScoredRun:
    """Open a run in any state. `latest` is the newest that is done, or else the newest of all."""
    try:
        run, manifest, model = find_run(address)
    except NoCompleteRunError:
        run, manifest, model = find_run(address, latest_is_complete=False)
    if manifest.state != "running":
        return opened(address, run, manifest, model)
    rows = rows_so_far(run, manifest)
    models = list(dict.fromkeys(cell.model for cell in rows if model in (None, cell.model)))
    if not models:
        raise UnfinishedError(
            f"{run.uri} has no scored sample{f' of {model}' if model else ''} yet. "
            "`ray-eval status` tells whether it is running."
        )
    found: list[Result] = []
    causes: list[str] = []
    for cell, own in rows.items():
        table = read_rows(run, own, _COLUMNS)
        names = zip(*(table[it].to_pylist() for it in _COLUMNS[:3]), strict=True)
        samples = (Sample(id_, _NO_PROBLEM, None, *rest) for id_, *rest in names)
        graded = list(zip(samples, grades(table), strict=True))
        metrics = list(_metrics(manifest, cell, graded)) or [_PENDING]
        found += summarise(cell, metrics, tuple(table["marks"][0].as_py()), graded)
        causes += failures(cell, graded)
    results = Results(
        complete=False, results=manifest.with_steps(found), failures=(*causes,), run=run.uri
    )
    return PartialRun(run, manifest, results, models, rows=rows)


def _metrics(manifest: Manifest, cell: CellName, graded: Graded) -> Iterator[Metric]:
    """Give those that need no judge, and no look at the whole cell."""
    scored = [grade.scores for _, grade in graded if grade.status not in UNSCORED]
    if answer_kind(manifest, cell) == LmEval.name:
        yield from _shares(scored)
        return
    sums = dict.fromkeys({"n"}.union(*scored), np.ones(1))
    known = known_metrics(manifest, cell)
    averaged = {it.averages for it in known}
    for metric in (it for it in known if not it.judged and it.name not in averaged):
        # Scores such as pass@k over repeats are added only at the end.
        with suppress(KeyError, ValueError), np.errstate(all="ignore"):
            metric.of_sums(sums)
            yield metric


def _shares(scored: Sequence[Scores]) -> Iterator[Metric]:
    """Only lm-eval knows how to aggregate a task. Until then, its accuracies are plain means."""
    for name in scored[0] if scored else ():
        is_accuracy = name.startswith(("acc", "exact_match", "pass"))
        if is_accuracy and all(it.get(name) in (0, 1) for it in scored):
            yield Metric(name, unit="fraction", right_or_wrong=True)
