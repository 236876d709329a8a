"""What a running job tells whoever is watching."""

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
    # Since the first replica was ready.
    seconds: float

    @property
    def done(self) -> int:
        return self.stored + self.generated + self.failed

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")


class Watcher(Protocol):
    def say(self, event: str) -> None: ...

    def update(self, models: Sequence[Progress]) -> None: ...
