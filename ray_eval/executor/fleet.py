"""The driver's loop on Ray: sees every model through, and waits for no replica, actor or task."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial

import ray

from ray_eval.config.job import Job
from ray_eval.core.progress import ProgressReporter
from ray_eval.engines.base import Software
from ray_eval.executor import stream
from ray_eval.executor.base import Executor, Outcome, outcome_of
from ray_eval.executor.blocks import Problems
from ray_eval.executor.lane import Lane
from ray_eval.executor.ledger import Ledger
from ray_eval.executor.pool import Member, Pool
from ray_eval.executor.scheduler import Waiting, having_their_turn, look_ahead, share_out
from ray_eval.executor.workers import Workers
from ray_eval.plan.models import Capacity, PlacedModel
from ray_eval.store import Store
from ray_eval.store.runs import Run
from ray_eval.store.swaps import add_swap_result, read_swap_results

_TICK_SECONDS = 0.1
_STOP_SECONDS = 30
# A guess at the nodes of a cluster whose limits cannot be read.
_NODES_UNTOLD = 32


class Fleet(Executor):
    """Runs a job on Ray, and owns its replicas."""

    def __init__(
        self, job: Job, store: Store, began: float, capacity: Capacity, software: Software | None
    ) -> None:
        super().__init__(job, store, began, capacity, software)
        self._pools: dict[str, Pool] = {}
        self._has_told_of_refusal = False

    def start_engines(self, models: Sequence[PlacedModel]) -> None:
        new = [self._pool_of(model) for model in models if model.name not in self._pools]
        for pool in having_their_turn(list(self._pools.values())):
            if pool in new:
                pool.resize(pool.model.spec.replicas or 1)

    def release(self) -> None:
        """Return once the engines' memory is free."""
        pools, self._pools = list(self._pools.values()), {}
        # Those that wait go first, or they would start on the GPUs of the others.
        for pool in pools:
            pool.resize(0)
        for pool in pools:
            pool.release()
        while pools := [pool for pool in pools if not pool.is_settled]:
            time.sleep(_TICK_SECONDS / 10)
            for pool in pools:
                pool.poll_leaving()
                for member in pool.members("idle"):
                    pool.let_go(member, to_heir=False)

    def map(self, calls: Sequence[Callable[[], object]]) -> None:
        with closing(Workers(self._store)) as workers:
            tasks = [workers.submit(call) for call in calls]
            while not all(task.done() for task in tasks):
                workers.work_for(_TICK_SECONDS)
        for task in tasks:
            task.result()

    def _carry_out(
        self, run: Run, work: Sequence[Ledger], reporter: ProgressReporter
    ) -> list[Outcome]:
        with closing(Workers(run.store)) as workers:
            lanes = [Lane(run, it, self._pool_of(it.backlog.model), workers) for it in work]
            try:
                self._drive(run, lanes, workers, reporter)
            finally:
                _stop_streams(lanes)
                self.release()
        reporter.update([lane.progress() for lane in lanes])
        return [outcome_of(it.ledger.backlog, it.pool, it.pool.failure) for it in lanes]

    def _pool_of(self, model: PlacedModel) -> Pool:
        return self._pools.setdefault(model.name, Pool(model, self._timeouts))

    def _drive(
        self, run: Run, lanes: Sequence[Lane], workers: Workers, reporter: ProgressReporter
    ) -> None:
        verdicts, last = read_swap_results(run.store), time.monotonic()
        waiting = Waiting(self._timeouts.gpu, self.deadline, reporter.say)
        source = cache(partial(_source, run, lanes, self._timeouts.stall))
        while not all(lane.ended for lane in lanes):
            waiting.check(lanes)
            seconds, last = time.monotonic() - last, time.monotonic()
            for lane in lanes:
                say = partial(_say, reporter, lane.model.name)
                for verdict in lane.pool.poll(lane.stream.unreachable if lane.stream else (), say):
                    verdicts[verdict.key] = add_swap_result(run.store, verdict)
                lane.advance(seconds)
            share_out(lanes, self._capacity, verdicts)
            heirs = look_ahead(lanes)
            for lane in lanes:
                if node := _first_node(lane, heirs):
                    lane.stream = stream.Stream(source(), lane.ledger, node, self._nodes_for(lane))
                lane.direct(self._capacity, lanes)
            reporter.update([lane.progress() for lane in lanes])
            in_use = {it.node for lane in lanes for it in lane.pool.members("starting", "serving")}
            workers.work_for(_TICK_SECONDS, in_use)
            if workers.refusal and not self._has_told_of_refusal:
                self._has_told_of_refusal = True
                reporter.say(f"a node leaves its methods to the driver's node: {workers.refusal}")

    def _nodes_for(self, lane: Lane) -> int:
        """Return the most nodes that the model may come to have."""
        replicas, capacity = lane.model.spec.replicas, self._capacity
        if not lane.model.config.gpus:
            return replicas or 1
        nodes = _NODES_UNTOLD if capacity.open_ended else len(capacity.nodes)
        return min(nodes, replicas or nodes)


def _say(reporter: ProgressReporter, model: str, event: str) -> None:
    reporter.say(f"{model}: {event}")


def _source(run: Run, lanes: Sequence[Lane], stall_seconds: float) -> stream.Source:
    stream.configure()
    problems = Problems(item for lane in lanes for item in lane.ledger.order.items)
    return stream.Source(run, problems, ray.put(problems.to_table()), stall_seconds)


def _first_node(lane: Lane, heirs: Mapping[str, Member]) -> str | None:
    """Return where the lane's stream is to start, if it is time for that.

    It starts while the engine loads, or even serves the model before, so that work is waiting.
    """
    if lane.stream or not lane.needs_replicas:
        return None
    first = next(iter(lane.pool.members("starting", "serving")), heirs.get(lane.model.name))
    return lane.home_of(first) if first else None


def _stop_streams(lanes: Sequence[Lane]) -> None:
    """A stream that outlived the connection would start a Ray of its own."""
    deadline = time.monotonic() + _STOP_SECONDS
    streams = [lane.stream for lane in lanes if lane.stream]
    while (streams := [it for it in streams if not it.outcome.done()]) and (
        time.monotonic() < deadline
    ):
        for running in streams:
            running.stop()
        time.sleep(_TICK_SECONDS)
