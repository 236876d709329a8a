"""pass@k (Chen et al., arXiv 2107.03374): the chance that one of k samples is right."""

from collections.abc import Sequence
from dataclasses import replace
from math import comb
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ray_eval.core.benchmark import Benchmark
from ray_eval.core.method import AT_SCORING
from ray_eval.core.metric import Scores
from ray_eval.scoring.formulas import formulated


def _within_samples(ks: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
    if (most := max(ks, default=0)) > (samples := info.data.get("samples", most)):
        raise ValueError(f"pass@{most} needs {most} samples, and there are {samples}. Raise them.")
    return tuple(sorted(set(ks)))


PassAt = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...],
    BeforeValidator(lambda ks: ks if isinstance(ks, list | tuple) else [ks]),
    AfterValidator(_within_samples),
    AT_SCORING,
]


def with_pass_metrics(benchmark: Benchmark, ks: Sequence[int]) -> Benchmark:
    added = (formulated(f"pass@{k}", unit=benchmark.metrics[0].unit) for k in ks)
    return replace(benchmark, metrics=(*benchmark.metrics, *added)) if ks else benchmark


def pass_scores(right: int, samples: int, ks: Sequence[int]) -> Scores:
    """The unbiased estimate: the share of all choices of k samples that hold a right one."""
    return {
        f"pass@{k}": 1 - comb(samples - right, k) / comb(samples, k) if right else 0 for k in ks
    }
