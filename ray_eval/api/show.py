"""`show`: a stored run's results."""

import os

from ray_eval.core.results import Results
from ray_eval.store.runs import find_results


def show(run: str | os.PathLike[str]) -> Results:
    """The results of `<store>/runs/<run-id>` or `<store>/latest`; `@name` picks one model."""
    return find_results(os.fspath(run))
