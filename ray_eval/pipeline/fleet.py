"""The driver's loop: keeps the replicas at work, and sees each model's stream to its end."""

import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import ray

from ray_eval.core.background import in_background
from ray_eval.core.errors import RayEvalError
from ray_eval.core.progress import Watcher
from ray_eval.core.timings import ModelTime, Timings
from ray_eval.job.backlog import Backlog
from ray_eval.job.deadline import Deadline
from ray_eval.job.lengths import known_lengths
from ray_eval.job.models import Model
from ray_eval.job.ordering import order_of
from ray_eval.job.placement import Capacity
from ray_eval.job.schema import Job
from ray_eval.pipeline import stream
from ray_eval.pipeline.board import Board
from ray_eval.pipeline.cluster import on_driver_node
from ray_eval.pipeline.lane import Lane
from ray_eval.pipeline.pool import Pool
from ray_eval.pipeline.sharing import look_ahead, share_out
from ray_eval.pipeline.waiting import Waiting
from ray_eval.store.runs import Run
from ray_eval.store.swaps import add_verdict, read_verdicts

_TICK_SECONDS = 0.1
_STOP_SECONDS = 60
# Each stream has threads and scorers of its own. This bounds those that need no replica.
_SCORING_STREAMS = 4


@dataclass(frozen=True)
class Outcome:
    failure: RayEvalError | None
    # Of the libraries on the node where the model ran. Empty if it was never loaded.
    versions: dict[str, str]


class Fleet:
    """The replicas of one job, in all of its passes. `began` is by the monotonic clock."""

    def __init__(self, capacity: Capacity, began: float, job: Job) -> None:
        self._timeouts = job.timeouts
        self.deadline = Deadline(began, job.deadline)
        self._capacity = capacity
        self._began = began
        self._pools: dict[str, Pool] = {}
        self._times: list[ModelTime] = []
        # When each pass began and ended.
        self._marks: list[float] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def start_engines(self, models: Sequence[Model]) -> None:
        """For models that are sure to have work, while that work is still being prepared."""
        for model in models:
            on_cpus = any(pool.model.config.runs_on_cpus for pool in self._pools.values())
            if model.name not in self._pools and not (on_cpus and model.config.runs_on_cpus):
                self._pools[model.name] = Pool(model, self._timeouts)
                self._pools[model.name].resize(model.spec.replicas or 1)

    def release(self) -> None:
        # Those that wait go first, or they would start on the GPUs of the others.
        for pool in self._pools.values():
            pool.resize(0)
        while self._pools:
            self._pools.popitem()[1].release()

    def run(self, run: Run, backlogs: Sequence[Backlog], watcher: Watcher) -> dict[str, Outcome]:
        """Returns when every model's rows are scored or the model has been given up."""
        self.start_engines([backlog.model for backlog in backlogs if backlog.to_generate])
        stream.configure()
        board: Any = ray.remote(Board).options(num_cpus=0, label_selector=on_driver_node()).remote()
        lanes: list[Lane] = []
        try:
            lengths = known_lengths(run.store, backlogs)
            for backlog in backlogs:
                pool = self._pools.setdefault(
                    backlog.model.name, Pool(backlog.model, self._timeouts)
                )
                lanes.append(Lane(backlog, order_of(backlog, lengths), pool))
            del lengths
            self._marks.append(time.monotonic())
            self._drive(run, lanes, board, watcher)
        finally:
            ray.kill(board)
            self.release()
            # A stream that outlived the connection would start a Ray of its own.
            wait([lane.stream for lane in lanes if lane.stream], _STOP_SECONDS)
        self._marks.append(time.monotonic())
        self._times += [lane.time() for lane in lanes]
        watcher.update([lane.progress() for lane in lanes])
        return {lane.model.name: Outcome(lane.failure(), lane.pool.versions) for lane in lanes}

    def timings(self) -> Timings:
        """Until now."""
        now = time.monotonic()
        return Timings(
            seconds=round(now - self._began, 3),
            preparing_seconds=round(self._marks[0] - self._began, 3),
            finalising_seconds=round(now - self._marks[-1], 3),
            models=tuple(self._times),
        )

    def _drive(self, run: Run, lanes: Sequence[Lane], board: Any, watcher: Watcher) -> None:
        verdicts, last = read_verdicts(run.store), time.monotonic()
        waiting = Waiting(self._timeouts.gpu, self.deadline, watcher.say)
        while not all(lane.ended for lane in lanes):
            waiting.check(lanes)
            for lane in lanes:
                say = partial(_say, watcher, lane.model.name)
                for verdict in lane.pool.poll(lane.tally.unreachable, say):
                    verdicts[verdict.key] = add_verdict(run.store, verdict)
            rosters = {
                it.model.name: it.pool.roster(it.share(self._capacity, lanes)) for it in lanes
            }
            tallies = ray.get(board.post_rosters.remote(rosters))
            seconds, last = time.monotonic() - last, time.monotonic()
            for lane in lanes:
                if lane.model.name in tallies:
                    lane.observe(tallies[lane.model.name], seconds)
            share_out(lanes, self._capacity, verdicts)
            _start_streams(lanes, look_ahead(lanes), run, board)
            watcher.update([lane.progress() for lane in lanes])
            time.sleep(_TICK_SECONDS)


def _say(watcher: Watcher, model: str, event: str) -> None:
    watcher.say(f"{model}: {event}")


def _start_streams(lanes: Sequence[Lane], heirs: Sequence[Lane], run: Run, board: Any) -> None:
    """A stream starts ahead of its engine, so that work is waiting when the engine is ready."""
    for lane in lanes:
        if lane.stream or lane.ended:
            continue
        if lane.needs_replicas:
            due = bool(lane.pool.placed) or lane in heirs
        else:
            due = sum(bool(other.stream and not other.ended) for other in lanes) < _SCORING_STREAMS
        if due:
            work = partial(stream.run_stream, run, lane.backlog, lane.order, board)
            lane.stream = in_background(work)
