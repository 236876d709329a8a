"""How far a model has come, and the interface through which a running job tells it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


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
    # The time since the first replica was ready.
    seconds: float
    # Why the model was given up, or else why its first sample failed.
    cause: str = ""
    # This is a share of the expected tokens. The longest samples start first, so theirs is less.
    share_done: float = 0

    @property
    def done(self) -> int:
        return self.stored + self.generated + self.failed

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")

    @property
    def samples_per_second(self) -> float | None:
        return self.generated / self.seconds if self.generated and self.seconds else None

    @property
    def seconds_left(self) -> float | None:
        if self.ended or not (self.samples_per_second and 0 < self.share_done < 1):
            return None
        return self.seconds * (1 - self.share_done) / self.share_done


class ProgressReporter(Protocol):
    def say(self, event: str) -> None: ...

    def update(self, models: Sequence[Progress]) -> None: ...
