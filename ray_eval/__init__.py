"""Distributed batch evaluation of language models.

The names in `__all__` are the public interface; every submodule is internal. They load on first
use, so that `ray-eval --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray_eval.api.cache import list_cache, prune_cache
    from ray_eval.api.catalog import CatalogEntry, catalog
    from ray_eval.api.compare import compare
    from ray_eval.api.data import DataStatus, check_data, pull_data
    from ray_eval.api.dry_run import dry_run
    from ray_eval.api.gate import accept, gate
    from ray_eval.api.highlight import Highlighted, highlight
    from ray_eval.api.history import history
    from ray_eval.api.report import write_report
    from ray_eval.api.rescore import rescore
    from ray_eval.api.run import run
    from ray_eval.api.samples import samples
    from ray_eval.api.score import score
    from ray_eval.api.show import show
    from ray_eval.api.status import status
    from ray_eval.benchmarks.own.plugin import BenchmarkPlugin
    from ray_eval.benchmarks.own.scorers.plugin import ScorerPlugin
    from ray_eval.core.comparison import Comparison, Comparisons, Gate
    from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
    from ray_eval.core.generation import Message, Reply, Sampling
    from ray_eval.core.history import History, HistoryPoint
    from ray_eval.core.preview import CellPreview, Preview
    from ray_eval.core.progress import ModelStatus, RunStatus
    from ray_eval.core.results import Result, Results
    from ray_eval.core.sample import Problem
    from ray_eval.core.timings import ModelTime, ReplicaTime, Timings
    from ray_eval.engines.plugin import EnginePlugin
    from ray_eval.methods.plugin import MethodPlugin
    from ray_eval.store.cache import CacheEntry

__all__ = [
    "BenchmarkPlugin",
    "CacheEntry",
    "CatalogEntry",
    "CellPreview",
    "Comparison",
    "Comparisons",
    "DataStatus",
    "EnginePlugin",
    "Gate",
    "Highlighted",
    "History",
    "HistoryPoint",
    "InfrastructureError",
    "InputError",
    "Message",
    "MethodPlugin",
    "ModelStatus",
    "ModelTime",
    "Preview",
    "Problem",
    "RayEvalError",
    "ReplicaTime",
    "Reply",
    "Result",
    "Results",
    "RunStatus",
    "Sampling",
    "ScorerPlugin",
    "Timings",
    "accept",
    "catalog",
    "check_data",
    "compare",
    "dry_run",
    "gate",
    "highlight",
    "history",
    "list_cache",
    "prune_cache",
    "pull_data",
    "rescore",
    "run",
    "samples",
    "score",
    "show",
    "status",
    "write_report",
]

_HOMES = {
    "api.cache": ("list_cache", "prune_cache"),
    "api.catalog": ("CatalogEntry", "catalog"),
    "api.compare": ("compare",),
    "api.data": ("DataStatus", "check_data", "pull_data"),
    "api.dry_run": ("dry_run",),
    "api.gate": ("accept", "gate"),
    "api.highlight": ("Highlighted", "highlight"),
    "api.history": ("history",),
    "api.report": ("write_report",),
    "api.rescore": ("rescore",),
    "api.run": ("run",),
    "api.samples": ("samples",),
    "api.score": ("score",),
    "api.show": ("show",),
    "api.status": ("status",),
    "benchmarks.own.plugin": ("BenchmarkPlugin",),
    "benchmarks.own.scorers.plugin": ("ScorerPlugin",),
    "core.comparison": ("Comparison", "Comparisons", "Gate"),
    "core.errors": ("InfrastructureError", "InputError", "RayEvalError"),
    "core.generation": ("Message", "Reply", "Sampling"),
    "core.history": ("History", "HistoryPoint"),
    "core.preview": ("CellPreview", "Preview"),
    "core.progress": ("ModelStatus", "RunStatus"),
    "core.results": ("Result", "Results"),
    "core.sample": ("Problem",),
    "core.timings": ("ModelTime", "ReplicaTime", "Timings"),
    "engines.plugin": ("EnginePlugin",),
    "methods.plugin": ("MethodPlugin",),
    "store.cache": ("CacheEntry",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
