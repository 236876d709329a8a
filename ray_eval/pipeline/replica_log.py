"""What has become of a model's replicas, and when their losses mean that it is to be given up."""

import itertools

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.generation import Runtime
from ray_eval.core.timings import ReplicaTime, duration
from ray_eval.engines.base import EngineDiedError
from ray_eval.job.models import Model
from ray_eval.job.schema import Timeouts
from ray_eval.pipeline.generate import DEATHS_TO_SUSPECT
from ray_eval.pipeline.replica import Ready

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
    def __init__(self, model: Model, timeouts: Timeouts) -> None:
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
        """Whether another replica may be tried, beside those that the model has."""
        # A model that has never loaded gets one more try, for a hub or a neighbour at fault.
        allowed = 2 if self.start_seconds is None else _MAX_FAILED_STARTS
        may_start = self._failed_starts < allowed and self._losses < _MAX_LOSSES + others
        return may_start and not self.failure

    def note_progress(self) -> None:
        self._losses = 0

    def note_ready(self, name: str, ready: Ready) -> str:
        """Gives the event in words."""
        self.slots, self.versions = ready.slots, ready.versions
        self.start_seconds, self.times[name] = ready.fresh_seconds, ready.time
        self.runtimes.add(ready.runtime)
        switch = ready.switch
        how = f", afresh, since {switch.reason}" if switch.reason else _HOW.get(switch.start, "")
        if switch.verdict:
            how += f", which {'agreed with' if switch.verdict.agrees else 'differed from'} it"
        return f"{name} is ready after {ready.time.start_seconds:.0f} s{how}"

    def note_unfinished(self, name: str, seconds: float) -> None:
        gpus = self.model.config.gpus
        self.times[name] = ReplicaTime(
            replica=name, gpus=gpus, start="unfinished", start_seconds=round(seconds, 3)
        )

    def note_loss(
        self, name: str, error: BaseException, was_ready: bool, is_inherited: bool, others: int
    ) -> str:
        """Gives the event in words."""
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
