"""Holds some GPUs, and an engine on them for one model after another."""

import asyncio
import time
import traceback
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.generation import Prompt, Reply, Runtime, Sampling
from ray_eval.core.timings import ReplicaTime
from ray_eval.engines import start_engine
from ray_eval.engines.base import Engine, EngineConfig, EngineDiedError, answer
from ray_eval.engines.requirements import versions
from ray_eval.engines.succession import Succession, Switch
from ray_eval.job.schema import Timeouts
from ray_eval.pipeline.exchange import Answer, Mailbox, Request
from ray_eval.pipeline.meter import Meter
from ray_eval.pipeline.watchdog import Watchdog
from ray_eval.store.swaps import SwapVerdict

_REPORT_SECONDS = 2.0
# For a replica to end its requests, and again for its engine to close.
CLOSE_SECONDS = 30


@dataclass(frozen=True)
class Ready:
    # Callers must show it, so that one who is late gets no reply from the next model.
    ticket: str
    slots: int
    # Of the libraries on this node.
    versions: dict[str, str]
    runtime: Runtime
    switch: Switch
    time: ReplicaTime
    # What another replica would take to start, which has no engine to swap.
    fresh_seconds: float


class Replica:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._succession = Succession(self.start)
        self._ticket = ""
        self._mailboxes: dict[str, Mailbox] = defaultdict(lambda: Mailbox(self._metered))
        self._ended = asyncio.Event()
        self._cause: RayEvalError | None = None
        # Why the watchdog has ended the engine's work, once it has.
        self._complaint = ""

    async def begin(self, name: str, config: EngineConfig) -> Ready:
        began = time.monotonic()
        with _portable_errors():
            await self._succession.begin(config)
        return self._ready(name, config, Switch("fresh"), began)

    async def prepare(self, config: EngineConfig) -> None:
        await self._succession.prepare(config)

    async def switch(
        self, name: str, config: EngineConfig, verdicts: Mapping[str, SwapVerdict]
    ) -> Ready:
        began = time.monotonic()
        with _portable_errors():
            switch = await self._succession.switch(config, verdicts)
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
        return await answer(self._succession.engine, prompt, sampling)

    async def serve(self) -> ReplicaTime:
        """Gives its times every few seconds. Raises, with the cause, once it can answer no more."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), _REPORT_SECONDS)
        if self._cause:
            raise self._cause
        times = self._meter.added_to(self._started)
        progress = self._succession.engine.progress
        self._complaint = self._watchdog.complaint(progress, times.generating_seconds)
        if self._complaint:
            for mailbox in self._mailboxes.values():
                mailbox.abandon()
            self._cause = EngineDiedError(self._complaint)
            raise self._cause
        return times

    async def rest(self) -> ReplicaTime:
        """Ends its work for this model."""
        self._ticket = ""
        while self._mailboxes:
            await self._mailboxes.popitem()[1].close()
        if self._cause:
            raise self._cause
        return self._meter.added_to(self._started)

    async def close(self) -> None:
        await self._succession.engine.close()

    def _ready(self, name: str, config: EngineConfig, switch: Switch, began: float) -> Ready:
        slots, seconds = self._succession.engine.slots, round(time.monotonic() - began, 3)
        self._started = ReplicaTime(
            replica=name, gpus=config.gpus, start=switch.start, start_seconds=seconds
        )
        self._ticket, self._meter = uuid.uuid4().hex, Meter(slots)
        self._watchdog = Watchdog(self._timeouts, config, slots)
        fresh, runtime = self._succession.fresh_seconds, self._succession.engine.runtime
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
    """Whether a replica of the one model can go on to the other."""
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
