"""The generate stage as one of Ray Data's actors, and what it tells the driver."""

import asyncio
import uuid
from collections import deque
from collections.abc import Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa
import ray
from ray.exceptions import RayActorError, RayTaskError

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import explain
from ray_eval.core.processes import collect_rarely, in_background
from ray_eval.engines.base import EngineDiedError
from ray_eval.executor.blocks import rows_of
from ray_eval.executor.cluster import unwrap
from ray_eval.executor.exchange import Answer, Request
from ray_eval.executor.generate import Generate
from ray_eval.executor.router import Roster, Server
from ray_eval.executor.writer import Receipt
from ray_eval.store import cache
from ray_eval.store.runs import Run

T = TypeVar("T")

_RECEIPTS = pa.schema({"place": pa.int32(), "part": pa.string(), "error": pa.string()})


@dataclass(frozen=True)
class Report:
    """How a generate actor stands."""

    # This changes when Ray has restarted the actor, which has then forgotten everything.
    process: str = ""
    # For each block that it has taken, the samples that have a reply and those that have failed.
    generated: Mapping[int, int] = field(default_factory=dict)
    failed: Mapping[int, int] = field(default_factory=dict)
    tokens: int = 0
    # The samples that wait for a replica, and those that each replica has.
    waiting: int = 0
    loads: Mapping[str, int] = field(default_factory=dict)
    # Replicas that it has stopped using, though the driver may still reach them.
    unreachable: Collection[str] = ()


class GenerateActor(Generate):
    """Ray Data calls it with each block, and gets the receipts that are ready when the call ends.

    A call ends as soon as its samples have all started and the next block has come, so an actor
    gets blocks at its own pace. The last call stays open until every sample is stored.
    """

    # Ray Data wraps the actor in one of its own, so the driver's calls have to find it here.
    current: "GenerateActor"

    def __init__(
        self, run: Run, cells: Mapping[CellName, Cell], problems: Any, is_retry: bool
    ) -> None:
        super().__init__(run, cells)
        collect_rarely()
        self._run = run
        self._problems = ray.get(problems)
        self._process = uuid.uuid4().hex
        self._unreachable: set[str] = set()
        self._is_stopped = False
        # The sizes of the blocks whose calls are open, the oldest first.
        self._open: deque[tuple[object, int]] = deque()
        # The sizes of the blocks whose samples are not in line yet.
        self._arriving: dict[asyncio.Task[None], int] = {}
        # After a fault, some of a block's replies may be in the store.
        self._is_after_fault = is_retry or ray.get_runtime_context().was_current_actor_reconstructed
        self._indexes: dict[str, asyncio.Future[cache.Index]] = {}
        self._loop = asyncio.new_event_loop()
        in_background(self._loop.run_forever)
        GenerateActor.current = self

    def __call__(self, block: pa.Table) -> pa.Table:
        receipts = self.on_loop(self._answer(block))
        return pa.Table.from_pylist([it._asdict() for it in receipts], _RECEIPTS)

    def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def report(
        self, roster: Roster | None, lost: Sequence[pa.Table]
    ) -> tuple[Report, list[Receipt]]:
        """Take a new roster if there is one, and the blocks that were lost in a restart."""
        if roster:
            self.router.update(roster)
        for block in lost:
            self._take_soon(block)
        waiting = self.waiting + sum(self._arriving.values())
        counts = dict(self.generated), dict(self.failed), self.tokens
        report = Report(self._process, *counts, waiting, self.router.loads, self._unreachable)
        return report, self.writer.take_receipts()

    async def stop(self) -> None:
        """Store the replies that are finished, and fail the stream."""
        self._is_stopped = True
        await self.close()
        self._changed.set()

    async def _answer(self, block: pa.Table) -> list[Receipt]:
        await self._take_soon(block)
        self._open.append(own := (object(), len(block)))

        def may_end() -> bool:
            if self._is_stopped and self.writer.is_idle:
                raise InterruptedError("the job has stopped")
            is_relieved = self._open[-1] is not own and self.waiting <= self._open[-1][1]
            return is_relieved or (self.is_done and not self._arriving)

        try:
            await self.until(may_end)
        finally:
            self._open.remove(own)
        return self.writer.take_receipts()

    def _take_soon(self, block: pa.Table) -> asyncio.Task[None]:
        self._arriving[task := asyncio.create_task(self._take(block))] = len(block)
        task.add_done_callback(self._arriving.pop)
        task.add_done_callback(lambda _: self._changed.set())
        return task

    async def _take(self, block: pa.Table) -> None:
        rows = rows_of(block, self._problems, list(self._cells))
        stored: dict[str, str] = {}
        for name in {row.item.cell for row in rows} if self._is_after_fault else ():
            parts = (await self._index(self._cells[name])).parts
            stored |= {row.item.key: parts[row.item.key] for row in rows if row.item.key in parts}
        # After a restart, a block may come both from Ray Data and from the driver.
        if (number := block["block"][0].as_py()) not in self.generated:
            self.start(number, rows, stored)

    def _index(self, cell: Cell) -> asyncio.Future[cache.Index]:
        if cell.key not in self._indexes:
            where = self._run.store, self._run.id, cell
            reading = asyncio.to_thread(cache.index, *where, other_runs=False)
            self._indexes[cell.key] = asyncio.ensure_future(reading)
        return self._indexes[cell.key]

    async def _exchange(
        self, server: Server, caller: str, requests: Sequence[Request]
    ) -> list[Answer]:
        try:
            return list(await server.replica.exchange.remote(server.ticket, caller, requests))
        except RayTaskError as error:
            raise unwrap(error) from None
        except RayActorError as error:
            self._unreachable.add(server.name)
            raise EngineDiedError(explain(error)) from error


def call(_: object, method: str, *arguments: object) -> object:
    """The driver has Ray run this in the actor's process."""
    actor = GenerateActor.current
    return actor.on_loop(getattr(actor, method)(*arguments))


def receipts_in(output: pa.Table) -> list[Receipt]:
    return [*map(Receipt, *(column.to_pylist() for column in output.columns))] if output else []
