"""The stream's first stage: runs methods against the replicas, and stores the replies."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import RayActorError

from ray_eval.core.cell import Attempt, Cell, CellName, Item
from ray_eval.core.errors import InputError, explain
from ray_eval.core.generation import Generation
from ray_eval.engines.base import EngineDiedError
from ray_eval.methods.running import run_method
from ray_eval.pipeline.blocks import pack, unpack
from ray_eval.pipeline.board import Server, Tally
from ray_eval.pipeline.cluster import unwrap
from ray_eval.pipeline.door import Door
from ray_eval.pipeline.exchange import Line
from ray_eval.pipeline.router import Router
from ray_eval.pipeline.writer import ReplyWriter
from ray_eval.store import cache
from ray_eval.store.runs import Run

# A replica that dies before it has finished a sample may have been killed by one that it held.
# Samples that have seen this many such deaths go on one at a time, to find out which.
DEATHS_TO_SUSPECT = 2
_POST_SECONDS = 0.1


class Generate:
    """Takes `(item, family)` records, in the order in which they are to start."""

    def __init__(
        self,
        run: Run,
        model: str,
        cells: Mapping[CellName, Cell],
        total: int,
        repeated: Collection[str],
        board: Any,
    ) -> None:
        self._run = run
        self._model = model
        self._cells = cells
        self._total = total
        self._board = board
        self._router = Router()
        self._door = Door()
        self._lines: dict[str, Line] = {}
        self._writer = ReplyWriter(run, cells)
        self._tally = Tally()
        self._posting: asyncio.Task[None] | None = None
        self._productive: set[str] = set()
        self._one_suspect = asyncio.Lock()
        # The keys that several items have, and the one attempt that is made at each.
        self._repeated = repeated
        self._shared: dict[str, asyncio.Task[Attempt]] = {}
        self._sharing = 0
        # If this actor dies, Ray gives the next one whole blocks, of which some rows are stored.
        self._recovered: dict[str, str] = {}
        if ray.get_runtime_context().was_current_actor_reconstructed:
            for cell in cells.values():
                self._recovered |= cache.index(run.store, run.id, cell, other_runs=False)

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
        tally = self._tally
        under_way = self._router.leases + self._sharing
        tally.all_started = tally.generated + tally.failed + under_way >= self._total
        if tally.all_started:
            tally.dry |= self._router.retire()
        self._router.update(await self._board.post_tally.remote(self._model, tally))

    async def _attempts(self, block: pa.Table) -> list[Attempt]:
        # Thousands of waiting samples would only slow down those that are running.
        async with self._door.turn(block["number"][0].as_py()):
            await self._router.short_line()
            rows = list(unpack(block))
            recovered = [item for item, _ in rows if item.key in self._recovered]
            self._tally.generated += len(recovered)
            rows = [row for row in rows if row[0].key not in self._recovered]
            # Finalising gives them their error, far sooner than scorers would.
            skipped = len(rows) if self._router.is_given_up else 0
            self._tally.failed += skipped
            attempts = asyncio.gather(*(self._attempt_once(*row) for row in rows[skipped:]))
            await asyncio.sleep(0)
        fresh = await attempts
        # Errors wait for no flush, so the stream could end before they are counted.
        if skipped or any(attempt.error for attempt in fresh):
            await self._post()
        if not recovered:
            return fresh
        stored = [(item, self._recovered[item.key]) for item in recovered]
        return [*await asyncio.to_thread(cache.attempts, self._run.store, stored), *fresh]

    async def _attempt_once(self, item: Item, family: int) -> Attempt:
        """Items that ask the same thing get one reply, as they would from the cache."""
        if item.key not in self._repeated:
            return await self._attempt(item, family)
        if item.key not in self._shared:
            self._shared[item.key] = asyncio.create_task(self._attempt(item, family))
            return await self._shared[item.key]
        self._sharing += 1
        attempt = await self._shared[item.key]
        self._sharing -= 1
        self._tally.generated += attempt.generation is not None
        self._tally.failed += attempt.generation is None
        return replace(attempt, item=item)

    async def _attempt(self, item: Item, family: int) -> Attempt:
        try:
            generation = await self._generate(item, family)
        except Exception as error:
            cause = explain(unwrap(error))
            self._tally.failed += 1
            self._tally.first_error = self._tally.first_error or cause
            return Attempt(item, error=cause)
        self._tally.generated += 1
        self._tally.tokens += generation.completion_tokens or 0
        # If the store fails, so does the stream: more generation would only be lost too.
        await self._writer.store(item.cell, generation)
        return Attempt(item, generation)

    async def _generate(self, item: Item, family: int) -> Generation:
        deaths = 0
        while True:
            suspect = deaths == DEATHS_TO_SUSPECT
            turn = self._one_suspect if suspect else nullcontext()
            async with turn, self._router.lease(family) as server:
                try:
                    return await self._run_on(server, item)
                except (RayActorError, EngineDiedError, InputError) as error:
                    self._router.drop(server)
                    if isinstance(error, RayActorError):
                        self._tally.unreachable.add(server.name)
                    if suspect:
                        cause = explain(unwrap(error)).splitlines()[0]
                        raise EngineDiedError(f"replicas keep dying on it: {cause}") from error
                    deaths += server.name not in self._productive

    async def _run_on(self, server: Server, item: Item) -> Generation:
        cell, start = self._cells[item.cell], time.monotonic()
        if server.name not in self._lines:
            exchange = partial(server.actor.exchange.remote, server.ticket, uuid.uuid4().hex)
            self._lines[server.name] = Line(exchange)
        ask = self._lines[server.name].ask
        calls, finals = await run_method(
            cell.method, item.sample.problem, cell.sampling, ask, cell.system
        )
        seconds = time.monotonic() - start
        self._productive.add(server.name)
        return Generation(item.key, calls, finals, seconds, server.name, datetime.now(UTC))
