"""Engines turn prompts into replies. Each file imports its library, and so loads only on use."""

import os
import sys
from importlib import import_module

from ray_eval.core.errors import InputError
from ray_eval.engines.base import Engine, EngineConfig
from ray_eval.engines.plugin import start_plugin
from ray_eval.engines.requirements import missing_extra


def start_engine(config: EngineConfig) -> Engine:
    """Loads the model, which can take minutes."""
    if config.plugin:
        return start_plugin(config.plugin, config)
    if config.batch_invariant:
        _make_batch_invariant()
    if problem := missing_extra(config.engine):
        raise InputError(problem)
    engine: Engine = import_module(f"{__name__}.{config.engine}").start(config)
    return engine


def _make_batch_invariant() -> None:
    """vLLM's modules read the setting as they are imported, and would ignore it later."""
    if "vllm" in sys.modules and os.environ.get("VLLM_BATCH_INVARIANT") != "1":
        raise InputError(
            "`batch_invariant` cannot be turned on, since this process has loaded vLLM without it. "
            "Run the model first or in a job of its own, or drop --local."
        )
    os.environ["VLLM_BATCH_INVARIANT"] = "1"
