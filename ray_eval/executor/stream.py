"""One model's Ray Data stream, which shards its blocks over a generate actor on each node."""

import logging
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.exceptions import RayError

from ray_eval.core.processes import in_background
from ray_eval.executor import generate_actor
from ray_eval.executor.blocks import Problems, cut
from ray_eval.executor.cluster import on_node, this_node
from ray_eval.executor.generate_actor import GenerateActor, Report, receipts_in
from ray_eval.executor.ledger import Ledger
from ray_eval.executor.rosters import Demand, servers_for
from ray_eval.executor.router import Roster, Server
from ray_eval.executor.writer import Receipt
from ray_eval.store.runs import Run

# One block whose samples are starting, and the next.
_BLOCKS_IN_HAND = 2
_RESTARTS = 3
_OTHER_NODES = 3
_REPORT_SECONDS = 0.25
# No actor is taken for frozen sooner, since its start may take this many seconds.
_LEAST_SILENCE = 30


def configure() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.raise_original_map_exception = True
    # Otherwise each open block has a thread that polls the process's memory.
    context.memory_usage_poll_interval_s = None
    # Waiting for a GPU, or for a very long reply, is no stall.
    context.execution_no_progress_timeout_s = -1
    context.issue_detectors_config.detectors = []
    # Ray Data's log file still gets everything.
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)
    # The only way to place each actor. Ray 2.64 drops it, hence the bound on Ray's version.
    warnings.filterwarnings("ignore", message=".*ray_remote_args")
    warnings.filterwarnings("ignore", message="The m..imum number of concurrent")


@dataclass(eq=False)
class _Actor:
    """A generate actor, as the driver sees it."""

    # The node whose replicas it feeds. It starts there, and restarts there if the node lives.
    node: str
    name: str = field(default_factory=lambda: f"generate-{uuid.uuid4().hex}")
    handle: Any = None
    report: Report = field(default_factory=Report)
    # The call that is open, and when the last one began.
    call: Any = None
    called_at: float = 0
    # The roster that it has, and the blocks that it lost in a restart.
    roster: Roster | None = None
    lost: list[pa.Table] = field(default_factory=list)
    has_ended: bool = False

    def send(self, *arguments: object) -> Any:
        """Ray would print a warning for each call that it tried again."""
        call = self.handle.__ray_call__.options(max_task_retries=0)
        return call.remote(generate_actor.call, *arguments)

    def find(self) -> bool:
        """Ray Data keeps its actors to itself, so this one is looked up by its name."""
        if self.handle is None:
            with suppress(ValueError):
                self.handle = ray.get_actor(self.name)
        return self.handle is not None


@dataclass(frozen=True)
class Source:
    """What all of a pass's streams read."""

    run: Run
    problems: Problems
    # Ray's reference to the problems' table.
    table: Any
    # An actor that is silent for this long is restarted.
    stall_seconds: float


