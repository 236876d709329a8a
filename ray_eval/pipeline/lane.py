"""One model's way through a run."""

import math
from collections.abc import Sequence
from concurrent.futures import Future

from ray_eval.core.errors import InfrastructureError, RayEvalError, explain
from ray_eval.core.progress import Progress
from ray_eval.job.backlog import Backlog
from ray_eval.job.ordering import Order
from ray_eval.job.placement import Capacity, least_batch, starts_in, worthwhile_replicas
from ray_eval.pipeline.board import Tally
from ray_eval.pipeline.cluster import unwrap
from ray_eval.pipeline.executor import progress_of
from ray_eval.pipeline.pool import Member, Pool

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
