"""Stores replies as they come, and gives a receipt for each that tells a scorer where it is."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.generation import Generation
from ray_eval.store import cache
from ray_eval.store.runs import Run

FLUSH_SECONDS = 2.0
_PART_ROWS, _PART_TOKENS = 512, 2_000_000
# Receipts are held back until there are this many or they are this old, and their parts are
# merged first. So a run that is cut off leaves few parts to read, and no scorer's part is moved.
_HELD_ROWS = 256
_HELD_SECONDS = 10
_PARTS_TO_MERGE = 4


class Receipt(NamedTuple):
    """What became of a sample: the part that has its reply, or else the error."""

    # The sample's place in its model's order.
    place: int
    part: str = ""
    error: str = ""


class ReplyWriter:
    """`changed` is called whenever a write has ended."""

    def __init__(
        self, run: Run, cells: Mapping[CellName, Cell], changed: Callable[[], None]
    ) -> None:
        self._run = run
        self._cells = cells
        self._changed = changed
        self._gathered: dict[CellName, dict[int, Generation]] = defaultdict(dict)
        self._tokens: Counter[CellName] = Counter()
        self._held: dict[CellName, list[Receipt]] = defaultdict(list)
        self._held_since = 0.0
        self._receipts: list[Receipt] = []
        self._writes: set[asyncio.Task[None]] = set()
        self._flushing: asyncio.Task[None] | None = None
        self._hurried = asyncio.Event()
        self._failure: BaseException | None = None

    @property
    def is_idle(self) -> bool:
        """Whether every reply has its receipt."""
        return not self._flushing

    def store(self, cell: CellName, place: int, generation: Generation) -> None:
        self._gathered[cell][place] = generation
        self._tokens[cell] += (generation.prompt_tokens or 0) + (generation.completion_tokens or 0)
        if len(self._gathered[cell]) >= _PART_ROWS or self._tokens[cell] >= _PART_TOKENS:
            self._start_write(cell)
        self._flushing = self._flushing or self._watched(self._keep_flushing())

    def note(self, receipt: Receipt) -> None:
        """Pass on the receipt of a sample that has nothing to store."""
        self._receipts.append(receipt)

    def take_receipts(self) -> list[Receipt]:
        receipts, self._receipts = self._receipts, []
        return receipts

    def check(self) -> None:
        """If the store has failed, so does the stage: more generation would only be lost too."""
        if self._failure:
            raise self._failure

    def hurry(self, hurried: bool = True) -> None:
        """Say whether to write at once, as when no more replies are coming."""
        (self._hurried.set if hurried else self._hurried.clear)()

    async def close(self) -> None:
        self.hurry()
        await asyncio.gather(*filter(None, [self._flushing]), return_exceptions=True)

    async def _keep_flushing(self) -> None:
        while self._gathered or self._writes or self._held:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hurried.wait(), FLUSH_SECONDS)
            for cell in list(self._gathered):
                self._start_write(cell)
            if self._writes:
                await asyncio.wait(self._writes)
            is_old = time.monotonic() - self._held_since > _HELD_SECONDS
            if is_old or self._hurried.is_set() or sum(map(len, self._held.values())) >= _HELD_ROWS:
                held, self._held = self._held, defaultdict(list)
                await asyncio.gather(*(self._release(*pair) for pair in held.items()))
                self._changed()
        self._flushing = None

    def _start_write(self, cell: CellName) -> None:
        del self._tokens[cell]
        self._writes.add(self._watched(self._write(cell, self._gathered.pop(cell))))

    async def _write(self, cell: CellName, generations: Mapping[int, Generation]) -> None:
        where = self._run.store, self._run.id, self._cells[cell]
        part = await asyncio.to_thread(cache.write_part, *where, list(generations.values()))
        if not self._held:
            self._held_since = time.monotonic()
        self._held[cell] += [Receipt(place, part) for place in generations]

    async def _release(self, cell: CellName, receipts: list[Receipt]) -> None:
        moved: Mapping[str, str] = {}
        if len(parts := {it.part for it in receipts}) >= _PARTS_TO_MERGE:
            where = self._run.store, self._run.id, self._cells[cell]
            moved = await asyncio.to_thread(cache.compact, *where, parts)
        self._receipts += [Receipt(it.place, moved.get(it.part, it.part)) for it in receipts]

    def _watched(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def end(task: asyncio.Task[None]) -> None:
            self._writes.discard(task)
            self._failure = self._failure or (None if task.cancelled() else task.exception())
            self._changed()

        (task := asyncio.create_task(work)).add_done_callback(end)
        return task
