"""Distributed batch evaluation of language models.

The names in `__all__` are the public interface, with those of `ray_eval.scorers`. They load on
first use, so that `ray-eval --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray_eval.api.cache import list_cache, prune_cache
    from ray_eval.api.data import CatalogEntry, DataStatus, catalog, check_data, pull_data
    from ray_eval.api.export import export
    from ray_eval.api.highlight import Highlighted, highlight
    from ray_eval.api.rescore import rescore
    from ray_eval.api.runs import compare, history, samples, show, status
    from ray_eval.api.score import score
    from ray_eval.api.submit import Submission, submit
    from ray_eval.config.registry import BenchmarkPlugin
    from ray_eval.core.benchmark import Benchmark, Download, Split
    from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
    from ray_eval.core.generation import Message, Reply, Sampling, ToolCall
    from ray_eval.core.results import (
        CellPreview,
        Comparison,
        Comparisons,
        Export,
        Gate,
        History,
        HistoryPoint,
        ModelStatus,
        ModelTime,
        Preview,
        ReplicaTime,
        Result,
        Results,
        RunStatus,
        Timings,
    )
    from ray_eval.core.sample import Problem, Sample
    from ray_eval.core.scorer import Metric, Scorer
    from ray_eval.engines.plugin import EnginePlugin
    from ray_eval.methods import MethodPlugin
    from ray_eval.report.html import write_report
    from ray_eval.runner.dry_run import dry_run
    from ray_eval.runner.gate import accept, gate
    from ray_eval.runner.run import run
    from ray_eval.scorers import ScorerPlugin
    from ray_eval.store.cache import CacheEntry

_HOMES = {
    "api.cache": "list_cache prune_cache",
    "api.data": "CatalogEntry DataStatus catalog check_data pull_data",
    "api.export": "export",
    "api.highlight": "Highlighted highlight",
    "api.rescore": "rescore",
    "api.runs": "compare history samples show status",
    "api.score": "score",
    "api.submit": "Submission submit",
    "config.registry": "BenchmarkPlugin",
    "core.benchmark": "Benchmark Download Split",
    "core.errors": "InfrastructureError InputError RayEvalError",
    "core.generation": "Message Reply Sampling ToolCall",
    "core.results": "CellPreview Comparison Comparisons Export Gate History HistoryPoint "
    "ModelStatus ModelTime Preview ReplicaTime Result Results RunStatus Timings",
    "core.sample": "Problem Sample",
    "core.scorer": "Metric Scorer",
    "engines.plugin": "EnginePlugin",
    "methods": "MethodPlugin",
    "report.html": "write_report",
    "runner.dry_run": "dry_run",
    "runner.gate": "accept gate",
    "runner.run": "run",
    "scorers": "ScorerPlugin",
    "store.cache": "CacheEntry",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
