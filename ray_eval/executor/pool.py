"""One model's replicas, as the driver sees them. Nothing here waits for a replica."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import ray

from ray_eval.config.job import Timeouts
from ray_eval.core.errors import InfrastructureError
from ray_eval.core.results import duration
from ray_eval.executor.actors import ReplicaActor
from ray_eval.executor.base import ReplicaLog
from ray_eval.executor.cluster import on_node, this_node, unwrap
from ray_eval.executor.replica import CLOSE_SECONDS, Ready, can_follow
from ray_eval.executor.router import Server
from ray_eval.plan.models import PlacedModel
from ray_eval.store.swaps import SwapResult

_REPORT_SLACK = 10
_MAX_CALLS = 10_000

State = Literal["pending", "starting", "serving", "resting", "idle", "closing"]


@dataclass(eq=False)
class Member:
    name: str
    model: PlacedModel
    actor: Any
    state: State
    # The calls whose ends move it on from its state.
    awaited: list[Any]
    # This is known once it is no longer pending.
    node: str = ""
    # When it came to its state, or while it serves, when it last reported.
    since: float = field(default_factory=time.monotonic)
    server: Server | None = None
    # Whether it has served another model before.
    is_inherited: bool = False
    # The model that it has been told to fetch, as the one likely to follow.
    heir: str | None = None

    def now(self, state: State, *awaited: Any) -> "Member":
        self.state, self.awaited, self.since = state, list(awaited), time.monotonic()
        return self

    def can_serve(self, model: PlacedModel) -> bool:
        return can_follow(self.model.config, model.config)

    def prepare_for(self, model: PlacedModel) -> None:
        self.heir = model.name
        self.actor.prepare.remote(model.config)


class Pool(ReplicaLog):
    def __init__(self, model: PlacedModel, timeouts: Timeouts) -> None:
        super().__init__(model, timeouts)
        self._members: list[Member] = []
        # Those that no longer serve the model, and have been neither passed on nor ended yet.
        self._leaving: list[Member] = []

    def __len__(self) -> int:
        return len(self._members)

    @property
    def placed(self) -> int:
        return len(self) - len(self.members("pending"))

    @property
    def is_settled(self) -> bool:
        """Whether no replica is on its way out."""
        return not self._leaving

    def members(self, *states: State) -> list[Member]:
        return [it for it in (*self._members, *self._leaving) if it.state in states]

    def resize(self, wanted: int) -> None:
        """Ask Ray for replicas, which is also what makes an autoscaler add nodes.

        One that has begun to start is kept, since its cost is already being paid.
        """
        while len(self) < wanted and self.may_grow():
            self._members.append(self._request())
        # A replica may be lost just as the last of its fellows goes on to another model.
        if wanted and not self._members and not self.failure:
            self.failure = InfrastructureError(self._last_cause)
        surplus = max(len(self) - wanted, 0)
        self._remove(self.members("pending")[::-1][:surplus])

    def may_grow(self) -> bool:
        return self.may_start(others=len(self))

    def inherit(self, member: Member, verdicts: Mapping[str, SwapResult]) -> None:
        name, actor = self.new_name(), member.actor
        switch = actor.switch.remote(name, self.model.config, verdicts)
        self._members.append(
            Member(name, self.model, actor, "starting", [switch], member.node, is_inherited=True)
        )

    def rest(self, members: Iterable[Member]) -> None:
        """Take serving replicas out of the pool. Those that can serve again become idle."""
        for member in members:
            self._members.remove(member)
            self._leaving.append(member.now("resting", member.actor.rest.remote()))

    def let_go(self, member: Member, *, to_heir: bool) -> None:
        """Forget an idle replica, and end it unless another model has it now."""
        self._leaving.remove(member)
        if not to_heir:
            self._dismiss(member)

    def release(self) -> None:
        self.rest(self.members("serving"))
        self._remove(self._members.copy())

    def poll_leaving(self) -> None:
        for member in self.members("resting", "closing"):
            has_answered = bool(ray.wait(member.awaited, timeout=0)[0])
            if has_answered and member.state == "resting":
                try:
                    self.times[member.name] = ray.get(member.awaited[0])
                    member.now("idle")
                except ray.exceptions.RayError:
                    self.let_go(member, to_heir=False)
            elif has_answered or time.monotonic() - member.since > CLOSE_SECONDS:
                ray.kill(member.actor)
                self._leaving.remove(member)

    def poll(self, unreachable: Collection[str], say: Callable[[str], None]) -> list[SwapResult]:
        """Return what trials of swapping have shown."""
        self.poll_leaving()
        calls = [member.awaited[0] for member in self._members]
        ended, _ = ray.wait(calls, num_returns=len(calls), timeout=0) if calls else ([], [])
        verdicts: list[SwapResult] = []
        for member in [it for it in self._members if it.awaited[0] in ended]:
            try:
                result = ray.get(member.awaited.pop(0))
            except ray.exceptions.RayError as error:
                say(self._lose(member, unwrap(error)))
                if self.failure:
                    self.release()
                    return verdicts
                continue
            member.since = time.monotonic()
            if member.state == "pending":
                member.state, member.node = "starting", result
                continue
            if member.state == "starting":
                say(self._admit(member, result))
                verdicts += filter(None, [result.switch.result])
            else:
                self.times[member.name] = result
            member.awaited.append(member.actor.serve.remote())
        for member in [member for member in self._members if member.name in unreachable]:
            say(self._lose(member, ConnectionError("it cannot be reached")))
        for member in self._members.copy():
            if cause := self._overdue(member):
                ray.kill(member.actor)
                say(self._lose(member, InfrastructureError(cause)))
        return verdicts

    def _overdue(self, member: Member) -> str:
        """A replica's own watchdog cannot tell of a start, or of a process that is frozen."""
        silence, limits = time.monotonic() - member.since, self._timeouts
        if member.state == "serving":
            is_frozen = silence > limits.stall + _REPORT_SLACK
            return (
                f"its process has been silent for {duration(limits.stall)} (timeouts.stall)."
                * is_frozen
            )
        # The wait for a GPU has a limit of its own, for the whole job.
        if silence < limits.start or (member.state == "pending" and self.model.config.gpus):
            return ""
        return f"{self.overdue_start} Ray's worker log on its node shows how far it came."

    def _request(self) -> Member:
        name, config = self.new_name(), self.model.config
        options: dict[str, Any] = {"num_gpus": config.gpus, "max_concurrency": _MAX_CALLS}
        if config.endpoint:
            options["label_selector"] = on_node(this_node())
        elif config.runs_on_cpus:
            options["scheduling_strategy"] = "SPREAD"
        # No CPU is reserved, or a node with few of them could not use all of its GPUs.
        actor: Any = ray.remote(ReplicaActor).options(num_cpus=0, **options).remote(self._timeouts)
        # Both calls are sent at once, so that the engine starts without waiting for the driver.
        calls = [actor.placed.remote(), actor.begin.remote(name, config)]
        return Member(name, self.model, actor, "pending", calls)

    def _admit(self, member: Member, ready: Ready) -> str:
        member.state = "serving"
        member.server = Server(member.name, member.actor, ready.ticket, ready.slots, ready.runtime)
        return self.note_ready(member.name, ready)

    def _lose(self, member: Member, error: BaseException) -> str:
        was_ready = member.state == "serving"
        self._remove([member])
        return self.note_loss(member.name, error, was_ready, member.is_inherited, len(self))

    def _remove(self, members: list[Member]) -> None:
        for member in members:
            self._members.remove(member)
            if member.state == "starting":
                self.note_unfinished(member.name, time.monotonic() - member.since)
            self._dismiss(member)

    def _dismiss(self, member: Member) -> None:
        """An engine's memory must be free before Ray hands its GPU to the next replica."""
        if member.state in ("pending", "starting"):
            ray.kill(member.actor)
        elif 0 < member.model.config.gpus < 1:
            # On a shared GPU an engine closes only between its neighbours' starts, of minutes each.
            member.actor.leave.remote()
        else:
            self._leaving.append(member.now("closing", member.actor.close.remote()))
