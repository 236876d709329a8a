"""Engines turn prompts into replies. Each file imports its library, and so loads only on use."""

import os
import sys
from importlib import import_module

from ray_eval.core.errors import InputError
from ray_eval.engines.base import Engine, EngineConfig, missing_extra
from ray_eval.engines.plugin import start_plugin

_is_batch_invariant = False


def start_engine(config: EngineConfig) -> Engine:
    """Load the model, which can take minutes."""
    if config.plugin:
        return start_plugin(config.plugin, config)
    if config.engine == "vllm":
        _set_batch_invariance(config.batch_invariant)
    if problem := missing_extra(config.engine):
        raise InputError(problem)
    engine: Engine = import_module(f"{__name__}.{config.engine}").start(config)
    return engine


def _set_batch_invariance(wanted: bool) -> None:
    """vLLM's modules read the setting as they are imported, so it holds for the whole process."""
    global _is_batch_invariant
    if "vllm" in sys.modules and wanted != _is_batch_invariant:
        raise InputError(
            "this process has loaded vLLM with another `batch_invariant`. Give all of the job's "
            "vLLM models the same, and run it in a new process; or drop --local."
        )
    _is_batch_invariant = wanted
    if wanted:
        os.environ["VLLM_BATCH_INVARIANT"] = "1"
