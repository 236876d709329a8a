"""One driver at a time on a run, with nothing but files: not every S3 service can lock.

A driver writes its heartbeat as a claim and then looks for others, so of two that start together at
least one sees the other and withdraws. A driver that was given up for dead finds that one with a
later turn holds the run, and stops.
"""

import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ray_eval.core.errors import InfrastructureError, RayEvalError, explain
from ray_eval.core.progress import Progress, ProgressReporter
from ray_eval.core.secrets import redact
from ray_eval.executor.base import NO_DEADLINE, Deadline
from ray_eval.store import heartbeats, runs
from ray_eval.store.heartbeats import Ending, Heartbeat
from ray_eval.store.runs import Run

_EVENTS_KEPT = 20
_POLL_SECONDS = 1.0
_AWAY_SECONDS = 20.0
# A driver that is told to stop does not wait long for the store to hear of it.
_FAREWELL_SECONDS = 3.0


class RunLock:
    """It reports progress to the store too, and ends the run if another driver has taken it."""

    def __init__(self, run: Run, beat: Heartbeat, reporter: ProgressReporter) -> None:
        self._run = run
        self._beat = beat
        self._reporter = reporter
        self._heard: float | None = time.monotonic()
        self._lost = False
        self._over = threading.Event()
        self._beating = threading.Thread(target=self._keep_beating, daemon=True)
        self._beating.start()

    def say(self, event: str) -> None:
        self._reporter.say(event)
        line = f"{time.strftime('%H:%M:%S', time.gmtime())} UTC {redact(event)}"
        self._beat = replace(self._beat, events=(*self._beat.events, line)[-_EVENTS_KEPT:])

    def update(self, models: Sequence[Progress]) -> None:
        self._reporter.update(models)
        latest = {model.model: model for model in (*self._beat.models, *models)}
        self._beat = replace(self._beat, models=tuple(latest.values()))
        if self._lost:
            self.confirm()
        if self._heard and time.monotonic() - self._heard > _AWAY_SECONDS:
            self._heard = None
            self.say(f"{self._run.store.uri} does not answer; waiting for it")

    def confirm(self) -> None:
        """Raise unless this driver still holds the run, before a write that would undo others'."""
        holds = self._holds()
        # A beat that was long on its way may land after the other driver has come and gone.
        if self._lost or runs.is_complete(runs.read_manifest(self._run)):
            raise InfrastructureError(
                f"another driver has taken over {self._run.uri}, since this one was not heard "
                "from. `ray-eval status` shows how it goes on."
            )
        if not holds:
            raise InfrastructureError(
                f"{self._run.uri} has gone. If it was not deleted, check the store's mount."
            )

    def end(self, ending: Ending | None = None, error: str = "") -> None:
        self._beat = replace(self._beat, ending=ending, error=error)
        self._over.set()
        self._beating.join(_FAREWELL_SECONDS if ending else None)

    def _holds(self) -> bool:
        own, drivers = self._beat.driver, heartbeats.drivers(self._run)
        if own in drivers:
            later = [it for it in drivers if heartbeats.turn(it) > heartbeats.turn(own)]
            self._lost |= any(not beat.is_claim for beat in heartbeats.read(self._run, later))
        else:
            # If the record is missing too, it is the store that is away.
            self._lost |= bool(drivers or runs.read_manifest(self._run))
        return own in drivers and not self._lost

    def _keep_beating(self) -> None:
        # If the store stays away, the run's own writes will say so.
        while not self._over.wait(heartbeats.BEAT_SECONDS):
            with suppress(RayEvalError):
                if self._holds():
                    heartbeats.write(self._run, replace(self._beat, at=time.time()))
                self._heard = time.monotonic()
        with suppress(RayEvalError):
            # A run that never began leaves nothing, and one that ended well speaks for itself.
            if self._beat.ending and self._holds() and runs.read_manifest(self._run):
                heartbeats.write(self._run, replace(self._beat, at=time.time()))
            else:
                heartbeats.delete(self._run, self._beat.driver)


@contextmanager
def locked(
    run: Run,
    reporter: ProgressReporter,
    before_waiting: Callable[[], None] = lambda: None,
    deadline: Deadline = NO_DEADLINE,
) -> Iterator[RunLock]:
    """Wait while another driver works on the run."""
    lock = RunLock(run, _claim(run, reporter, before_waiting, deadline), reporter)
    try:
        yield lock
    except Exception as error:
        lock.end("failed", explain(error))
        raise
    except BaseException:
        lock.end("interrupted")
        raise
    lock.end()


def _claim(
    run: Run, reporter: ProgressReporter, before_waiting: Callable[[], None], deadline: Deadline
) -> Heartbeat:
    while True:
        dead = _outwait(run, reporter, before_waiting, deadline)
        turn = max(map(heartbeats.turn, dead), default=0) + 1
        beat = Heartbeat(
            driver=f"{turn}-{secrets.token_hex(4)}",
            host=socket.gethostname(),
            pid=os.getpid(),
            machine=heartbeats.this_machine(),
            at=time.time(),
        )
        heartbeats.write(run, replace(beat, is_claim=True))
        if set(heartbeats.drivers(run)) <= {*dead, beat.driver}:
            heartbeats.write(run, beat)
            for driver in dead:
                heartbeats.delete(run, driver)
            return beat
        heartbeats.delete(run, beat.driver)
        time.sleep(random.uniform(0, _POLL_SECONDS))


def _outwait(
    run: Run, reporter: ProgressReporter, before_waiting: Callable[[], None], deadline: Deadline
) -> list[str]:
    """Return the drivers that have left a heartbeat, once none of them lives."""
    first_seen: dict[Heartbeat, float] = {}
    while True:
        drivers = heartbeats.drivers(run)
        beats, now = heartbeats.read(run, drivers), time.monotonic()
        # Silence is also timed on this machine, since the other's clock may be ahead.
        live = [
            beat
            for beat in beats
            if beat.is_live and now - first_seen.get(beat, now) <= heartbeats.SILENCE_SECONDS
        ]
        if not live:
            return drivers
        if deadline.has_passed:
            raise InfrastructureError(f"{deadline.cause} Another driver still holds {run.uri}.")
        if not first_seen:
            before_waiting()
            reporter.say(
                f"{run.uri} is held by process {live[-1].pid} on {live[-1].host}; "
                "waiting until it ends or falls silent"
            )
        first_seen = {beat: first_seen.get(beat, now) for beat in beats}
        time.sleep(_POLL_SECONDS)
