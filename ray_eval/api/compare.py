"""`compare`: two models, or two methods or contexts of one."""

import os

from ray_eval.analysis.comparing import comparisons_of, measure_runs
from ray_eval.analysis.matching import Choice, match
from ray_eval.core.comparison import Comparisons
from ray_eval.job.policy import read_policy
from ray_eval.store.finished import open_finished


def compare(
    base: str | os.PathLike[str],
    candidate: str | os.PathLike[str] | None = None,
    *,
    method: str | None = None,
    context: str | None = None,
    base_method: str | None = None,
    base_context: str | None = None,
    subsets: bool = False,
    level: float = 0.05,
    correction: str = "holm",
) -> Comparisons:
    """Every metric of the cells that match, over the samples that both have.

    `method` and `context` narrow the candidate's cells. Each is set against the base's cell of the
    same method and context, or of `base_method` and `base_context`. With no `candidate`, both
    sides are of the run `base`.
    """
    policy = read_policy({"level": level, "correction": correction})
    before = open_finished(base)
    after = open_finished(candidate) if candidate else before
    matches = match(before, after, Choice(method, context, base_method, base_context))
    measured = measure_runs(before, after, matches, subsets=subsets)
    return comparisons_of(before, after, matches, measured, policy)