class Stream:
    """Asks whatever the ledger has due. It starts with an actor on `node`, and may need `nodes`."""

    def __init__(self, source: Source, ledger: Ledger, node: str, nodes: int) -> None:
        self._source, self._ledger = source, ledger
        self._blocks = list(cut(ledger.order, ledger.due(), nodes))
        self._size = sum(map(len, self._blocks))
        self._starts = np.array([block[0] for block in self._blocks])
        self._driver = this_node()
        self._actors = [_Actor(node)]
        self._receipts: deque[list[Receipt]] = deque()
        # These outlast a restart: the first two by block, and the last by process.
        self._generated: dict[int, int] = {}
        self._failed: dict[int, int] = {}
        self._tokens: dict[str, int] = {}
        self._is_stopped = False
        is_retry = bool(ledger.generated or ledger.failed)
        self.outcome = in_background(lambda: self._run(is_retry))

    @property
    def counts(self) -> tuple[int, int, int]:
        """The samples that have a reply, those that have failed, and the tokens."""
        generated, failed, tokens = self._generated, self._failed, self._tokens
        return sum(generated.values()), sum(failed.values()), sum(tokens.values())

    @property
    def unanswered(self) -> int:
        return self._size - sum(self.counts[:2])

    @property
    def has_ended(self) -> bool:
        return self.outcome.done() and not any(actor.call for actor in self._actors)

    @property
    def all_started(self) -> bool:
        """Whether no sample waits, so that another replica would get none."""
        return not self._has_more_blocks and not any(it.report.waiting for it in self._living)

    @property
    def busy(self) -> set[str] | None:
        """The replicas that have a sample.

        This is None once the last actor has ended, since another stream may have to ask again.
        """
        living = self._living
        return {name for actor in living for name in actor.report.loads} if living else None

    @property
    def unreachable(self) -> set[str]:
        return {name for actor in self._actors for name in actor.report.unreachable}

    def take_receipts(self) -> list[Receipt]:
        """Hear the actors that have answered, and return all receipts that have come."""
        calls = {actor.call: actor for actor in self._actors if actor.call}
        for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0] if calls else ():
            self._hear(calls[call])
        receipts = [it for _ in range(len(self._receipts)) for it in self._receipts.popleft()]
        # An actor can take its last block, finish it and be ended between two reports.
        numbers = self._starts.searchsorted([it.place for it in receipts], side="right") - 1
        self._generated = dict.fromkeys(np.unique(numbers).tolist(), 0) | self._generated
        return receipts

    def direct(self, nodes: Mapping[str, Collection[Server]], given_up: str, share: float) -> None:
        """Have an actor for each of the nodes, and tell each one its replicas."""
        if self.outcome.done():
            return
        if self._has_more_blocks:
            self._add_actors(nodes)
        actors = self._living
        demands = [Demand(it.node, it.report.waiting, it.report.loads) for it in actors]
        servers = servers_for(demands, nodes, has_more_blocks=self._has_more_blocks)
        for actor, own in zip(actors, servers, strict=True):
            self._tell(actor, Roster(own, given_up, share))

    def stop(self) -> None:
        """End the actors that exist so far, and with them the stream."""
        self._is_stopped = True
        for actor in self._living:
            if actor.find():
                actor.send("stop")

    @property
    def _living(self) -> list[_Actor]:
        return [actor for actor in self._actors if not actor.has_ended]

    @property
    def _has_more_blocks(self) -> bool:
        return len(self._generated) < len(self._blocks)

    def _add_actors(self, nodes: Collection[str]) -> None:
        for node in set(nodes) - {actor.node for actor in self._actors}:
            # One whose node is gone takes on the new one, or each lost node would leave an actor.
            if homeless := next((it for it in self._living if it.node not in nodes), None):
                homeless.node = node
            else:
                self._actors.append(_Actor(node))

    def _tell(self, actor: _Actor, roster: Roster) -> None:
        is_news = roster != actor.roster
        is_due = is_news or time.monotonic() - actor.called_at > _REPORT_SECONDS
        if actor.call:
            # A frozen actor would never hear that its model has been given up.
            limit = 0 if roster.given_up else self._source.stall_seconds
            if time.monotonic() - actor.called_at > max(limit, _LEAST_SILENCE):
                ray.kill(actor.handle, no_restart=False)
                actor.called_at = time.monotonic()
        elif is_due and actor.find():
            actor.call = actor.send("report", roster if is_news else None, actor.lost)
            actor.called_at, actor.roster, actor.lost = time.monotonic(), roster, []

    def _hear(self, actor: _Actor) -> None:
        call, actor.call = actor.call, None
        try:
            report, receipts = ray.get(call)
        except RayError:
            # It is being restarted, unless Ray Data has ended it for want of blocks.
            actor.handle = actor.roster = None
            actor.has_ended = not actor.find()
            return
        if actor.report.process not in ("", report.process):
            # Ray Data tries again only the blocks whose calls were open.
            lost = [it for it in actor.report.generated if len(self._ledger.due(self._blocks[it]))]
            actor.roster, actor.lost = None, [*map(self._block, lost)]
            # They count as waiting from now on, or their replicas would be taken for dry.
            report = replace(report, waiting=report.waiting + sum(map(len, actor.lost)))
            self._generated |= dict.fromkeys(lost, 0)
            self._failed |= dict.fromkeys(lost, 0)
        actor.report = report
        self._generated |= report.generated
        self._failed |= report.failed
        self._tokens[report.process] = report.tokens
        self._receipts.append(receipts)

    def _block(self, number: int) -> pa.Table:
        order, cells = self._ledger.order, list(self._ledger.backlog.cells)
        return self._source.problems.block(number, order, self._blocks[number], cells)

    def _run(self, is_retry: bool) -> None:
        source = self._source
        stage: Any = GenerateActor
        # `from_arrow` would ask Ray for a CPU to look at each block, which the head may not offer.
        dataset = ray.data.from_blocks([*map(self._block, range(len(self._blocks)))]).map_batches(
            stage,
            fn_constructor_args=(source.run, self._ledger.backlog.cells, source.table, is_retry),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                size=1,
                max_tasks_in_flight_per_actor=_BLOCKS_IN_HAND,
                # One more call may be the driver's.
                max_concurrent_calls_per_actor=_BLOCKS_IN_HAND + 1,
                enable_true_multi_threading=True,
            ),
            num_cpus=0,
            max_restarts=_RESTARTS,
            # Until Ray finds that a node is gone, it counts every try to reach the actor.
            max_task_retries=-1,
            ray_remote_args_fn=self._next_options,
        )
        dataset.context.custom_execution_callback_classes = [_SizedPool]
        _SizedPool.starting.size = lambda: len(self._actors)
        for bundle in dataset.iter_internal_ref_bundles():
            self._receipts += map(receipts_in, ray.get(bundle.block_refs))

    def _next_options(self) -> dict[str, Any]:
        """Return the options of the first actor that Ray Data has yet to start."""
        if self._is_stopped:
            raise InterruptedError("the job has stopped")
        actor = next(
            (it for it in self._actors if not (it.has_ended or it.find())), self._actors[-1]
        )
        # If its node dies, it goes to another that is known to reach the store.
        others = [it.node for it in self._actors if it is not actor][-_OTHER_NODES:]
        fallback = [{"label_selector": on_node(it)} for it in (*others[::-1], self._driver)]
        return {
            "name": actor.name,
            "label_selector": on_node(actor.node),
            "fallback_strategy": fallback,
        }


class _SizedPool(ExecutionCallback):
    """Nodes come while a stream runs, and Ray Data has no public way to size a running pool."""

    # The thread that starts a stream leaves here the function that gives its pool's size.
    starting = threading.local()

    def before_execution_starts(self, executor: Any) -> None:
        for operator in executor._topology:
            for pool in operator.get_autoscaling_actor_pools():
                pool.min_size = pool.max_size = self.starting.size
