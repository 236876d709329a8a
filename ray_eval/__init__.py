"""Distributed batch evaluation of language models.

The names in `__all__` are the public interface; every submodule is internal. They load on first
use, so that `ray-eval --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray_eval.api.cache import list_cache, prune_cache
    from ray_eval.api.catalog import CatalogEntry, catalog
    from ray_eval.api.data import DataStatus, check_data, pull_data
    from ray_eval.api.dry_run import dry_run
    from ray_eval.api.highlight import Highlighted, highlight
    from ray_eval.api.rescore import rescore
    from ray_eval.api.run import run
    from ray_eval.api.score import score
    from ray_eval.api.show import show
    from ray_eval.api.status import status
    from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
    from ray_eval.core.preview import CellPreview, Preview
    from ray_eval.core.progress import ModelStatus, RunStatus
    from ray_eval.core.results import Result, Results
    from ray_eval.store.cache import CacheEntry

__all__ = [
    "CacheEntry",
    "CatalogEntry",
    "CellPreview",
    "DataStatus",
    "Highlighted",
    "InfrastructureError",
    "InputError",
    "ModelStatus",
    "Preview",
    "RayEvalError",
    "Result",
    "Results",
    "RunStatus",
    "catalog",
    "check_data",
    "dry_run",
    "highlight",
    "list_cache",
    "prune_cache",
    "pull_data",
    "rescore",
    "run",
    "score",
    "show",
    "status",
]

_HOMES = {
    "api.cache": ("list_cache", "prune_cache"),
    "api.catalog": ("CatalogEntry", "catalog"),
    "api.data": ("DataStatus", "check_data", "pull_data"),
    "api.dry_run": ("dry_run",),
    "api.highlight": ("Highlighted", "highlight"),
    "api.rescore": ("rescore",),
    "api.run": ("run",),
    "api.score": ("score",),
    "api.show": ("show",),
    "api.status": ("status",),
    "core.errors": ("InfrastructureError", "InputError", "RayEvalError"),
    "core.preview": ("CellPreview", "Preview"),
    "core.progress": ("ModelStatus", "RunStatus"),
    "core.results": ("Result", "Results"),
    "store.cache": ("CacheEntry",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
