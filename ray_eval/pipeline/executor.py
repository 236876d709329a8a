"""What carries out a plan: a Ray cluster, or this process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ray_eval.core.errors import RayEvalError
from ray_eval.core.generation import Runtime
from ray_eval.core.progress import Progress, Watcher
from ray_eval.core.timings import ModelTime, Timings
from ray_eval.engines.requirements import Software
from ray_eval.job.backlog import Backlog, damage_warnings
from ray_eval.job.deadline import Deadline
from ray_eval.job.lengths import known_lengths
from ray_eval.job.models import Located, Model, place
from ray_eval.job.ordering import Order, order_of
from ray_eval.job.placement import Capacity
from ray_eval.job.schema import Job
from ray_eval.pipeline.board import Tally
from ray_eval.pipeline.replica_log import ReplicaLog
from ray_eval.store.runs import Run


@dataclass(frozen=True)
class Outcome:
    failure: RayEvalError | None
    # Of the libraries on the node where the model ran. Empty if it was never loaded.
    versions: dict[str, str]
    # Of the replicas that it had.
    runtimes: frozenset[Runtime]
    time: ModelTime


class Executor(ABC):
    """Runs one job's models, in all of its passes. `began` is by the monotonic clock."""

    def __init__(
        self, job: Job, began: float, capacity: Capacity, software: Software | None
    ) -> None:
        self.deadline = Deadline(began, job.deadline)
        self._timeouts = job.timeouts
        self._capacity = capacity
        self._software = software
        self._times: list[ModelTime] = []
        # When each pass began and ended.
        self._marks: list[float] = []

    def place(self, model: Located) -> Model:
        return place(model, self._capacity, self._software)

    def start_engines(self, models: Sequence[Model]) -> None:  # noqa: B027
        """May start those that are sure to have work, while that work is still being prepared."""

    def release(self) -> None:  # noqa: B027
        """Ends the engines that were started ahead of their work."""

    def run(self, run: Run, backlogs: Sequence[Backlog], watcher: Watcher) -> dict[str, Outcome]:
        """Returns when every model's rows are scored or the model has been given up."""
        self.start_engines([backlog.model for backlog in backlogs if backlog.to_generate])
        for warning in damage_warnings(backlogs):
            watcher.say(f"warning: {warning}")
        lengths = known_lengths(run.store, backlogs)
        work = [(backlog, order_of(backlog, lengths)) for backlog in backlogs]
        del lengths
        self._marks.append(time.monotonic())
        outcomes = self._carry_out(run, work, watcher)
        self._marks.append(time.monotonic())
        self._times += [outcome.time for outcome in outcomes]
        return {outcome.time.model: outcome for outcome in outcomes}

    def timings(self) -> Timings:
        """Until now."""
        now, began = time.monotonic(), self.deadline.began
        return Timings(
            seconds=round(now - began, 3),
            preparing_seconds=round(self._marks[0] - began, 3),
            finalising_seconds=round(now - self._marks[-1], 3),
            models=tuple(self._times),
        )

    @abstractmethod
    def _carry_out(
        self, run: Run, work: Sequence[tuple[Backlog, Order]], watcher: Watcher
    ) -> list[Outcome]:
        """Leaves no engine running."""


def outcome_of(backlog: Backlog, log: ReplicaLog, failure: RayEvalError | None) -> Outcome:
    time = ModelTime(
        model=backlog.model.name,
        samples=backlog.total,
        cached=backlog.answered,
        replicas=tuple(log.times.values()),
    )
    return Outcome(failure, log.versions, frozenset(log.runtimes), time)


def progress_of(
    backlog: Backlog,
    order: Order,
    tally: Tally,
    state: str,
    seconds: float,
    failure: RayEvalError | None,
) -> Progress:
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
        order.share_of(tally.generated + tally.failed),
    )
