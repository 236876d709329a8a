"""`list`: what a job can name."""

from dataclasses import dataclass
from typing import Literal, get_args

from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.benchmarks.own.scorers import SCORERS
from ray_eval.engines.base import ENGINES
from ray_eval.job.registry import Kind, installed
from ray_eval.methods import METHODS


@dataclass(frozen=True)
class CatalogEntry:
    kind: Literal["benchmark", "suite", "method", "engine", "scorer"]
    name: str
    summary: str
    metrics: tuple[str, ...] = ()


def catalog() -> list[CatalogEntry]:
    """The benchmarks, suites, methods, engines and scorers of this release, and installed ones."""
    return [
        *(
            CatalogEntry("benchmark", name, it.summary, tuple(metric.name for metric in it.metrics))
            for name, it in BENCHMARKS.items()
        ),
        *(CatalogEntry("suite", name, ", ".join(members)) for name, members in SUITES.items()),
        *(CatalogEntry("method", name, method.summary) for name, method in METHODS.items()),
        *(CatalogEntry("engine", name, summary) for name, summary in ENGINES.items()),
        *(CatalogEntry("scorer", name, scorer.summary) for name, scorer in SCORERS.items()),
        *(
            CatalogEntry(kind, name, f"A plug-in: {points[0].value}")
            for kind in get_args(Kind)
            for name, points in installed(kind).items()
        ),
    ]
