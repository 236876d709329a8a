"""One model's way through a pass on Ray: its replicas, its stream and its scorer tasks."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import ray

from ray_eval.core.errors import InfrastructureError, RayEvalError, explain
from ray_eval.core.progress import Progress
from ray_eval.executor.base import progress_of
from ray_eval.executor.cluster import this_node, unwrap
from ray_eval.executor.ledger import Ledger, Tally
from ray_eval.executor.pool import Member, Pool
from ray_eval.executor.router import Server
from ray_eval.executor.score import Batch, score
from ray_eval.executor.workers import Workers
from ray_eval.plan.models import Capacity, least_batch, starts_in, worthwhile_replicas
from ray_eval.scorers.process import ScorerLimits
from ray_eval.store import cache
from ray_eval.store.runs import Run

if TYPE_CHECKING:
    from ray_eval.executor.stream import Stream

# However quick the engine, a replica needs a new process.
_SHORTEST_START = 5.0


class Lane:
    def __init__(self, run: Run, ledger: Ledger, pool: Pool, workers: Workers) -> None:
        self.ledger = ledger
        self.model = ledger.backlog.model
        self.pool = pool
        self.stream: Stream | None = None
        self.tally = Tally()
        # The samples that have a replica, or will need one.
        self.remaining = len(ledger.due())
        self._run = run
        self._workers = workers
        self._tasks: set[Future[None]] = set()
        self._takes_tasks = True
        # The tally when the present stream began.
        self._before = Tally()
        self._is_merged = False
        self._serving_seconds = 0.0
        self._replica_seconds = 0.0
        for batch in ledger.stored():
            self._score(batch)

    @property
    def needs_replicas(self) -> bool:
        return self.remaining > 0 and not self.pool.failure

    @property
    def all_started(self) -> bool:
        return bool(self.stream and self.stream.all_started)

    @property
    def ended(self) -> bool:
        return self._is_merged and not self._tasks

    def dry_replicas(self) -> list[Member]:
        serving = self.pool.members("serving")
        if not self.needs_replicas:
            return serving
        busy = self.stream.busy if self.stream and self.all_started else None
        return [] if busy is None else [it for it in serving if it.name not in busy]

    def home_of(self, member: Member) -> str | None:
        """Return where a replica's generate actor belongs, if that is known yet."""
        reaches = self._workers.reaches_store(member.node)
        return None if reaches is None else member.node if reaches else this_node()

    def advance(self, seconds: float) -> None:
        """Take in what the stream and the tasks have done in the last `seconds`."""
        if serving := len(self.pool.members("serving")):
            self._serving_seconds += seconds
            self._replica_seconds += seconds * serving
        if self.stream:
            self._follow(self.stream)
        self._check_tasks()
        if not (self.stream or self.needs_replicas or self._tasks or self._is_merged):
            # Only now, since the parts that scorers read go.
            self._is_merged = True
            for cell in self.ledger.asked_cells if self.ledger.generated else ():
                self._submit(cache.finish, self._run.store, self._run.id, cell)

    def direct(self, capacity: Capacity, lanes: Sequence["Lane"]) -> None:
        """Tell the stream of the replicas."""
        if self.stream:
            nodes: dict[str, list[Server]] = defaultdict(list)
            for member in self.pool.members("starting", "serving"):
                if home := self.home_of(member):
                    nodes[home] += filter(None, [member.server])
            given_up = str(self.pool.failure or "")
            self.stream.direct(dict(nodes), given_up, self.share(capacity, lanes))

    def worthwhile(self) -> int:
        """The replicas that the remaining work is worth: a guess, then by the measured pace."""
        start, order = max(self.pool.start_seconds or 0, _SHORTEST_START), self.ledger.order
        if not self._is_pace_known:
            starts = starts_in(order.tokens)
        else:
            done = order.share_of(self.tally.generated)
            starts = self._replica_seconds * (1 - done) / done / start
        return worthwhile_replicas(starts, self.remaining, self.pool.slots)

    def share(self, capacity: Capacity, lanes: Sequence["Lane"]) -> float:
        """The most samples for one replica to hold.

        One large GPU could take all of a small job at once, and leave the others nothing.
        """
        gpus, total = self.model.config.gpus, len(self.ledger.order.items)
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

    def progress(self) -> Progress:
        seconds, failure = self._serving_seconds, self.pool.failure
        return progress_of(self.ledger, self.tally, self._state(), seconds, failure)

    @property
    def _is_pace_known(self) -> bool:
        return self.tally.generated >= least_batch(self.pool.slots)

    def _follow(self, stream: "Stream") -> None:
        # Asked first, so that no receipt can come after the last have been taken.
        has_ended = stream.has_ended
        ledger, before = self.ledger, self._before
        for batch in ledger.receive(stream.take_receipts()):
            self._score(batch)
        generated, failed, tokens = stream.counts
        counts = before.generated + generated, before.failed + failed, before.tokens + tokens
        if (tally := ledger.tally(*counts)).generated > self.tally.generated:
            self.pool.note_progress()
        self.tally, self.remaining = tally, stream.unanswered
        if has_ended:
            self._end_stream(stream.outcome.exception())

    def _end_stream(self, error: BaseException | None) -> None:
        """What a fault has lost is left for another stream, unless this one got nowhere."""
        ledger, before = self.ledger, self._before
        self.stream, self.remaining = None, len(ledger.due())
        self._before = self.tally = ledger.tally(0, 0, self.tally.tokens)
        is_stuck = (ledger.generated, ledger.failed) == (before.generated, before.failed)
        error = error and unwrap(error)
        if self.remaining and (is_stuck or isinstance(error, RayEvalError)):
            self._fail("the stream failed", error or InfrastructureError("no receipt came."))
        if self.pool.failure:
            self.tally = replace(self.tally, failed=len(ledger.order.items) - ledger.generated)

    def _check_tasks(self) -> None:
        ended = {task for task in self._tasks if task.done()}
        self._tasks -= ended
        if error := next(filter(None, (task.exception() for task in ended)), None):
            self._fail("scoring failed", error)
            # Each of the others would wait for the store as long, and fail alike.
            self._takes_tasks = False
            self._tasks = {task for task in self._tasks if not task.cancel()}

    def _fail(self, what: str, error: BaseException) -> None:
        failure = InfrastructureError(f"{what}: {explain(error).splitlines()[0]}")
        self.pool.failure = self.pool.failure or failure

    def _score(self, batch: Batch) -> None:
        self._submit(score, batch, self._run, *self._scoring, here=self._runs_code)

    def _submit(self, function: Callable[..., object], *args: object, here: bool = False) -> None:
        if self._takes_tasks:
            self._tasks.add(self._workers.submit(function, *args, on_driver_node=here))

    @cached_property
    def _scoring(self) -> tuple[Any, Any]:
        backlog = self.ledger.backlog
        return ray.put(backlog.cells), ray.put(ScorerLimits.new(backlog.lost_by_scorer))

    @cached_property
    def _runs_code(self) -> bool:
        """Programs run only where the sandbox has been probed, which `run.json` records."""
        cells = self.ledger.backlog.cells.values()
        return any(cell.benchmark.scorer.probe_sandbox() for cell in cells)

    def _state(self) -> str:
        if self.ended:
            return "failed" if self.pool.failure else "done"
        if not self.needs_replicas:
            return "scoring"
        if serving := len(self.pool.members("serving")):
            return f"{serving} replica{'s' * (serving > 1)}"
        if self.pool.placed:
            return "loading"
        return "waiting for a GPU" if self.model.config.gpus else "waiting"
