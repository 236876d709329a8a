"""Shares the cluster among a job's models: who gets a replica, and how long any may wait."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.results import duration
from ray_eval.executor.base import Deadline
from ray_eval.executor.cluster import why_no_gpus
from ray_eval.executor.lane import Lane
from ray_eval.executor.pool import Member, Pool
from ray_eval.plan.models import Capacity
from ray_eval.store.swaps import SwapResult

# An endpoint's client and its generate actor are processes on the driver's node.
_ENDPOINTS_AT_ONCE = 8


def having_their_turn(pools: Sequence[Pool]) -> list[Pool]:
    """Leave out the models that must wait for others, though they need no GPU."""
    # Those that have begun keep their turn.
    ordered = sorted(pools, key=lambda pool: not pool)
    # A model on the CPUs uses all of a node's cores.
    waiting = [pool for pool in ordered if pool.model.config.runs_on_cpus][1:]
    waiting += [pool for pool in ordered if pool.model.config.endpoint][_ENDPOINTS_AT_ONCE:]
    return [pool for pool in pools if pool not in waiting]


def share_out(
    lanes: Sequence[Lane], capacity: Capacity, verdicts: Mapping[str, SwapResult]
) -> None:
    """Pass each idle replica on to a waiting model, even while its model's others still work."""
    for lane in lanes:
        lane.pool.rest(lane.dry_replicas())
        if not lane.needs_replicas:
            lane.pool.release()
    wanted = _wanted(lanes, capacity)
    unwanted = []
    for pool, member in [(it.pool, member) for it in lanes for member in it.pool.members("idle")]:
        heirs = [
            lane
            for lane, count in wanted.items()
            if lane.pool.placed < count and lane.pool.may_grow() and member.can_serve(lane.model)
        ]
        if heirs:
            heir = next((lane for lane in heirs if lane.model.name == member.heir), heirs[0])
            heir.pool.inherit(member, verdicts)
            pool.let_go(member, to_heir=True)
        else:
            unwanted.append((pool, member))
    # Ray would start a model on the CPUs at once, beside an engine that may yet pass to it.
    cpus_are_held = any(it.model.config.runs_on_cpus and not it.pool.is_settled for it in lanes)
    # Before any GPU is free, or Ray would give it to a request that has just been met.
    for lane, count in wanted.items():
        if not (cpus_are_held and lane.model.config.runs_on_cpus):
            lane.pool.resize(count)
    for pool, member in unwanted:
        pool.let_go(member, to_heir=False)


def look_ahead(lanes: Sequence[Lane]) -> dict[str, Member]:
    """Have each serving replica fetch a waiting model. Return such a replica for each model."""
    serving = [member for lane in lanes for member in lane.pool.members("serving")]
    promised = Counter(member.heir for member in serving)
    for lane in lanes:
        name, lacking = lane.model.name, (lane.model.spec.replicas or 1) - lane.pool.placed
        if lane.needs_replicas and not lane.all_started:
            free = [it for it in serving if not it.heir and it.model is not lane.model]
            free = [member for member in free if member.can_serve(lane.model)]
            for member in free[: max(lacking - promised[name], 0)]:
                member.prepare_for(lane.model)
    return {member.heir: member for member in serving if member.heir}


def _wanted(lanes: Sequence[Lane], capacity: Capacity) -> dict[Lane, int]:
    """Every model asks for its first replica, and Ray queues those that do not fit yet.

    GPUs that no model is waiting for go to those whose remaining work is worth another start.
    """
    active = [lane for lane in lanes if lane.needs_replicas]
    due = having_their_turn([lane.pool for lane in active])
    wanted = {lane: _least(lane) for lane in active if lane.pool in due}
    spare = capacity.gpus - sum(count * lane.model.config.gpus for lane, count in wanted.items())
    most = {
        lane: min(lane.worthwhile(), capacity.replicas(lane.model.config.gpus))
        for lane in wanted
        if lane.model.config.gpus and not (lane.model.spec.replicas or lane.all_started)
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
    if lane.all_started:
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
