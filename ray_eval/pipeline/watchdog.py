"""Tells an engine that is slow from one that hangs, or does nothing but fail."""

import time

from ray_eval.core.errors import explain
from ray_eval.core.timings import duration
from ray_eval.engines.base import EngineConfig
from ray_eval.job.schema import Timeouts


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
        """Why the engine is to be ended. Empty if it is to go on.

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
