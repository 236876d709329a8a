"""Hands each sample to the least loaded ready replica, first come, first served."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ray_eval.core.errors import InfrastructureError
from ray_eval.pipeline.board import Roster, Server

# More than its slots, so that an engine has the next request at hand. Not many more, so that
# the first replica up does not take the work of those still starting.
_OVERBOOKING = 1.5


class Router:
    def __init__(self) -> None:
        self._roster = Roster()
        self._dropped: set[str] = set()
        self._load: Counter[str] = Counter()
        # Only the first in line watches for a change, so a change wakes one waiter and not all.
        self._line = asyncio.Lock()
        self._changed = asyncio.Event()

    def update(self, roster: Roster) -> None:
        self._roster = roster
        self._changed.set()

    def drop(self, server: Server) -> None:
        """For a replica that is seen to be dead before the driver says so."""
        self._dropped.add(server.name)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[Server]:
        """One replica for all of a sample's calls, which often share a prefix."""
        async with self._line:
            while (server := self._least_loaded()) is None:
                self._changed.clear()
                await self._changed.wait()
            self._load[server.name] += 1
        try:
            yield server
        finally:
            self._load[server.name] -= 1
            self._changed.set()

    def _least_loaded(self) -> Server | None:
        if self._roster.given_up:
            raise InfrastructureError(self._roster.given_up)
        alive = (server for server in self._roster.servers if server.name not in self._dropped)
        server = min(alive, key=self._use, default=None)
        return server if server and self._use(server) < _OVERBOOKING else None

    def _use(self, server: Server) -> float:
        return self._load[server.name] / server.slots
