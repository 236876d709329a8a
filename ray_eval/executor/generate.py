"""The generate stage: runs each sample's method against a replica, and has the reply stored."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import InputError, explain
from ray_eval.core.generation import Generation
from ray_eval.core.items import WorkItem
from ray_eval.core.keys import repeat_seed
from ray_eval.engines.base import EngineDiedError
from ray_eval.executor.exchange import Answer, Line, Request
from ray_eval.executor.router import Router, Server
from ray_eval.executor.writer import Receipt, ReplyWriter
from ray_eval.methods import running
from ray_eval.store.runs import Run

# A replica that dies before it has finished a sample may have been killed by one that it held.
# Samples that have seen this many such deaths go on one at a time, to find out which.
DEATHS_TO_SUSPECT = 2


class Row(NamedTuple):
    # The sample's place in its model's order.
    place: int
    item: WorkItem
    # A number that it has in common with the samples that share its prefix, or else 0.
    family: int


class Generate:
    """Answers blocks of one model's samples. A slow sample holds back no other, nor any block."""

    def __init__(self, run: Run, cells: Mapping[CellName, Cell]) -> None:
        self._changed = asyncio.Event()
        self.router = Router()
        self.writer = ReplyWriter(run, cells, self._changed.set)
        # The samples that have a reply and those that have failed, by their block's number.
        self.generated: Counter[int] = Counter()
        self.failed: Counter[int] = Counter()
        self.tokens = 0
        self._cells = cells
        self._attempts: set[asyncio.Task[None]] = set()
        self._lines: dict[str, Line] = {}
        self._productive: set[str] = set()
        self._one_suspect = asyncio.Lock()

    @property
    def waiting(self) -> int:
        """The samples that have no replica yet."""
        return len(self._attempts) - self.router.leases

    @property
    def is_done(self) -> bool:
        """Whether every sample so far has its receipt."""
        return not self._attempts and self.writer.is_idle

    def start(self, block: int, rows: Sequence[Row], stored: Mapping[str, str] = {}) -> None:
        """Put the rows in line. `stored` has the parts of any replies that exist, by key."""
        self.generated[block] = self.failed[block] = 0
        for row in rows:
            if part := stored.get(row.item.key):
                self.generated[block] += 1
                self.writer.note(Receipt(row.place, part))
            elif self.router.is_given_up:
                # Finalising gives it its error, far sooner than a scorer would.
                self.failed[block] += 1
            else:
                self._attempts.add(asyncio.create_task(self._attempt(block, row)))
        self.writer.hurry(not self._attempts)
        self._changed.set()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something to be true of the stage, or raise if the store fails."""
        while True:
            self.writer.check()
            if condition():
                return
            self._changed.clear()
            await self._changed.wait()

    async def close(self) -> None:
        """Drop the samples in flight, and keep the replies that wait to be written."""
        for attempt in self._attempts:
            attempt.cancel()
        await self.writer.close()

    async def _attempt(self, block: int, row: Row) -> None:
        try:
            generation = await self._generate(row.item, row.family)
        except Exception as error:
            self.failed[block] += 1
            self.writer.note(Receipt(row.place, error=explain(error)))
        else:
            self.generated[block] += 1
            self.tokens += generation.completion_tokens or 0
            self.writer.store(row.item.cell, row.place, generation)
        finally:
            self._attempts.discard(asyncio.current_task())
            self.writer.hurry(not self._attempts)
            self._changed.set()

    async def _generate(self, item: WorkItem, family: int) -> Generation:
        deaths = 0
        while True:
            suspect = deaths == DEATHS_TO_SUSPECT
            turn = self._one_suspect if suspect else nullcontext()
            async with turn, self.router.lease(family) as server:
                self._changed.set()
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


async def generate(cell: Cell, item: WorkItem, ask: running.Generate, server: Server) -> Generation:
    start, problem = time.monotonic(), item.sample.problem
    sampling = cell.sampling
    if item.sample.repeat:
        sampling = replace(sampling, seed=repeat_seed(sampling.seed, item.sample.repeat))
    calls, finals = await running.run_method(cell.method, problem, sampling, ask, cell.system)
    seconds = time.monotonic() - start
    return Generation(
        item.key, calls, finals, seconds, server.name, datetime.now(UTC), server.runtime
    )
