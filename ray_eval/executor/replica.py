"""A replica: one engine at a time, with a meter of its work and a watchdog against stalls."""

import asyncio
import time
import traceback
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from ray_eval.config.job import Timeouts
from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.generation import Prompt, Reply, Runtime, Sampling
from ray_eval.core.results import ReplicaTime, duration
from ray_eval.engines import start_engine
from ray_eval.engines.base import Engine, EngineConfig, EngineDiedError, answer, versions
from ray_eval.engines.swapping import EngineManager, LoadResult
from ray_eval.executor.exchange import Answer, Mailbox, Request
from ray_eval.store.swaps import SwapResult


class Meter:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._requests = 0
        self._since = time.monotonic()
        self._generating = self._idle = self._slot_seconds = 0.0
        self._prompt_tokens = self._completion_tokens = 0

    @contextmanager
    def request(self) -> Iterator[None]:
        self._advance(1)
        try:
            yield
        finally:
            self._advance(-1)

    def count(self, reply: Reply) -> None:
        self._prompt_tokens += reply.prompt_tokens or 0
        self._completion_tokens += reply.completion_tokens or 0

    def added_to(self, started: ReplicaTime) -> ReplicaTime:
        self._advance(0)
        generating = self._generating or float("inf")
        return replace(
            started,
            generating_seconds=round(self._generating, 3),
            idle_seconds=round(self._idle, 3),
            slots_busy=round(self._slot_seconds / self._slots / generating, 4),
            prompt_tokens=self._prompt_tokens,
            completion_tokens=self._completion_tokens,
            tokens_per_second=round(self._completion_tokens / generating, 1),
        )

    def _advance(self, change: int) -> None:
        now = time.monotonic()
        seconds, self._since = now - self._since, now
        if self._requests:
            self._generating += seconds
            self._slot_seconds += seconds * min(self._requests, self._slots)
        else:
            self._idle += seconds
        self._requests += change


class Watchdog:
    def __init__(self, timeouts: Timeouts, config: EngineConfig, slots: int) -> None:
        # An endpoint may think in silence for as long as the job allows one attempt.
        attempt = float(config.args.get("timeout", 0)) if config.endpoint else 0
        self._stall_seconds = max(timeouts.stall, 1.5 * attempt)
        self._error_seconds = timeouts.errors
        self._slots = slots
        self._replies = 0
        # The last sign of progress, and the engine's busy time when that was seen.
        self._seen: object = None
        self._seen_at = 0.0
        # Since the last reply: the time of the first failure, and the failures past the limit.
        self._first_failure: float | None = None
        self._late_failures = 0
        self._last_error = ""

    def note_reply(self) -> None:
        self._replies += 1
        self._first_failure, self._late_failures, self._last_error = None, 0, ""

    def note_failure(self, error: Exception) -> None:
        if self._first_failure is None:
            self._first_failure = time.monotonic()
        self._late_failures += time.monotonic() - self._first_failure > self._error_seconds
        self._last_error = explain(error)

    def complaint(self, progress: float, busy_seconds: float) -> str:
        """Return why the engine is to be ended, or empty text if it is to go on.

        `busy_seconds` is all the time for which it has had a request.
        """
        if self._seen != (progress, self._replies):
            self._seen, self._seen_at = (progress, self._replies), busy_seconds
        last = self._last_error and f" The last error: {self._last_error}"
        # A whole batch has to fail, since long replies may be under way after an outage.
        if self._late_failures > self._slots:
            limit = duration(self._error_seconds)
            return f"every request has failed for {limit} (timeouts.errors).{last}"
        if busy_seconds - self._seen_at > self._stall_seconds:
            return f"no token has come for {duration(self._stall_seconds)} (timeouts.stall).{last}"
        return ""


_REPORT_SECONDS = 2.0
# A replica has this long to end its requests, and as long again to close its engine.
CLOSE_SECONDS = 30


@dataclass(frozen=True)
class Ready:
    # Each request carries this id, and is refused once the replica has gone on to another model.
    ticket: str
    slots: int
    # These are the versions of the libraries on this node.
    versions: dict[str, str]
    runtime: Runtime
    switch: LoadResult
    time: ReplicaTime
    # What another replica would take to start, which has no engine to swap.
    fresh_seconds: float


