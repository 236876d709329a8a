"""The actor that holds one engine, and its GPUs."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.generation import Prompt, Reply, Sampling
from ray_eval.engines import start_engine
from ray_eval.engines.base import Engine, EngineConfig, EngineDiedError, answer
from ray_eval.engines.requirements import versions
from ray_eval.pipeline.cluster import node_cpus


class Replica:
    _engine: Engine

    def __init__(self) -> None:
        self._ended = asyncio.Event()
        self._cause: RayEvalError | None = None

    async def placed(self) -> None:
        """Returns once Ray has found the actor its GPUs."""

    async def start(self, config: EngineConfig) -> tuple[int, dict[str, str]]:
        """Loads the model. Gives the engine's slots, and this node's library versions."""
        if config.runs_on_cpus:
            # Ray gives one thread to an actor that reserves no CPU.
            os.environ["OMP_NUM_THREADS"] = str(node_cpus())
        with _portable_errors():
            self._engine = await asyncio.to_thread(start_engine, config)
        return self._engine.slots, versions()

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
        try:
            with _portable_errors():
                return await answer(self._engine, prompt, sampling)
        except (EngineDiedError, InputError) as error:
            self._cause = self._cause or error
            self._ended.set()
            raise

    async def serve(self) -> None:
        """Raises, with the cause, once the engine can answer no more."""
        await self._ended.wait()
        assert self._cause
        raise self._cause

    async def close(self) -> None:
        await self._engine.close()


@contextmanager
def _portable_errors() -> Iterator[None]:
    """To unpickle a library's own exception, the caller would have to import that library."""
    try:
        yield
    except Exception as error:
        kind = type(error) if isinstance(error, RayEvalError) else InfrastructureError
        raise kind(explain(error)) from error
