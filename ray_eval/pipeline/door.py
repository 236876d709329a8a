"""Puts blocks back in order. Ray Data sends them in order, but each through a thread of its own."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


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
