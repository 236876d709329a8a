"""The driver's loop: keeps the replicas at work, and sees each model's stream to its end."""

import time
from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

import ray

from ray_eval.core.background import in_background
from ray_eval.core.progress import Watcher
from ray_eval.engines.requirements import Software
from ray_eval.job.backlog import Backlog
from ray_eval.job.models import Model
from ray_eval.job.ordering import Order
from ray_eval.job.placement import Capacity
from ray_eval.job.schema import Job
from ray_eval.pipeline import stream
from ray_eval.pipeline.board import Board
from ray_eval.pipeline.cluster import on_driver_node
from ray_eval.pipeline.executor import Executor, Outcome, outcome_of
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


class Fleet(Executor):
    """Runs a job on Ray, and owns its replicas."""

    def __init__(
        self, job: Job, began: float, capacity: Capacity, software: Software | None
    ) -> None:
        super().__init__(job, began, capacity, software)
        self._pools: dict[str, Pool] = {}

    def start_engines(self, models: Sequence[Model]) -> None:
        for model in models:
            on_cpus = any(pool.model.config.runs_on_cpus for pool in self._pools.values())
            if model.name not in self._pools and not (on_cpus and model.config.runs_on_cpus):
                self._pool_of(model).resize(model.spec.replicas or 1)

    def release(self) -> None:
        # Those that wait go first, or they would start on the GPUs of the others.
        for pool in self._pools.values():
            pool.resize(0)
        while self._pools:
            self._pools.popitem()[1].release()

    def _carry_out(
        self, run: Run, work: Sequence[tuple[Backlog, Order]], watcher: Watcher
    ) -> list[Outcome]:
        stream.configure()
        board: Any = ray.remote(Board).options(num_cpus=0, label_selector=on_driver_node()).remote()
        lanes = [Lane(backlog, order, self._pool_of(backlog.model)) for backlog, order in work]
        try:
            self._drive(run, lanes, board, watcher)
        finally:
            ray.kill(board)
            self.release()
            # A stream that outlived the connection would start a Ray of its own.
            wait([lane.stream for lane in lanes if lane.stream], _STOP_SECONDS)
        watcher.update([lane.progress() for lane in lanes])
        return [outcome_of(lane.backlog, lane.pool, lane.failure()) for lane in lanes]

    def _pool_of(self, model: Model) -> Pool:
        return self._pools.setdefault(model.name, Pool(model, self._timeouts))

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
