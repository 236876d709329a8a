"""Metrics that a run's record can describe, so that runs compare without the code behind them."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from ray_eval.core.errors import NewerFormatError
from ray_eval.core.metric import Floats, Metric, Sums, Unit
from ray_eval.scoring.labels import macro_f1_of_golds

# Each takes the metric's name, and the sums.
_FORMULAS: dict[str, Callable[[str, Sums], Floats]] = {
    "mean": lambda name, sums: sums[name] / sums["n"],
    "share_of_words": lambda _, sums: sums["right"] / sums["words"],
    "macro_f1": lambda _, sums: macro_f1_of_golds(sums),
}


def formulated(name: str, formula: str = "mean", unit: Unit = "percent", **traits: Any) -> Metric:
    if formula not in _FORMULAS:
        raise NewerFormatError(f"the metric {name} is of a later release. Upgrade ray-eval.")
    return Metric(name, partial(_FORMULAS[formula], name), unit, formula=formula, **traits)


def described(metric: Metric) -> dict[str, Any]:
    """The arguments that `formulated` makes it from."""
    return {it.name: getattr(metric, it.name) for it in fields(metric) if it.name != "of_sums"}
