"""Times a replica's work for one model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ray_eval.core.generation import Reply
from ray_eval.core.timings import ReplicaTime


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
