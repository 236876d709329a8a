"""A replica as a Ray actor."""

import asyncio
import os
from contextlib import suppress

import ray

from ray_eval.engines.base import Engine, EngineConfig
from ray_eval.executor.cluster import node_cpus, this_node
from ray_eval.executor.replica import Replica


class ReplicaActor(Replica):
    async def placed(self) -> str:
        """Return the actor's node, once Ray has found it its GPUs."""
        return this_node()

    async def start(self, config: EngineConfig) -> Engine:
        if config.runs_on_cpus:
            # Ray gives one thread to an actor that reserves no CPU.
            os.environ["OMP_NUM_THREADS"] = str(node_cpus())
        elif config.engine == "vllm" and os.environ.get("OMP_NUM_THREADS") == "1":
            # With none set, vLLM chooses how many threads load the weights.
            del os.environ["OMP_NUM_THREADS"]
        return await super().start(config)

    async def leave(self) -> None:
        """Close the engine and end the actor, with nobody waiting for it."""
        with suppress(Exception):
            await asyncio.wait_for(self.close(), self._timeouts.start)
        ray.kill(ray.get_runtime_context().current_actor)