class Replica:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._engines = EngineManager(self.start)
        self._ticket = ""
        self._mailboxes: dict[str, Mailbox] = defaultdict(lambda: Mailbox(self._metered))
        self._ended = asyncio.Event()
        self._cause: RayEvalError | None = None
        # Why the watchdog has ended the engine's work, once it has.
        self._complaint = ""

    async def begin(self, name: str, config: EngineConfig) -> Ready:
        began = time.monotonic()
        with _portable_errors():
            await self._engines.begin(config)
        return self._ready(name, config, LoadResult("fresh"), began)

    async def prepare(self, config: EngineConfig) -> None:
        await self._engines.prepare(config)

    async def switch(
        self, name: str, config: EngineConfig, verdicts: Mapping[str, SwapResult]
    ) -> Ready:
        began = time.monotonic()
        with _portable_errors():
            switch = await self._engines.switch(config, verdicts)
        return self._ready(name, config, switch, began)

    async def start(self, config: EngineConfig) -> Engine:
        # Python would abort if it exited while weights load, so it must wait for that thread.
        thread = ThreadPoolExecutor(1) if config.engine == "transformers" else None
        return await asyncio.get_running_loop().run_in_executor(thread, start_engine, config)

    async def exchange(self, ticket: str, caller: str, requests: Sequence[Request]) -> list[Answer]:
        if ticket != self._ticket:
            raise EngineDiedError("the replica has gone on to another model")
        if not self._complaint:
            answers = await self._mailboxes[caller].exchange(requests)
            if answers or not self._complaint:
                return answers
        raise EngineDiedError(self._complaint)

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
        return await answer(self._engines.engine, prompt, sampling)

    async def serve(self) -> ReplicaTime:
        """Return its times after a few seconds, or raise the cause if it can answer no more."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), _REPORT_SECONDS)
        if self._cause:
            raise self._cause
        times = self._meter.added_to(self._started)
        progress = self._engines.engine.progress
        self._complaint = self._watchdog.complaint(progress, times.generating_seconds)
        if self._complaint:
            for mailbox in self._mailboxes.values():
                mailbox.abandon()
            self._cause = EngineDiedError(self._complaint)
            raise self._cause
        return times

    async def rest(self) -> ReplicaTime:
        """End its work for this model."""
        self._ticket = ""
        while self._mailboxes:
            await self._mailboxes.popitem()[1].close()
        if self._cause:
            raise self._cause
        return self._meter.added_to(self._started)

    async def close(self) -> None:
        await self._engines.engine.close()

    def _ready(self, name: str, config: EngineConfig, switch: LoadResult, began: float) -> Ready:
        slots, seconds = self._engines.engine.slots, round(time.monotonic() - began, 3)
        self._started = ReplicaTime(
            replica=name, gpus=config.gpus, start=switch.start, start_seconds=seconds
        )
        self._ticket, self._meter = uuid.uuid4().hex, Meter(slots)
        self._watchdog = Watchdog(self._timeouts, config, slots)
        fresh, runtime = self._engines.fresh_seconds, self._engines.engine.runtime
        return Ready(self._ticket, slots, versions(), runtime, switch, self._started, fresh)

    async def _metered(self, prompt: Prompt, sampling: Sampling) -> Reply:
        try:
            with _portable_errors(), self._meter.request():
                reply = await self.generate(prompt, sampling)
        except (EngineDiedError, InputError) as error:
            self._cause = self._cause or error
            self._ended.set()
            raise
        except Exception as error:
            self._watchdog.note_failure(error)
            raise
        self._watchdog.note_reply()
        self._meter.count(reply)
        return reply


def can_follow(old: EngineConfig, new: EngineConfig) -> bool:
    """Tell whether a replica of the one model can go on to the other."""
    # vLLM's modules read whether they are batch-invariant as they are imported.
    alike = attrgetter("engine", "gpus", "batch_invariant")
    return bool(alike(old) == alike(new) and not new.endpoint)


@contextmanager
def _portable_errors() -> Iterator[None]:
    """To unpickle a library's own exception, the caller would have to import that library."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RayEvalError):
            raise type(error)(explain(error)) from error
        # Its traceback stays on this node, and "KeyError: 0" alone would tell nobody anything.
        *_, frame = traceback.extract_tb(error.__traceback__)
        file = "/".join(Path(frame.filename).parts[-2:])
        raise InfrastructureError(f"{explain(error)} (at {file}:{frame.lineno})") from error
