"""Gathers finished generations into parts, and stores them every few seconds."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.generation import Generation
from ray_eval.store import cache
from ray_eval.store.runs import Run

FLUSH_SECONDS = 2.0


class ReplyWriter:
    def __init__(self, run: Run, cells: Mapping[CellName, Cell]) -> None:
        self._run = run
        self._cells = cells
        self._gathered: dict[CellName, list[Generation]] = defaultdict(list)
        self._flushes: dict[CellName, asyncio.Task[None]] = {}

    async def store(self, cell: CellName, generation: Generation) -> None:
        """Returns once the generation is in the store."""
        self._gathered[cell].append(generation)
        if cell not in self._flushes:
            self._flushes[cell] = asyncio.create_task(self._flush(cell))
        await asyncio.shield(self._flushes[cell])

    async def _flush(self, cell: CellName) -> None:
        await asyncio.sleep(FLUSH_SECONDS)
        del self._flushes[cell]
        part = self._gathered.pop(cell)
        await asyncio.to_thread(
            cache.write_part, self._run.store, self._run.id, self._cells[cell], part
        )
