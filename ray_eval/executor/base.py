"""What both executors share: their interface, and the log of what became of each replica."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ray_eval.config.job import Job, Timeouts
from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.generation import Runtime
from ray_eval.core.progress import Progress, ProgressReporter
from ray_eval.core.results import ModelTime, ReplicaTime, Timings, duration
from ray_eval.engines.base import EngineDiedError, Software
from ray_eval.executor.generate import DEATHS_TO_SUSPECT
from ray_eval.executor.ledger import Ledger, Tally
from ray_eval.executor.replica import Ready
from ray_eval.plan.backlog import Backlog, damage_warnings
from ray_eval.plan.models import Capacity, PlacedModel, ResolvedModel, place_model
from ray_eval.plan.order import known_lengths, order_of
from ray_eval.store import Store
from ray_eval.store.runs import Run

# Replicas lost in a row, with no sample finished in between, before the model is given up.
# More than one sample can cause, so that a single bad row cannot stop a model.
_MAX_LOSSES = DEATHS_TO_SUSPECT + 3
_MAX_FAILED_STARTS = 3

_HOW = {
    "swap": ", with its weights swapped in",
    "trial": ", and a trial of swapping",
    "shared": ", on the engine of the same weights",
}


class ReplicaLog:
    def __init__(self, model: PlacedModel, timeouts: Timeouts) -> None:
        self.model = model
        self._timeouts = timeouts
        self._numbers = itertools.count()
        self._losses = 0
        self._failed_starts = 0
        self._last_cause = ""
        self.failure: RayEvalError | None = None
        self.times: dict[str, ReplicaTime] = {}
        # Known once a replica has started.
        self.start_seconds: float | None = None
        self.slots = 1
        self.versions: dict[str, str] = {}
        self.runtimes: set[Runtime] = set()

    @property
    def overdue_start(self) -> str:
        return f"its start has not ended in {duration(self._timeouts.start)} (timeouts.start)."

    def new_name(self) -> str:
        return f"replica-{next(self._numbers)}"

    def may_start(self, others: int) -> bool:
        """Tell whether another replica may be tried, beside those that the model has."""
        # A model that has never loaded gets one more try, for a hub or a neighbour at fault.
        allowed = 2 if self.start_seconds is None else _MAX_FAILED_STARTS
        may_start = self._failed_starts < allowed and self._losses < _MAX_LOSSES + others
        return may_start and not self.failure

    def note_progress(self) -> None:
        self._losses = 0

    def note_ready(self, name: str, ready: Ready) -> str:
        """Return the event in words."""
        self.slots, self.versions = ready.slots, ready.versions
        self.start_seconds, self.times[name] = ready.fresh_seconds, ready.time
        self.runtimes.add(ready.runtime)
        switch = ready.switch
        how = f", afresh, since {switch.reason}" if switch.reason else _HOW.get(switch.start, "")
        if switch.result:
            how += f", which {'agreed with' if switch.result.agrees else 'differed from'} it"
        return f"{name} is ready after {ready.time.start_seconds:.0f} s{how}"

    def note_unfinished(self, name: str, seconds: float) -> None:
        gpus = self.model.config.gpus
        self.times[name] = ReplicaTime(
            replica=name, gpus=gpus, start="unfinished", start_seconds=round(seconds, 3)
        )

    def note_loss(
        self, name: str, error: BaseException, was_ready: bool, is_inherited: bool, others: int
    ) -> str:
        """Return the event in words."""
        cause = " ".join(explain(error).split())
        self._losses += 1
        if isinstance(error, RayEvalError) and not was_ready:
            # The model before may have left something in its way.
            self._failed_starts += not is_inherited
            cause = f"cannot load: {cause}"
        self._last_cause = cause
        if isinstance(error, InputError) and (was_ready or not others):
            self.failure = InputError(cause)
        elif isinstance(error, EngineDiedError) and self.model.config.endpoint:
            # Another replica would only be another client of the same server.
            self.failure = InfrastructureError(cause)
        elif not others and not self.may_start(others):
            self.failure = InfrastructureError(cause)
        return f"given up: {cause}" if self.failure else f"{name} is lost: {cause}"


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


@dataclass(frozen=True)
class Outcome:
    failure: RayEvalError | None
    # These are the libraries on the model's node. There are none if it was never loaded.
    versions: dict[str, str]
    # These are the runtimes of the replicas that it had.
    runtimes: frozenset[Runtime]
    time: ModelTime


class Executor(ABC):
    """Runs one job's models, in all of its passes. `began` is by the monotonic clock."""

    def __init__(
        self, job: Job, store: Store, began: float, capacity: Capacity, software: Software | None
    ) -> None:
        self.deadline = Deadline(began, job.deadline)
        self._store = store
        self._timeouts = job.timeouts
        self._capacity = capacity
        self._software = software
        self._times: list[ModelTime] = []
        # When each pass began and ended.
        self._marks: list[float] = []

    def place(self, model: ResolvedModel) -> PlacedModel:
        placed = place_model(model, self._capacity, self._software)
        return replace(placed, config=replace(placed.config, store=self._store.uri))

    def start_engines(self, models: Sequence[PlacedModel]) -> None:  # noqa: B027
        """Start the models that are sure to have work, while that work is being prepared."""

    def release(self) -> None:  # noqa: B027
        """End the engines that were started ahead of their work."""

    def run(
        self, run: Run, backlogs: Sequence[Backlog], reporter: ProgressReporter
    ) -> dict[str, Outcome]:
        """Return when every model's rows are scored or the model has been given up."""
        self.start_engines([backlog.model for backlog in backlogs if backlog.to_generate])
        for warning in damage_warnings(backlogs):
            reporter.say(f"warning: {warning}")
        lengths = known_lengths(run.store, backlogs)
        work = [Ledger(backlog, order_of(backlog, lengths)) for backlog in backlogs]
        del lengths
        self._marks.append(time.monotonic())
        outcomes = self._carry_out(run, work, reporter)
        self._marks.append(time.monotonic())
        self._times += [outcome.time for outcome in outcomes]
        return {outcome.time.model: outcome for outcome in outcomes}

    def map(self, calls: Sequence[Callable[[], object]]) -> None:
        """Make calls that work on the store's files, on other processes if there are any."""
        for call in calls:
            call()

    def timings(self) -> Timings:
        """Return the run's times up to now."""
        now, began = time.monotonic(), self.deadline.began
        return Timings(
            seconds=round(now - began, 3),
            preparing_seconds=round(self._marks[0] - began, 3),
            finalising_seconds=round(now - self._marks[-1], 3),
            models=tuple(self._times),
        )

    @abstractmethod
    def _carry_out(
        self, run: Run, work: Sequence[Ledger], reporter: ProgressReporter
    ) -> list[Outcome]:
        """Leave no engine running."""


def outcome_of(backlog: Backlog, log: ReplicaLog, failure: RayEvalError | None) -> Outcome:
    time = ModelTime(
        model=backlog.model.name,
        samples=backlog.total,
        cached=backlog.answered,
        replicas=tuple(log.times.values()),
    )
    return Outcome(failure, log.versions, frozenset(log.runtimes), time)


def progress_of(
    ledger: Ledger, tally: Tally, state: str, seconds: float, failure: RayEvalError | None
) -> Progress:
    backlog = ledger.backlog
    return Progress(
        backlog.model.name,
        state,
        backlog.total,
        backlog.answered,
        tally.generated,
        tally.failed,
        tally.tokens,
        seconds,
        str(failure or tally.first_error),
        ledger.order.share_of(tally.generated + tally.failed),
    )
