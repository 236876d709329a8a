"""Hands each of a generate stage's samples to one of its replicas."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.generation import Runtime


@dataclass(frozen=True)
class Server:
    """A replica that is ready."""

    name: str
    # The replica itself, or on Ray its actor.
    replica: Any = field(compare=False)
    ticket: str
    slots: int
    runtime: Runtime = field(default_factory=Runtime)
    # The samples that it has from other stages, where those are to be counted.
    reserved: int = 0


@dataclass(frozen=True)
class Roster:
    servers: tuple[Server, ...] = ()
    # Why there will be no more replicas, once that is so.
    given_up: str = ""
    # The most samples that one replica may hold, so that some are left for those yet to come.
    share: float = math.inf


# More than its slots, so that an engine has the next request at hand. Not many more, so that
# the first replica up does not take the work of those still starting.
_OVERBOOKING = 1.25
# A sample may queue for longer where its prefix has been computed.
_OVERBOOKING_AT_HOME = 2.0


class Router:
    def __init__(self) -> None:
        self._roster = Roster()
        self._dropped: set[str] = set()
        self._load: Counter[str] = Counter()
        self._homes: dict[int, str] = {}
        self._line: deque[tuple[int, asyncio.Future[Server]]] = deque()

    @property
    def leases(self) -> int:
        return self._load.total()

    @property
    def loads(self) -> dict[str, int]:
        """The samples that each replica has from here, if it has any."""
        return dict(+self._load)

    @property
    def is_given_up(self) -> bool:
        return bool(self._roster.given_up)

    def update(self, roster: Roster) -> None:
        self._roster = roster
        self._serve()

    def drop(self, server: Server) -> None:
        """Stop using a replica that is seen to be dead, before the driver says so."""
        self._dropped.add(server.name)

    @asynccontextmanager
    async def lease(self, family: int = 0) -> AsyncIterator[Server]:
        """One replica for all of a sample's calls. Samples of one `family` share a prefix."""
        turn: asyncio.Future[Server] = asyncio.get_running_loop().create_future()
        self._line.append((family, turn))
        self._serve()
        server = await turn
        try:
            yield server
        finally:
            self._load[server.name] -= 1
            self._serve()

    def _serve(self) -> None:
        while self._line:
            family, turn = self._line[0]
            if turn.cancelled():
                pass
            elif self._roster.given_up:
                turn.set_exception(InfrastructureError(self._roster.given_up))
            elif server := self._choose(family):
                self._load[server.name] += 1
                if family:
                    self._homes[family] = server.name
                turn.set_result(server)
            else:
                return
            self._line.popleft()

    def _choose(self, family: int) -> Server | None:
        alive = [it for it in self._alive() if self._held(it) < self._roster.share]
        if (least := min(alive, key=self._use, default=None)) is None:
            return None
        # Prefer the replica that has the prefix cached, unless it is full and another is not.
        room = 1 if self._use(least) < 1 else _OVERBOOKING_AT_HOME
        for server in alive:
            if server.name == self._homes.get(family) and self._use(server) < room:
                return server
        return least if self._use(least) < _OVERBOOKING else None

    def _alive(self) -> list[Server]:
        return [server for server in self._roster.servers if server.name not in self._dropped]

    def _use(self, server: Server) -> float:
        return self._held(server) / server.slots

    def _held(self, server: Server) -> int:
        return self._load[server.name] + server.reserved
