"""Engines turn prompts into replies. Each file imports its library, and so loads only on use."""

from importlib import import_module

from ray_eval.core.errors import InputError
from ray_eval.engines.base import Engine, EngineConfig
from ray_eval.engines.requirements import missing_extra


def start_engine(config: EngineConfig) -> Engine:
    """Loads the model, which can take minutes."""
    if problem := missing_extra(config.engine):
        raise InputError(problem)
    engine: Engine = import_module(f"{__name__}.{config.engine}").start(config)
    return engine
