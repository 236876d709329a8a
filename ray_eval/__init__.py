"""Distributed batch evaluation of language models.

The names in `__all__` are the public interface; every submodule is internal. They load on first
use, so that `ray-eval --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray_eval.api.catalog import CatalogEntry, catalog
    from ray_eval.api.data import DataStatus, check_data, pull_data
    from ray_eval.api.highlight import Highlighted, highlight
    from ray_eval.api.run import run
    from ray_eval.api.score import score
    from ray_eval.api.show import show
    from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
    from ray_eval.core.results import Result, Results

__all__ = [
    "CatalogEntry",
    "DataStatus",
    "Highlighted",
    "InfrastructureError",
    "InputError",
    "RayEvalError",
    "Result",
    "Results",
    "catalog",
    "check_data",
    "highlight",
    "pull_data",
    "run",
    "score",
    "show",
]

_HOMES = {
    "api.catalog": ("CatalogEntry", "catalog"),
    "api.data": ("DataStatus", "check_data", "pull_data"),
    "api.highlight": ("Highlighted", "highlight"),
    "api.run": ("run",),
    "api.score": ("score",),
    "api.show": ("show",),
    "core.errors": ("InfrastructureError", "InputError", "RayEvalError"),
    "core.results": ("Result", "Results"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
