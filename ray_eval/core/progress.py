"""What a running job tells whoever is watching, be it in a terminal or through the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

State = Literal["running", "dead", "interrupted", "failed", "incomplete", "complete"]


@dataclass(frozen=True)
class Progress:
    model: str
    state: str
    total: int
    # Samples that an earlier run or attempt had already answered.
    stored: int
    generated: int
    failed: int
    tokens: int
    # Since the first replica was ready.
    seconds: float
    # Why the model was given up, or else why its first sample failed.
    cause: str = ""
    # Of the expected tokens, which is more than of the samples: the longest are started first.
    share_done: float = 0

    @property
    def done(self) -> int:
        return self.stored + self.generated + self.failed

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")


class Watcher(Protocol):
    def say(self, event: str) -> None: ...

    def update(self, models: Sequence[Progress]) -> None: ...


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    model: str
    # In words, such as "loading" or "2 replicas".
    state: str
    total: int
    answered: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    run: str
    state: State
    # The id of the run whose replies it scores, if it is a rescoring.
    rescored_from: str | None = None
    # In ISO 8601.
    started_at: str
    finished_at: str | None = None
    # The process that last worked on an unfinished run, and its last sign of life.
    driver: str | None = None
    heard_at: str | None = None
    models: tuple[ModelStatus, ...] = ()
    failures: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
