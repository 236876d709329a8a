"""One model's replicas and its progress through a run, as the driver sees them."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal

import ray

from ray_eval.config.job import Timeouts
from ray_eval.core.errors import InfrastructureError, RayEvalError, explain
from ray_eval.core.progress import Progress
from ray_eval.core.results import duration
from ray_eval.executor.actors import ReplicaActor
from ray_eval.executor.base import ReplicaLog, progress_of
from ray_eval.executor.cluster import on_driver_node, unwrap
from ray_eval.executor.replica import CLOSE_SECONDS, Ready, can_follow
from ray_eval.executor.router import Roster, Server, Tally
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.models import Capacity, PlacedModel, least_batch, starts_in, worthwhile_replicas
from ray_eval.plan.order import Order
from ray_eval.store.cache import SwapResult

_REPORT_SLACK = 10
_MAX_CALLS = 10_000

State = Literal["pending", "starting", "serving"]


@dataclass(eq=False)
class Member:
    name: str
    model: PlacedModel
    actor: Any
    state: State
    # The calls whose ends move it on from its state.
    awaited: list[Any]
    # When it came to its state, or while it serves, when it last reported.
    since: float = field(default_factory=time.monotonic)
    server: Server | None = None
    # Whether it has served another model before.
    is_inherited: bool = False
    # The model that it has been told to fetch, as the one likely to follow.
    heir: str | None = None

    def can_serve(self, model: PlacedModel) -> bool:
        return can_follow(self.model.config, model.config)

    def prepare_for(self, model: PlacedModel) -> None:
        self.heir = model.name
        self.actor.prepare.remote(model.config)


class Pool(ReplicaLog):
    def __init__(self, model: PlacedModel, timeouts: Timeouts) -> None:
        super().__init__(model, timeouts)
        self._members: list[Member] = []

    def __len__(self) -> int:
        return len(self._members)

    @property
    def placed(self) -> int:
        return len(self) - len(self.members("pending"))

    def members(self, state: State) -> list[Member]:
        return [member for member in self._members if member.state == state]

    def roster(self, share: float) -> Roster:
        servers = tuple(member.server for member in self._members if member.server)
        return Roster(servers, str(self.failure or ""), share)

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
        name = self.new_name()
        switch = member.actor.switch.remote(name, self.model.config, verdicts)
        self._members.append(
            Member(name, self.model, member.actor, "starting", [switch], is_inherited=True)
        )

    def give_up(self, members: Iterable[Member]) -> list[Member]:
        """Take serving replicas out of the pool, and return those that can serve again."""
        rested = []
        for member in members:
            try:
                self.times[member.name] = ray.get(member.actor.rest.remote(), timeout=CLOSE_SECONDS)
            except ray.exceptions.RayError as error:
                if isinstance(error, TimeoutError):
                    ray.kill(member.actor)
                self._remove([member])
            else:
                self._members.remove(member)
                rested.append(member)
        return rested

    def release(self) -> None:
        dismiss(self.give_up(self.members("serving")))
        self._remove(self._members.copy())

    def poll(self, unreachable: Collection[str], say: Callable[[str], None]) -> list[SwapResult]:
        """Return what trials of swapping have shown."""
        calls = [member.awaited[0] for member in self._members]
        ended, _ = ray.wait(calls, num_returns=len(calls), timeout=0) if calls else ([], [])
        verdicts: list[SwapResult] = []
        for member in [member for member in self._members if member.awaited[0] in ended]:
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
                member.state = "starting"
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
            options["label_selector"] = on_driver_node()
        elif config.runs_on_cpus:
            options["scheduling_strategy"] = "SPREAD"
        # No CPU is reserved: replicas could otherwise take them all, and starve the scorers.
        actor: Any = ray.remote(ReplicaActor).options(num_cpus=0, **options).remote(self._timeouts)
        # Both calls are sent at once, so that the engine starts without waiting for the driver.
        calls = [actor.placed.remote(), actor.begin.remote(name, config)]
        return Member(name, self.model, actor, "pending", calls)

    def _admit(self, member: Member, ready: Ready) -> str:
        member.state = "serving"
        member.server = Server(member.name, member.actor, ready.ticket, ready.slots, ready.runtime)
        return self.note_ready(member.name, ready)

    def _lose(self, member: Member, error: BaseException) -> str:
        self._remove([member])
        was_ready = member.state == "serving"
        return self.note_loss(member.name, error, was_ready, member.is_inherited, len(self))

    def _remove(self, members: list[Member]) -> None:
        dismiss(members)
        for member in members:
            self._members.remove(member)
            if member.state == "starting":
                self.note_unfinished(member.name, time.monotonic() - member.since)


def dismiss(members: Collection[Member]) -> None:
    """An engine's memory must be free before Ray hands its GPU to the next replica."""
    serving = [member for member in members if member.state == "serving"]
    # On a shared GPU an engine closes only between its neighbours' starts, which take minutes.
    sharing = [member for member in serving if 0 < member.model.config.gpus < 1]
    for member in sharing:
        member.actor.leave.remote()
    if closing := [member.actor.close.remote() for member in serving if member not in sharing]:
        ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
    for member in members:
        if member not in sharing:
            ray.kill(member.actor)


