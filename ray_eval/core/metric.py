"""A metric is a function of per-sample counts, summed.

Resampling then needs only sums, so one interval routine serves accuracy and macro-F1 alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Scores = Mapping[str, float]
# Each count's total, one element a resample. "n" is the number of samples.
Sums = Mapping[str, Floats]
Unit = Literal["percent", "fraction"]
SCALES = {"percent": 100, "fraction": 1}


@dataclass(frozen=True)
class Metric:
    name: str
    # Gives values in [0, 1], whatever the unit that they are shown in.
    of_sums: Callable[[Sums], Floats]
    unit: Unit
    primary: bool = False
    # Whether this is the share of right samples, for which exact methods exist.
    right_or_wrong: bool = False
    # Whether its counts come from a judge's verdicts, and not from the benchmark's scorer.
    judged: bool = False
    # Whether it is a difference, and so may be as low as -1.
    signed: bool = False
    # Names `of_sums` in a run's record, for a metric that no built-in benchmark has.
    formula: str = ""


def mean(name: str, unit: Unit, *, primary: bool = False) -> Metric:
    """The mean of the samples' score `name`."""
    return Metric(name, lambda sums: sums[name] / sums["n"], unit, primary)


def accuracy(name: str, unit: Unit, *, primary: bool = False, judged: bool = False) -> Metric:
    """The share of samples whose score `name` is 1."""
    return replace(mean(name, unit), primary=primary, right_or_wrong=True, judged=judged)
