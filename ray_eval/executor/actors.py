"""A replica and a model's generate stage, each as a Ray actor."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import RayActorError, RayTaskError

from ray_eval.core.cell import Cell, CellName, GenerationResult
from ray_eval.core.errors import explain
from ray_eval.engines.base import Engine, EngineConfig, EngineDiedError
from ray_eval.executor.blocks import Door, pack, unpack
from ray_eval.executor.cluster import node_cpus, unwrap
from ray_eval.executor.replica import Replica
from ray_eval.executor.router import Answer, Request, Server
from ray_eval.executor.stages import Generate
from ray_eval.store import cache
from ray_eval.store.runs import Run

_POST_SECONDS = 0.1


class ReplicaActor(Replica):
    async def placed(self) -> None:
        """Return once Ray has found the actor its GPUs."""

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


class GenerateActor(Generate):
    """Takes blocks of `(item, family)` records, and learns of its replicas from the board."""

    def __init__(
        self,
        run: Run,
        model: str,
        cells: Mapping[CellName, Cell],
        total: int,
        repeated: Collection[str],
        board: Any,
    ) -> None:
        super().__init__(run, cells, total, repeated)
        self._store = run.store
        self._model = model
        self._board = board
        self._door = Door()
        self._posting: asyncio.Task[None] | None = None
        # If this actor dies, Ray gives the next one whole blocks, of which some rows are stored.
        self._recovered: dict[str, str] = {}
        if ray.get_runtime_context().was_current_actor_reconstructed:
            for cell in cells.values():
                self._recovered |= cache.index(run.store, run.id, cell, other_runs=False).parts

    async def __call__(self, block: pa.Table) -> AsyncIterator[pa.Table]:
        # The constructor runs before there is an event loop.
        self._posting = self._posting or asyncio.create_task(self._keep_posting())
        work = asyncio.create_task(self._attempts(block))
        # Posting ends only when the board is gone, which is how the driver ends a stream early.
        await asyncio.wait([work, self._posting], return_when=asyncio.FIRST_COMPLETED)
        if self._posting.done():
            work.cancel()
            self._posting.result()
        yield pack(work.result())

    async def _keep_posting(self) -> None:
        while True:
            await self._post()
            await asyncio.sleep(_POST_SECONDS)

    async def _post(self) -> None:
        tally = self.tally
        tally.all_started = self.router.leases >= self.unanswered
        if tally.all_started:
            tally.dry |= self.router.retire()
        self.router.update(await self._board.post_tally.remote(self._model, tally))

    async def _attempts(self, block: pa.Table) -> list[GenerationResult]:
        async with self._door.turn(block["number"][0].as_py()):
            await self.router.short_line()
            rows = list(unpack(block))
            recovered = [item for item, _ in rows if item.key in self._recovered]
            self.tally.generated += len(recovered)
            attempts = await self.start([it for it in rows if it[0].key not in self._recovered])
        fresh = await attempts
        # Errors wait for no flush, so the stream could end before they are counted.
        if self.router.is_given_up or any(attempt.error for attempt in fresh):
            await self._post()
        if not recovered:
            return fresh
        stored = [(item, self._recovered[item.key]) for item in recovered]
        return [*await asyncio.to_thread(cache.attempts, self._store, stored), *fresh]

    async def _exchange(
        self, server: Server, caller: str, requests: Sequence[Request]
    ) -> list[Answer]:
        try:
            return list(await server.replica.exchange.remote(server.ticket, caller, requests))
        except RayTaskError as error:
            raise unwrap(error) from None
        except RayActorError as error:
            self.tally.unreachable.add(server.name)
            raise EngineDiedError(explain(error)) from error
