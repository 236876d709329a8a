"""Cuts a model's work into blocks for Ray Data, and puts those that arrive back in order.

Blocks are pickled in transit only; nothing stored ever is.
"""

import asyncio
import heapq
import math
import pickle
import zlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa

from ray_eval.core.cell import WorkItem
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.order import Order

T = TypeVar("T")

# A slow sample holds back its whole block, so many blocks must be open to keep engines full.
OPEN_BLOCKS = 256
SCORER_ROWS = 64
# Each block costs Ray Data some milliseconds, so blocks grow with the job.
_BLOCKS_AIMED_AT = 128
_BLOCK_ROWS = (8, 512)
_STORED_BLOCKS_AIMED_AT = 16
_STORED_ROWS = 2048


def block_rows(order: Order) -> int:
    fewest, most = _BLOCK_ROWS
    return min(max(math.ceil(len(order.items) / _BLOCKS_AIMED_AT), fewest), most)


def fresh_blocks(order: Order, rows: int) -> Iterator[list[tuple[WorkItem, int]]]:
    """The items to generate, each with its family."""
    return _cut(zip(order.items, order.families, strict=True), rows)


def stored_blocks(backlog: Backlog) -> Iterator[list[tuple[WorkItem, str]]]:
    """Small parts go together. A large one is read by several tasks, lest one score it alone."""
    total = sum(map(len, backlog.to_score.values()))
    rows = min(max(total // _STORED_BLOCKS_AIMED_AT, SCORER_ROWS), _STORED_ROWS)
    return _cut(((item, part) for part, items in backlog.to_score.items() for item in items), rows)


def _cut(records: Iterator[T], rows: int) -> Iterator[list[T]]:
    while block := list(islice(records, rows)):
        yield block


def pack(records: Sequence[object], number: int = 0) -> pa.Table:
    """One row for all, which then share what they have in common, such as their examples."""
    data = zlib.compress(pickle.dumps(records), level=1)
    return pa.table({"records": pa.array([data], pa.large_binary()), "number": [number]})


def unpack(block: pa.Table) -> Iterator[Any]:
    for data in block["records"].to_pylist():
        yield from pickle.loads(zlib.decompress(data))


class Door:
    """A lock that goes to the lowest number waiting. It waits for none that has yet to come."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, int, asyncio.Event]] = []
        self._is_taken = False

    @asynccontextmanager
    async def turn(self, number: int) -> AsyncIterator[None]:
        called = asyncio.Event()
        heapq.heappush(self._waiting, entry := (number, id(called), called))
        if not self._is_taken:
            self._call_next()
        try:
            await called.wait()
            yield
        finally:
            if called.is_set():
                self._call_next()
            else:
                self._waiting = sorted(it for it in self._waiting if it is not entry)

    def _call_next(self) -> None:
        self._is_taken = bool(self._waiting)
        if self._waiting:
            heapq.heappop(self._waiting)[-1].set()
