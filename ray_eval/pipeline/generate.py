"""The first stage: runs methods against the replicas, and stores the replies."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from ray_eval.core.cell import Attempt, Cell, CellName, Item
from ray_eval.core.errors import InputError, explain
from ray_eval.core.generation import Generation
from ray_eval.engines.base import EngineDiedError
from ray_eval.methods import running
from ray_eval.pipeline.board import Server, Tally
from ray_eval.pipeline.exchange import Answer, Line, Request
from ray_eval.pipeline.router import Router
from ray_eval.pipeline.writer import ReplyWriter
from ray_eval.store.runs import Run

# A replica that dies before it has finished a sample may have been killed by one that it held.
# Samples that have seen this many such deaths go on one at a time, to find out which.
DEATHS_TO_SUSPECT = 2


class Generate:
    """For `total` items of one model. `repeated` has the keys that several of them share."""

    def __init__(
        self, run: Run, cells: Mapping[CellName, Cell], total: int, repeated: Collection[str]
    ) -> None:
        self.router = Router()
        self.tally = Tally()
        self.writer = ReplyWriter(run, cells)
        self._cells = cells
        self._total = total
        self._lines: dict[str, Line] = {}
        self._productive: set[str] = set()
        self._one_suspect = asyncio.Lock()
        self._repeated = repeated
        # The one attempt that is made at each repeated key, and how many other items wait for one.
        self._shared: dict[str, asyncio.Task[Attempt]] = {}
        self._sharing = 0

    @property
    def unanswered(self) -> int:
        """The items that have a replica, or will need one."""
        return self._total - self.tally.generated - self.tally.failed - self._sharing

    async def start(self, rows: Sequence[tuple[Item, int]]) -> Awaitable[list[Attempt]]:
        """Returns once these items, each with its family, are in line for a replica."""
        # Finalising gives them their error, far sooner than scorers would.
        if self.router.is_given_up:
            self.tally.failed += len(rows)
            self.writer.hurry()
            rows = ()
        attempts = asyncio.gather(*(self._attempt_once(*row) for row in rows))
        await asyncio.sleep(0)
        return attempts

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
        self.tally.generated += attempt.generation is not None
        self.tally.failed += attempt.generation is None
        return replace(attempt, item=item)

    async def _attempt(self, item: Item, family: int) -> Attempt:
        try:
            attempt = Attempt(item, generation := await self._generate(item, family))
            self.tally.generated += 1
            self.tally.tokens += generation.completion_tokens or 0
        except Exception as error:
            attempt = Attempt(item, error=explain(error))
            self.tally.failed += 1
            self.tally.first_error = self.tally.first_error or attempt.error
        if not self.unanswered:
            self.writer.hurry()
        if attempt.generation:
            # If the store fails, so does the stage: more generation would only be lost too.
            await self.writer.store(item.cell, attempt.generation)
        return attempt

    async def _generate(self, item: Item, family: int) -> Generation:
        deaths = 0
        while True:
            suspect = deaths == DEATHS_TO_SUSPECT
            turn = self._one_suspect if suspect else nullcontext()
            async with turn, self.router.lease(family) as server:
                try:
                    ask = self._line_to(server).ask
                    generation = await generate(self._cells[item.cell], item, ask, server)
                except (EngineDiedError, InputError) as error:
                    self.router.drop(server)
                    if suspect:
                        cause = explain(error).splitlines()[0]
                        raise EngineDiedError(f"replicas keep dying on it: {cause}") from error
                    deaths += server.name not in self._productive
                else:
                    self._productive.add(server.name)
                    return generation

    def _line_to(self, server: Server) -> Line:
        if server.name not in self._lines:
            self._lines[server.name] = Line(partial(self._exchange, server, uuid.uuid4().hex))
        return self._lines[server.name]

    async def _exchange(
        self, server: Server, caller: str, requests: Sequence[Request]
    ) -> list[Answer]:
        return list(await server.replica.exchange(server.ticket, caller, requests))


async def generate(cell: Cell, item: Item, ask: running.Generate, server: Server) -> Generation:
    start, problem = time.monotonic(), item.sample.problem
    calls, finals = await running.run_method(cell.method, problem, cell.sampling, ask, cell.system)
    seconds = time.monotonic() - start
    return Generation(
        item.key, calls, finals, seconds, server.name, datetime.now(UTC), server.runtime
    )
