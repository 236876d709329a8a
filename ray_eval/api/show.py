"""`show`: a stored run's results."""

import os
import sys
from dataclasses import replace

from ray_eval.core.results import Results
from ray_eval.store.addresses import find_run, is_latest
from ray_eval.store.finished import overtaken_by
from ray_eval.store.gates import read_gate
from ray_eval.store.runs import read_results


def show(run: str | os.PathLike[str]) -> Results:
    """The results of `<store>/runs/<run-id>` or `<store>/latest`; `@name` picks one model."""
    found, _, model = find_run(run)
    results = read_results(found)
    if is_latest(run) and (warning := overtaken_by(found)):
        print(f"warning: {warning}", file=sys.stderr)
    shown = tuple(it for it in results.results if model in (None, it.model))
    timings = tuple(
        replace(attempt, models=tuple(it for it in attempt.models if model in (None, it.model)))
        for attempt in results.timings
    )
    return replace(results, results=shown, gate=read_gate(found), timings=timings)
