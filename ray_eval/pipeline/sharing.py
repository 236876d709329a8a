"""Shares the cluster among the models, and passes replicas from one to the next."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ray_eval.job.placement import Capacity
from ray_eval.pipeline.lane import Lane
from ray_eval.pipeline.pool import dismiss
from ray_eval.store.swaps import SwapVerdict


def share_out(
    lanes: Sequence[Lane], capacity: Capacity, verdicts: Mapping[str, SwapVerdict]
) -> None:
    """A replica that has run dry goes on to a model that is waiting, without its fellows."""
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
    """Has each serving replica fetch a model that is waiting. Gives the models next in line."""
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
