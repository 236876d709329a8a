"""The driver's loop: shares the cluster among the models, and sees each stream to its end."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import ray

from ray_eval.core.errors import InfrastructureError, RayEvalError, explain
from ray_eval.core.progress import Progress, Watcher
from ray_eval.job.backlog import Backlog
from ray_eval.job.placement import TYPICAL_REPLY, Capacity, starts_in, worthwhile_replicas
from ray_eval.pipeline import stream
from ray_eval.pipeline.board import Board, Tally
from ray_eval.pipeline.cluster import on_driver_node, unwrap
from ray_eval.pipeline.pool import Pool
from ray_eval.store.runs import Run

_TICK_SECONDS = 0.25
_STOP_SECONDS = 60
# However quick the engine, a replica needs a new process.
_SHORTEST_START = 5.0
# Each stream has an actor and threads of its own. This bounds those that need no replica.
_SCORING_STREAMS = 4


@dataclass(frozen=True)
class Outcome:
    failure: RayEvalError | None
    # Of the libraries on the node where the model ran. Empty if it was never loaded.
    versions: dict[str, str]


class _Lane:
    """One model's way through the run."""

    def __init__(self, backlog: Backlog, watcher: Watcher) -> None:
        self.backlog = backlog
        self.model = backlog.model
        self.pool = Pool(backlog.model, watcher.say)
        self.stream: Future[None] | None = None
        self.tally = Tally()
        self._serving_seconds = 0.0
        self._replica_seconds = 0.0
        lengths = (backlog.cells[item.cell].sampling.max_tokens for item in backlog.to_generate)
        self._expected_tokens = sum(min(length, TYPICAL_REPLY) for length in lengths)

    @property
    def remaining(self) -> int:
        return len(self.backlog.to_generate) - self.tally.generated - self.tally.failed

    @property
    def needs_replicas(self) -> bool:
        return self.remaining > 0 and not self.pool.failure and not self.ended

    @property
    def ended(self) -> bool:
        if self.stream:
            return self.stream.done()
        return not self.backlog.to_score and (self.remaining == 0 or bool(self.pool.failure))

    def observe(self, tally: Tally, seconds: float) -> None:
        if tally.generated > self.tally.generated:
            self.pool.note_progress()
        self.tally = tally
        if serving := self.pool.count("serving"):
            self._serving_seconds += seconds
            self._replica_seconds += seconds * serving

    def worthwhile(self) -> int:
        """The replicas that the remaining work is worth: a guess, then by the measured pace."""
        start = max(self.pool.start_seconds or 0, _SHORTEST_START)
        if self.tally.generated < self.pool.slots:
            starts = starts_in(self._expected_tokens)
        else:
            starts = self.remaining * self._replica_seconds / self.tally.generated / start
        return worthwhile_replicas(starts, self.remaining, self.pool.slots)

    def progress(self) -> Progress:
        stored = self.backlog.total - len(self.backlog.to_generate)
        tally = self.tally
        return Progress(
            self.model.name,
            self._state(),
            self.backlog.total,
            stored,
            tally.generated,
            tally.failed,
            tally.tokens,
            self._serving_seconds,
            str((self.failure() if self.ended else self.pool.failure) or tally.first_error),
        )

    def failure(self) -> RayEvalError | None:
        if self.pool.failure or not self.stream or not (error := self.stream.exception()):
            return self.pool.failure
        return InfrastructureError(f"the stream failed: {explain(unwrap(error)).splitlines()[0]}")

    def _state(self) -> str:
        if self.ended:
            return "failed" if self.failure() else "done"
        if not self.needs_replicas:
            return "scoring"
        if serving := self.pool.count("serving"):
            return f"{serving} replica{'s' * (serving > 1)}"
        if self.pool.count("starting"):
            return "loading"
        return "waiting for a GPU" if self.model.config.gpus else "waiting"


def run_models(
    run: Run, backlogs: Sequence[Backlog], capacity: Capacity, watcher: Watcher
) -> dict[str, Outcome]:
    """Returns when every model's rows are scored or the model has been given up."""
    stream.configure()
    board: Any = ray.remote(Board).options(num_cpus=0, label_selector=on_driver_node()).remote()
    lanes = [_Lane(backlog, watcher) for backlog in backlogs]
    last = time.monotonic()
    try:
        while not all(lane.ended for lane in lanes):
            _share_out(lanes, capacity)
            for lane in lanes:
                lane.pool.poll(lane.tally.unreachable)
            _start_streams(lanes, run, board)
            rosters = {lane.model.name: lane.pool.roster() for lane in lanes}
            tallies = ray.get(board.post_rosters.remote(rosters))
            seconds, last = time.monotonic() - last, time.monotonic()
            for lane in lanes:
                if lane.model.name in tallies:
                    lane.observe(tallies[lane.model.name], seconds)
            watcher.update([lane.progress() for lane in lanes])
            time.sleep(_TICK_SECONDS)
    finally:
        ray.kill(board)
        for lane in lanes:
            lane.pool.release()
        # A stream that outlived the connection would start a Ray of its own.
        wait([lane.stream for lane in lanes if lane.stream], _STOP_SECONDS)
    watcher.update([lane.progress() for lane in lanes])
    return {lane.model.name: Outcome(lane.failure(), lane.pool.versions) for lane in lanes}


def _share_out(lanes: Sequence[_Lane], capacity: Capacity) -> None:
    """Every model asks for its first replica, and Ray queues those that do not fit yet.

    GPUs that no model is waiting for go to those whose remaining work is worth another start.
    """
    for lane in lanes:
        if not lane.needs_replicas:
            lane.pool.release()
    active = [lane for lane in lanes if lane.needs_replicas]
    # A model on the CPUs uses all of a node's cores, so such models take turns.
    out_of_turn = [lane for lane in active if lane.model.config.runs_on_cpus][1:]
    wanted = {
        lane: lane.model.spec.replicas or max(1, len(lane.pool) - lane.pool.count("pending"))
        for lane in active
        if lane not in out_of_turn
    }
    spare = capacity.gpus - sum(count * lane.model.config.gpus for lane, count in wanted.items())
    most = {
        lane: min(lane.worthwhile(), capacity.replicas(lane.model.config.gpus))
        for lane in wanted
        if lane.model.config.gpus and not lane.model.spec.replicas
    }
    while growing := [
        lane for lane in most if wanted[lane] < most[lane] and lane.model.config.gpus <= spare
    ]:
        lane = max(growing, key=lambda lane: most[lane] / wanted[lane])
        wanted[lane] += 1
        spare -= lane.model.config.gpus
    for lane, count in wanted.items():
        lane.pool.resize(count)


def _start_streams(lanes: Sequence[_Lane], run: Run, board: Any) -> None:
    """A stream starts while its engine loads, so that work is waiting when the engine is ready."""
    for lane in lanes:
        if lane.stream or lane.ended:
            continue
        if lane.needs_replicas:
            due = len(lane.pool) > lane.pool.count("pending")
        else:
            due = sum(bool(other.stream and not other.ended) for other in lanes) < _SCORING_STREAMS
        if due:
            lane.stream = stream.start_stream(run, lane.backlog, board)
