"""One model's replicas, as the driver sees them: asked for, placed, started, lost, released."""

import itertools
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

import ray

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.job.models import Model
from ray_eval.pipeline.board import Roster, Server
from ray_eval.pipeline.cluster import on_driver_node, unwrap
from ray_eval.pipeline.generate import DEATHS_TO_SUSPECT
from ray_eval.pipeline.replica import Replica

# Replicas lost in a row, with no sample finished in between, before the model is given up.
# More than one sample can cause, so that a single bad row cannot stop a model.
_MAX_LOSSES = DEATHS_TO_SUSPECT + 3
_MAX_FAILED_STARTS = 3
_CLOSE_SECONDS = 30
_MAX_CALLS = 10_000

State = Literal["pending", "starting", "serving"]


@dataclass
class _Member:
    name: str
    actor: Any
    # The call whose end moves it on from its state.
    awaited: Any
    state: State = "pending"
    since: float = field(default_factory=time.monotonic)
    slots: int = 0


class Pool:
    def __init__(self, model: Model, say: Callable[[str], None]) -> None:
        self._model = model
        self._say: Callable[[str], None] = lambda event: say(f"{model.name}: {event}")
        self._members: list[_Member] = []
        self._numbers = itertools.count()
        self._losses = 0
        self._failed_starts = 0
        self.failure: RayEvalError | None = None
        # Known once a replica has started.
        self.start_seconds: float | None = None
        self.slots = 1
        self.versions: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._members)

    def count(self, state: State) -> int:
        return sum(member.state == state for member in self._members)

    def roster(self) -> Roster:
        serving = (member for member in self._members if member.state == "serving")
        servers = tuple(Server(member.name, member.actor, member.slots) for member in serving)
        return Roster(servers, str(self.failure or ""))

    def note_progress(self) -> None:
        self._losses = 0

    def resize(self, wanted: int) -> None:
        """Asks Ray for replicas, which is also what makes an autoscaler add nodes.

        One that has begun to start is kept, since its cost is already being paid.
        """
        while len(self) < wanted and not self.failure and self._may_start():
            self._members.append(self._request())
        for member in reversed(self._members.copy()):
            if len(self) > wanted and member.state == "pending":
                self._remove([member])

    def release(self) -> None:
        self._remove(self._members.copy())

    def poll(self, unreachable: Collection[str]) -> None:
        calls = [member.awaited for member in self._members]
        ended, _ = ray.wait(calls, num_returns=len(calls), timeout=0) if calls else ([], [])
        for member in [member for member in self._members if member.awaited in ended]:
            try:
                self._advance(member, ray.get(member.awaited))
            except ray.exceptions.RayError as error:
                self._lose(member, unwrap(error))
            if self.failure:
                self.release()
                return
        for member in [member for member in self._members if member.name in unreachable]:
            self._lose(member, ConnectionError("it cannot be reached"))

    def _request(self) -> _Member:
        config = self._model.config
        options: dict[str, Any] = {"num_gpus": config.gpus, "max_concurrency": _MAX_CALLS}
        if config.endpoint:
            options["label_selector"] = on_driver_node()
        elif config.runs_on_cpus:
            options["scheduling_strategy"] = "SPREAD"
        # No CPU is reserved: replicas could otherwise take them all, and starve the scorers.
        actor: Any = ray.remote(Replica).options(num_cpus=0, **options).remote()
        return _Member(f"replica-{next(self._numbers)}", actor, actor.placed.remote())

    def _advance(self, member: _Member, result: Any) -> None:
        if member.state == "pending":
            member.state, member.since = "starting", time.monotonic()
            member.awaited = member.actor.start.remote(self._model.config)
            return
        self.slots, self.versions = result
        self.start_seconds = time.monotonic() - member.since
        member.state, member.slots = "serving", self.slots
        member.awaited = member.actor.serve.remote()
        self._say(f"{member.name} is ready after {self.start_seconds:.0f} s")

    def _lose(self, member: _Member, error: BaseException) -> None:
        self._remove([member])
        ours = isinstance(error, RayEvalError)
        cause = " ".join(explain(error).split())
        self._losses += 1
        if ours and member.state == "starting":
            self._failed_starts += 1
            cause = f"cannot load: {cause}"
        if isinstance(error, InputError) and (member.state == "serving" or not self._members):
            self.failure = InputError(cause)
        elif not self._members and not self._may_start():
            self.failure = InfrastructureError(cause)
        self._say(f"given up: {cause}" if self.failure else f"{member.name} is lost: {cause}")

    def _may_start(self) -> bool:
        # A model that has never loaded would only fail the same way again.
        allowed = 1 if self.start_seconds is None else _MAX_FAILED_STARTS
        return self._failed_starts < allowed and self._losses < _MAX_LOSSES + len(self)

    def _remove(self, members: list[_Member]) -> None:
        # The GPU's memory must be free before Ray hands it to the next replica.
        closing = [member.actor.close.remote() for member in members if member.state == "serving"]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for member in members:
            ray.kill(member.actor)
            self._members.remove(member)
