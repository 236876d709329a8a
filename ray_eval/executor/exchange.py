"""Carries requests to a replica and its replies back, many to a call.

A Ray call costs about a millisecond, so with one for each request a stage could feed few GPUs.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence

from ray_eval.core.generation import Prompt, Reply, Sampling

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