# However quick the engine, a replica needs a new process.
_SHORTEST_START = 5.0


class Lane:
    def __init__(self, backlog: Backlog, order: Order, pool: Pool) -> None:
        self.backlog = backlog
        self.model = backlog.model
        self.order = order
        self.pool = pool
        self.stream: Future[None] | None = None
        self.tally = Tally()
        self._serving_seconds = 0.0
        self._replica_seconds = 0.0

    @property
    def remaining(self) -> int:
        return len(self.order.items) - self.tally.generated - self.tally.failed

    @property
    def needs_replicas(self) -> bool:
        return self.remaining > 0 and not self.pool.failure and not self.ended

    @property
    def ended(self) -> bool:
        if self.stream:
            return self.stream.done()
        return not self.backlog.to_score and (self.remaining == 0 or bool(self.pool.failure))

    def dry_replicas(self) -> list[Member]:
        serving = self.pool.members("serving")
        return [it for it in serving if it.name in self.tally.dry or not self.needs_replicas]

    def observe(self, tally: Tally, seconds: float) -> None:
        if tally.generated > self.tally.generated:
            self.pool.note_progress()
        self.tally = tally
        if serving := len(self.pool.members("serving")):
            self._serving_seconds += seconds
            self._replica_seconds += seconds * serving

    def worthwhile(self) -> int:
        """The replicas that the remaining work is worth: a guess, then by the measured pace."""
        start = max(self.pool.start_seconds or 0, _SHORTEST_START)
        if not self._is_pace_known:
            starts = starts_in(self.order.tokens)
        else:
            done = self.order.share_of(self.tally.generated)
            starts = self._replica_seconds * (1 - done) / done / start
        return worthwhile_replicas(starts, self.remaining, self.pool.slots)

    def share(self, capacity: Capacity, lanes: Sequence["Lane"]) -> float:
        """The most samples for one replica to hold.

        One large GPU could take all of a small job at once, and leave the others nothing.
        """
        gpus, total = self.model.config.gpus, len(self.order.items)
        others = (it.model for it in lanes if it is not self and it.needs_replicas)
        spare = capacity.gpus - sum((it.spec.replicas or 1) * it.config.gpus for it in others)
        likely = self.worthwhile() if self._is_pace_known else math.inf
        replicas = min(
            self.model.spec.replicas or likely,
            min(capacity.replicas(gpus), spare / gpus) if gpus else 1,
            total // least_batch(self.pool.slots),
        )
        replicas = max(math.floor(replicas), self.pool.placed)
        return math.ceil(total / replicas) if replicas > 1 else math.inf

    @property
    def _is_pace_known(self) -> bool:
        return self.tally.generated >= least_batch(self.pool.slots)

    def progress(self) -> Progress:
        failure = self.failure() if self.ended else self.pool.failure
        seconds = self._serving_seconds
        return progress_of(self.backlog, self.order, self.tally, self._state(), seconds, failure)

    def failure(self) -> RayEvalError | None:
        if self.pool.failure or not self.stream or not (error := self.stream.exception()):
            return self.pool.failure
        return InfrastructureError(f"the stream failed: {explain(unwrap(error)).splitlines()[0]}")

    def _state(self) -> str:
        if self.ended:
            return "failed" if self.failure() else "done"
        if not self.needs_replicas:
            return "scoring"
        if serving := len(self.pool.members("serving")):
            return f"{serving} replica{'s' * (serving > 1)}"
        if self.pool.placed:
            return "loading"
        return "waiting for a GPU" if self.model.config.gpus else "waiting"
