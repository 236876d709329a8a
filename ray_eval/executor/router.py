"""Hands each sample to a ready replica, and carries its requests there, many to a call.

A Ray call costs about a millisecond, so with one for each request a stage could feed few GPUs.
Ray Data keeps its actors to itself, so the driver posts the replicas of each model on a board, and
each generate stage posts its progress there.
"""

import asyncio
import itertools
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.generation import Prompt, Reply, Runtime, Sampling

Request = tuple[int, Prompt, Sampling]
Answer = tuple[int, Reply | Exception]

# Long enough for replies that arrive together to be followed up together.
_LINGER_SECONDS = 0.002


class Line:
    """The caller's end. While any reply is due, one call is open to bring it."""

    def __init__(self, exchange: Callable[[list[Request]], Awaitable[list[Answer]]]) -> None:
        self._exchange = exchange
        self._numbers = itertools.count()
        self._outbox: list[Request] = []
        self._due: dict[int, asyncio.Future[Reply]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._sending: asyncio.Task[None] | None = None

    def ask(self, prompt: Prompt, sampling: Sampling) -> Awaitable[Reply]:
        number = next(self._numbers)
        self._outbox.append((number, prompt, sampling))
        self._due[number] = asyncio.get_running_loop().create_future()
        self._send_soon()
        return self._due[number]

    def _send_soon(self) -> None:
        # A closing loop cancels its tasks. A timer would still fire, and open another call.
        self._sending = self._sending or asyncio.create_task(self._send())

    async def _send(self) -> None:
        await asyncio.sleep(_LINGER_SECONDS)
        requests, self._outbox, self._sending = self._outbox, [], None
        if requests or (self._due and not self._calls):
            self._calls.add(asyncio.create_task(self._call(requests)))

    async def _call(self, requests: list[Request]) -> None:
        try:
            answers = await self._exchange(requests)
        except Exception as error:
            answers = [(number, error) for number in self._due]
        # Not in a callback, which `_send` could get ahead of, and then open no other call.
        self._calls.discard(asyncio.current_task())
        for number, answer in answers:
            if (due := self._due.pop(number, None)) is None or due.done():
                continue
            if isinstance(answer, Exception):
                due.set_exception(answer)
            else:
                due.set_result(answer)
        self._send_soon()


class Mailbox:
    """The replica's end, for one caller."""

    def __init__(self, generate: Callable[[Prompt, Sampling], Awaitable[Reply]]) -> None:
        self._generate = generate
        self._working: set[asyncio.Task[None]] = set()
        self._answers: list[Answer] = []
        self._collector = asyncio.Event()

    async def exchange(self, requests: Sequence[Request]) -> list[Answer]:
        """Return once there is an answer to any request, or a newer call is waiting for one."""
        for request in requests:
            self._working.add(work := asyncio.create_task(self._answer(*request)))
            work.add_done_callback(self._working.discard)
        self._collector.set()
        if self._working and not self._answers:
            self._collector = asyncio.Event()
            await self._collector.wait()
        answers, self._answers = self._answers, []
        return answers

    def abandon(self) -> None:
        """Cancel the requests in flight, and let the call that waits for them return."""
        for work in self._working:
            work.cancel()
        self._collector.set()

    async def close(self) -> None:
        self.abandon()
        await asyncio.gather(*self._working, return_exceptions=True)
        self._collector.set()

    async def _answer(self, number: int, prompt: Prompt, sampling: Sampling) -> None:
        answer: Reply | Exception
        try:
            answer = await self._generate(prompt, sampling)
        except Exception as error:
            answer = error
        self._answers.append((number, answer))
        self._collector.set()


@dataclass(frozen=True)
class Server:
    """A replica that is ready."""

    name: str
    # The replica itself, or on Ray its actor.
    replica: Any
    ticket: str
    slots: int
    runtime: Runtime = field(default_factory=Runtime)


@dataclass(frozen=True)
class Roster:
    servers: tuple[Server, ...] = ()
    # Why there will be no more replicas, once that is so.
    given_up: str = ""
    # The most samples that one replica may hold, so that some are left for those yet to come.
    share: float = math.inf


@dataclass
class Tally:
    generated: int = 0
    failed: int = 0
    tokens: int = 0
    first_error: str = ""
    # Replicas that the stage has stopped using, though the driver may still reach them.
    unreachable: set[str] = field(default_factory=set)
    # Whether no sample is waiting, so that another replica would get none.
    all_started: bool = False
    # Replicas that the stage has no more work for.
    dry: set[str] = field(default_factory=set)


class Board:
    def __init__(self) -> None:
        self._rosters: dict[str, Roster] = {}
        self._tallies: dict[str, Tally] = {}

    def post_rosters(self, rosters: dict[str, Roster]) -> dict[str, Tally]:
        self._rosters = rosters
        return self._tallies

    def post_tally(self, model: str, tally: Tally) -> Roster:
        self._tallies[model] = tally
        return self._rosters.get(model, Roster())


# More than its slots, so that an engine has the next request at hand. Not many more, so that
# the first replica up does not take the work of those still starting.
_OVERBOOKING = 1.25
# A sample may queue for longer where its prefix has been computed.
_OVERBOOKING_AT_HOME = 2.0
_SHORT_LINE = 64


class Router:
    def __init__(self) -> None:
        self._roster = Roster()
        self._dropped: set[str] = set()
        self._load: Counter[str] = Counter()
        self._homes: dict[int, str] = {}
        self._line: deque[tuple[int, asyncio.Future[Server]]] = deque()
        self._moved = asyncio.Event()

    @property
    def leases(self) -> int:
        return self._load.total()

    @property
    def is_given_up(self) -> bool:
        return bool(self._roster.given_up)

    def update(self, roster: Roster) -> None:
        self._roster = roster
        self._serve()

    def drop(self, server: Server) -> None:
        """Stop using a replica that is seen to be dead, before the driver says so."""
        self._dropped.add(server.name)

    def retire(self) -> set[str]:
        """Drop the replicas that have nothing to do, and return their names."""
        dry = {server.name for server in self._alive() if not self._load[server.name]}
        self._dropped |= dry
        return dry

    async def short_line(self) -> None:
        while len(self._line) > _SHORT_LINE:
            self._moved.clear()
            await self._moved.wait()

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
            self._moved.set()

    def _choose(self, family: int) -> Server | None:
        alive = [it for it in self._alive() if self._load[it.name] < self._roster.share]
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
        return self._load[server.name] / server.slots
