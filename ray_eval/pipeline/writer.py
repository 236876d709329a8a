"""Gathers finished generations into parts, and stores them every few seconds."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.generation import Generation
from ray_eval.job.backlog import Backlog
from ray_eval.store import cache
from ray_eval.store.base import in_parallel
from ray_eval.store.runs import Run

FLUSH_SECONDS = 2.0
# So that a run which is cut off leaves few parts to read, however long it went on.
_FLUSHES_TO_MERGE = 32
_MERGES_AT_ONCE = 4


class ReplyWriter:
    def __init__(self, run: Run, cells: Mapping[CellName, Cell]) -> None:
        self._run = run
        self._cells = cells
        self._gathered: dict[CellName, list[Generation]] = defaultdict(list)
        self._flushes: dict[CellName, asyncio.Task[None]] = {}
        # Also those that have stopped gathering, and are being written.
        self._unfinished: set[asyncio.Task[None]] = set()
        self._written: Counter[CellName] = Counter()
        # A store that refused one merge would get another copy of the replies from each.
        self._merges = True
        self._hurried = asyncio.Event()

    async def store(self, cell: CellName, generation: Generation) -> None:
        """Returns once the generation is in the store."""
        self._gathered[cell].append(generation)
        if cell not in self._flushes:
            self._flushes[cell] = flush = asyncio.create_task(self._flush(cell))
            self._unfinished.add(flush)
            flush.add_done_callback(self._unfinished.discard)
        await asyncio.shield(self._flushes[cell])

    def hurry(self) -> None:
        """For when no more replies are coming, so that waiting would gather nothing."""
        self._hurried.set()

    async def close(self) -> None:
        self.hurry()
        await asyncio.gather(*self._unfinished, return_exceptions=True)

    async def _flush(self, cell: CellName) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hurried.wait(), FLUSH_SECONDS)
        del self._flushes[cell]
        part = self._gathered.pop(cell)
        place = (self._run.store, self._run.id, self._cells[cell])
        await asyncio.to_thread(cache.write_part, *place, part)
        self._written[cell] += 1
        if self._merges and self._written[cell] % _FLUSHES_TO_MERGE == 0:
            self._merges = await asyncio.to_thread(cache.compact, *place)


def merge_parts(run: Run, backlog: Backlog) -> None:
    """Only once the model's rows are scored, since it deletes parts that scorers read."""
    # The cells of a sweep have their parts in common.
    cells = {cell.key: cell for cell in backlog.cells.values() if backlog.to_generate}
    in_parallel(partial(cache.compact, run.store, run.id), cells.values(), _MERGES_AT_ONCE)
