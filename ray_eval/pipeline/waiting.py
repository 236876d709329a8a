"""Gives up the models whose GPUs never come, and all of them at the job's deadline."""

import time
from collections.abc import Callable, Sequence

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.timings import duration
from ray_eval.job.deadline import Deadline
from ray_eval.pipeline.autoscaler import why_no_gpus
from ray_eval.pipeline.lane import Lane

# A cloud takes about this long to add a node.
_USUAL_SECONDS = 300


class Waiting:
    def __init__(self, gpu_seconds: float, deadline: Deadline, say: Callable[[str], None]) -> None:
        self._gpu_seconds = gpu_seconds
        self._deadline = deadline
        self._say = say
        self._since = time.monotonic()
        self._has_said = False

    def check(self, lanes: Sequence[Lane]) -> None:
        active = [lane for lane in lanes if lane.needs_replicas]
        on_gpus = [lane for lane in active if lane.model.config.gpus]
        # To wait for a GPU that another of the job's models is using is only to take turns.
        if not on_gpus or any(lane.pool.placed for lane in on_gpus):
            self._since, self._has_said = time.monotonic(), False
        waited = time.monotonic() - self._since
        if self._deadline.has_passed:
            _give_up(active, self._deadline.cause)
        elif waited > self._gpu_seconds:
            limit = duration(self._gpu_seconds)
            _give_up(on_gpus, f"no GPU came in {limit} (timeouts.gpu). {why_no_gpus()}")
        elif waited > _USUAL_SECONDS and not self._has_said:
            self._has_said = True
            self._say(f"still waiting for a GPU. {why_no_gpus()}")


def _give_up(lanes: Sequence[Lane], cause: str) -> None:
    for lane in lanes:
        lane.pool.failure = InfrastructureError(cause)
