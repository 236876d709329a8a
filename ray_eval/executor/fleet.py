"""The driver's loop: shares the cluster among the models, and sees each one's stream through."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

import ray

from ray_eval.config.job import Job
from ray_eval.core.errors import InfrastructureError
from ray_eval.core.processes import in_background
from ray_eval.core.progress import ProgressReporter
from ray_eval.core.results import duration
from ray_eval.engines.base import Software
from ray_eval.executor import stream
from ray_eval.executor.base import Deadline, Executor, Outcome, outcome_of
from ray_eval.executor.cluster import on_driver_node, why_no_gpus
from ray_eval.executor.pool import Lane, Pool, dismiss
from ray_eval.executor.router import Board
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.models import Capacity, PlacedModel
from ray_eval.plan.order import Order
from ray_eval.store.cache import SwapResult, add_swap_result, read_swap_results
from ray_eval.store.runs import Run


def share_out(
    lanes: Sequence[Lane], capacity: Capacity, verdicts: Mapping[str, SwapResult]
) -> None:
    """Pass each idle replica on to a waiting model, even while its model's others still work."""
    dry = [member for lane in lanes for member in lane.pool.give_up(lane.dry_replicas())]
    for lane in lanes:
        if not lane.needs_replicas:
            lane.pool.release()
    wanted = _wanted(lanes, capacity)
    unwanted = []
    for member in dry:
        heirs = [
            lane
            for lane, count in wanted.items()
            if lane.pool.placed < count and lane.pool.may_grow() and member.can_serve(lane.model)
        ]
        if heirs:
            heir = next((lane for lane in heirs if lane.model.name == member.heir), heirs[0])
            heir.pool.inherit(member, verdicts)
        else:
            unwanted.append(member)
    # Before any GPU is free, or Ray would give it to a request that has just been met.
    for lane, count in wanted.items():
        lane.pool.resize(count)
    dismiss(unwanted)


def look_ahead(lanes: Sequence[Lane]) -> list[Lane]:
    """Have each serving replica fetch a waiting model, and return the models next in line."""
    serving = [member for lane in lanes for member in lane.pool.members("serving")]
    promised = Counter(member.heir for member in serving)
    for lane in lanes:
        name, lacking = lane.model.name, (lane.model.spec.replicas or 1) - lane.pool.placed
        if lane.needs_replicas and not lane.tally.all_started:
            free = [it for it in serving if not it.heir and it.model is not lane.model]
            free = [member for member in free if member.can_serve(lane.model)]
            for member in free[: max(lacking - promised[name], 0)]:
                member.prepare_for(lane.model)
    heirs = {member.heir for member in serving}
    return [lane for lane in lanes if lane.model.name in heirs]


def _wanted(lanes: Sequence[Lane], capacity: Capacity) -> dict[Lane, int]:
    """Every model asks for its first replica, and Ray queues those that do not fit yet.

    GPUs that no model is waiting for go to those whose remaining work is worth another start.
    """
    active = [lane for lane in lanes if lane.needs_replicas]
    # A model on the CPUs uses all of a node's cores, so such models take turns.
    on_cpus = [lane for lane in active if lane.model.config.runs_on_cpus]
    out_of_turn = sorted(on_cpus, key=lambda lane: not lane.pool)[1:]
    wanted = {lane: _least(lane) for lane in active if lane not in out_of_turn}
    spare = capacity.gpus - sum(count * lane.model.config.gpus for lane, count in wanted.items())
    most = {
        lane: min(lane.worthwhile(), capacity.replicas(lane.model.config.gpus))
        for lane in wanted
        if lane.model.config.gpus and not (lane.model.spec.replicas or lane.tally.all_started)
    }
    while growing := [
        lane for lane in most if wanted[lane] < most[lane] and lane.model.config.gpus <= spare
    ]:
        lane = max(growing, key=lambda lane: most[lane] / wanted[lane])
        wanted[lane] += 1
        spare -= lane.model.config.gpus
    return wanted


def _least(lane: Lane) -> int:
    """Once every sample has started, a new replica would get none."""
    if lane.tally.all_started:
        return lane.pool.placed
    return lane.model.spec.replicas or max(1, lane.pool.placed)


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

    def start_engines(self, models: Sequence[PlacedModel]) -> None:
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
        self, run: Run, work: Sequence[tuple[Backlog, Order]], reporter: ProgressReporter
    ) -> list[Outcome]:
        stream.configure()
        board: Any = ray.remote(Board).options(num_cpus=0, label_selector=on_driver_node()).remote()
        lanes = [Lane(backlog, order, self._pool_of(backlog.model)) for backlog, order in work]
        try:
            self._drive(run, lanes, board, reporter)
        finally:
            ray.kill(board)
            self.release()
            # A stream that outlived the connection would start a Ray of its own.
            wait([lane.stream for lane in lanes if lane.stream], _STOP_SECONDS)
        reporter.update([lane.progress() for lane in lanes])
        return [outcome_of(lane.backlog, lane.pool, lane.failure()) for lane in lanes]

    def _pool_of(self, model: PlacedModel) -> Pool:
        return self._pools.setdefault(model.name, Pool(model, self._timeouts))

    def _drive(
        self, run: Run, lanes: Sequence[Lane], board: Any, reporter: ProgressReporter
    ) -> None:
        verdicts, last = read_swap_results(run.store), time.monotonic()
        waiting = Waiting(self._timeouts.gpu, self.deadline, reporter.say)
        while not all(lane.ended for lane in lanes):
            waiting.check(lanes)
            for lane in lanes:
                say = partial(_say, reporter, lane.model.name)
                for verdict in lane.pool.poll(lane.tally.unreachable, say):
                    verdicts[verdict.key] = add_swap_result(run.store, verdict)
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
            reporter.update([lane.progress() for lane in lanes])
            time.sleep(_TICK_SECONDS)


def _say(reporter: ProgressReporter, model: str, event: str) -> None:
    reporter.say(f"{model}: {event}")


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
