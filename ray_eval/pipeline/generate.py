"""The stream's first stage: runs methods against the replicas, and stores the replies."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from ray.exceptions import RayActorError

from ray_eval.core.cell import Attempt, Cell, CellName, Item
from ray_eval.core.errors import InputError, explain
from ray_eval.core.generation import Generation
from ray_eval.engines.base import EngineDiedError
from ray_eval.methods.running import run_method
from ray_eval.pipeline.blocks import pack, unpack
from ray_eval.pipeline.board import Server, Tally
from ray_eval.pipeline.cluster import unwrap
from ray_eval.pipeline.router import Router
from ray_eval.pipeline.writer import ReplyWriter
from ray_eval.store import cache
from ray_eval.store.runs import Run

# A replica that dies before it has finished a sample may have been killed by one that it held.
# Samples that have seen this many such deaths go on one at a time, to find out which.
DEATHS_TO_SUSPECT = 2
_POST_SECONDS = 0.25


class Generate:
    """Takes `(item, part)` rows, where `part` holds the item's stored reply or is None."""

    def __init__(self, run: Run, model: str, cells: Mapping[CellName, Cell], board: Any) -> None:
        self._run = run
        self._model = model
        self._cells = cells
        self._board = board
        self._router = Router()
        self._writer = ReplyWriter(run, cells)
        self._tally = Tally()
        self._posting: asyncio.Task[None] | None = None
        self._productive: set[str] = set()
        self._one_suspect = asyncio.Lock()

    async def __call__(self, block: pa.Table) -> AsyncIterator[pa.Table]:
        # The constructor runs before there is an event loop.
        self._posting = self._posting or asyncio.create_task(self._keep_posting())
        work = asyncio.create_task(self._attempts(unpack(block)))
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
        self._router.update(await self._board.post_tally.remote(self._model, self._tally))

    async def _attempts(self, rows: list[tuple[Item, str | None]]) -> list[Attempt]:
        stored: dict[str, Generation] = {}
        for part in {part for _, part in rows if part}:
            stored |= await asyncio.to_thread(cache.read_part, self._run.store, part)
        cached = [Attempt(item, stored[item.key], cached=True) for item, part in rows if part]
        fresh = await asyncio.gather(*(self._attempt(item) for item, part in rows if not part))
        # Errors wait for no flush, so the stream could end before they are counted.
        if any(attempt.error for attempt in fresh):
            await self._post()
        return [*cached, *fresh]

    async def _attempt(self, item: Item) -> Attempt:
        try:
            generation = await self._generate(item)
        except Exception as error:
            self._tally.failed += 1
            return Attempt(item, error=explain(unwrap(error)))
        self._tally.generated += 1
        self._tally.tokens += generation.completion_tokens
        # If the store fails, so does the stream: more generation would only be lost too.
        await self._writer.store(item.cell, generation)
        return Attempt(item, generation)

    async def _generate(self, item: Item) -> Generation:
        deaths = 0
        while True:
            suspect = deaths == DEATHS_TO_SUSPECT
            turn = self._one_suspect if suspect else nullcontext()
            async with turn, self._router.lease() as server:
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
        calls, finals = await run_method(
            cell.method, item.sample.problem, cell.sampling, server.actor.generate.remote
        )
        seconds = time.monotonic() - start
        self._productive.add(server.name)
        return Generation(item.key, calls, finals, seconds, server.name, datetime.now(UTC))
