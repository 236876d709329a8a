"""The time after which a job generates nothing more."""

import time
from dataclasses import dataclass

from ray_eval.core.timings import duration


@dataclass(frozen=True)
class Deadline:
    # When the command began, by the monotonic clock.
    began: float = 0
    # None if the job has no deadline.
    seconds: float | None = None

    @property
    def has_passed(self) -> bool:
        return self.seconds is not None and time.monotonic() - self.began > self.seconds

    @property
    def cause(self) -> str:
        return f"the job's deadline of {duration(self.seconds or 0)} has passed."


NO_DEADLINE = Deadline()
