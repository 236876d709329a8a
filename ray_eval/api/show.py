"""`show`: a stored run's results."""

import os
from dataclasses import replace

from ray_eval.core.results import Results
from ray_eval.store.addresses import find_run
from ray_eval.store.runs import read_results


def show(run: str | os.PathLike[str]) -> Results:
    """The results of `<store>/runs/<run-id>` or `<store>/latest`; `@name` picks one model."""
    found, _, model = find_run(run)
    results = read_results(found)
    return replace(
        results, results=tuple(it for it in results.results if model in (None, it.model))
    )
