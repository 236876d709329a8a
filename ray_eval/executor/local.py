"""Runs a job in this process, one model at a time, with the stages and the replica that Ray runs.

Methods and engines share an event loop in a thread of its own, and scorers have the calling
thread, so that a plug-in finds what it would find on a worker.
"""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import takewhile

from ray_eval.config.job import Timeouts
from ray_eval.core.errors import InfrastructureError, RayEvalError
from ray_eval.core.processes import InCaller, reaping, run_async
from ray_eval.core.progress import Progress, ProgressReporter
from ray_eval.engines.base import EngineConfig
from ray_eval.executor import blocks
from ray_eval.executor.base import Deadline, Executor, Outcome, ReplicaLog, outcome_of, progress_of
from ray_eval.executor.generate import Generate, Row
from ray_eval.executor.ledger import Ledger
from ray_eval.executor.replica import CLOSE_SECONDS, Ready, Replica, can_follow
from ray_eval.executor.router import Roster, Server
from ray_eval.executor.score import Batch, score
from ray_eval.plan.models import Capacity
from ray_eval.scorers.process import ScorerLimits
from ray_eval.store import Store, cache, in_parallel
from ray_eval.store.runs import Run
from ray_eval.store.swaps import add_swap_result, read_swap_results

_TICK_SECONDS = 0.1
# The next block is started once no more samples than this wait for the replica.
_SHORT_LINE = 64
_MERGES_AT_ONCE = 4


class LocalExecutor(Executor):
    def _carry_out(
        self, run: Run, work: Sequence[Ledger], reporter: ProgressReporter
    ) -> list[Outcome]:
        async def in_turn(in_caller: InCaller) -> list[Outcome]:
            host = _Host(run.store, self._timeouts)
            turns = [_Turn(run, it, host, reporter, in_caller) for it in work]
            try:
                for turn in turns:
                    async with asyncio.TaskGroup() as tasks:
                        taking = tasks.create_task(turn.take(self.deadline))
                        while not taking.done():
                            await asyncio.wait([taking], timeout=_TICK_SECONDS)
                            reporter.update([it.progress() for it in turns])
            finally:
                await host.close()
            return [turn.outcome() for turn in turns]

        configs = [it.backlog.model.config for it in work if it.order.items]
        may_start_processes = any(it.engine == "vllm" or it.plugin for it in configs)
        with reaping() if may_start_processes else nullcontext():
            return run_async(in_turn, reporter.say)


class _Host:
    """Holds the one replica, which goes on to the next model if it can."""

    def __init__(self, store: Store, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self._store = store
        self._held: tuple[Replica, EngineConfig] | None = None
        self._closing: asyncio.Task[None] | None = None

    def can_pass_to(self, config: EngineConfig) -> bool:
        return bool(self._held and can_follow(self._held[1], config))

    async def start(self, name: str, config: EngineConfig) -> tuple[Replica, Ready]:
        if self._held and self.can_pass_to(config):
            replica = self._held[0]
            verdicts = await asyncio.to_thread(read_swap_results, self._store)
            starting = replica.switch(name, config, verdicts)
        else:
            await self.close()
            replica = Replica(self.timeouts)
            starting = replica.begin(name, config)
        self._held = replica, config
        ready = await starting
        if ready.switch.result:
            await asyncio.to_thread(add_swap_result, self._store, ready.switch.result)
        return replica, ready

    async def close(self) -> None:
        """Return once the engine's memory is free, even if an earlier call was cancelled."""
        if self._held:
            self._closing, self._held = asyncio.create_task(self._held[0].close()), None
        if self._closing:
            with suppress(Exception):
                await asyncio.wait_for(asyncio.shield(self._closing), CLOSE_SECONDS)
            self._closing = None


class _Turn:
    """One model's way through a run."""

    def __init__(
        self, run: Run, ledger: Ledger, host: _Host, reporter: ProgressReporter, in_caller: InCaller
    ) -> None:
        self._run, self._ledger, self._backlog = run, ledger, ledger.backlog
        self._host, self._reporter, self._in_caller = host, reporter, in_caller
        self._log = ReplicaLog(ledger.backlog.model, host.timeouts)
        self._stage = Generate(run, ledger.backlog.cells)
        self._limits = ScorerLimits.new(ledger.backlog.lost_by_scorer)
        self._places = ledger.due()
        self._state = "waiting"

    async def take(self, deadline: Deadline) -> None:
        """Return once every row is scored, or the model has been given up."""
        self._state = "scoring"
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._score(self._ledger.stored()))
                if self._unanswered:
                    serving = tasks.create_task(self._serve_until(deadline))
                    generating = tasks.create_task(self._generate())
                    while not generating.done():
                        await asyncio.wait([generating], timeout=_TICK_SECONDS)
                        batches = self._ledger.receive(self._stage.writer.take_receipts())
                        tasks.create_task(self._score(batches))
                    serving.cancel()
        finally:
            await self._stage.close()
        finish = partial(cache.finish, self._run.store, self._run.id)
        await asyncio.to_thread(in_parallel, finish, self._ledger.asked_cells, _MERGES_AT_ONCE)
        self._state = "failed" if self._log.failure else "done"

    def progress(self) -> Progress:
        seconds = sum(it.generating_seconds for it in self._log.times.values())
        stage = self._stage
        tally = self._ledger.tally(stage.generated.total(), stage.failed.total(), stage.tokens)
        return progress_of(self._ledger, tally, self._state, seconds, self._log.failure)

    def outcome(self) -> Outcome:
        return outcome_of(self._backlog, self._log, self._log.failure)

    @property
    def _unanswered(self) -> int:
        return len(self._places) - self._stage.generated.total() - self._stage.failed.total()

    async def _generate(self) -> None:
        stage, order = self._stage, self._ledger.order
        for number, places in enumerate(blocks.cut(order, self._places, nodes=1)):
            stage.start(number, [Row(it, order.items[it], order.families[it]) for it in places])
            await stage.until(lambda: stage.waiting <= _SHORT_LINE)
        await stage.until(lambda: stage.is_done)

    async def _score(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            arguments = batch, self._run, self._backlog.cells, self._limits
            await self._in_caller(partial(score, *arguments, local=True))

    async def _serve_until(self, deadline: Deadline) -> None:
        """Give the model up at the deadline, or once it has lost too many replicas."""
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(self._serve())
            while not (serving.done() or deadline.has_passed):
                await asyncio.wait([serving], timeout=_TICK_SECONDS)
            serving.cancel()
        self._state = "scoring"
        if self._unanswered:
            self._log.failure = self._log.failure or InfrastructureError(deadline.cause)
        self._stage.router.update(Roster(given_up=str(self._log.failure or "")))

    async def _serve(self) -> None:
        """Start one replica after another, for as long as there is something to generate."""
        log, generated = self._log, 0
        while self._unanswered and not log.failure:
            name, is_inherited = log.new_name(), self._host.can_pass_to(log.model.config)
            try:
                await self._serve_with(name)
            except RayEvalError as error:
                await self._host.close()
                if self._stage.generated.total() > generated:
                    generated = self._stage.generated.total()
                    log.note_progress()
                was_ready = log.times[name].start != "unfinished"
                self._say(log.note_loss(name, error, was_ready, is_inherited, others=0))

    async def _serve_with(self, name: str) -> None:
        replica, ready = await self._start(name)
        self._say(self._log.note_ready(name, ready))
        self._state = "generating"
        server = Server(name, replica, ready.ticket, ready.slots, ready.runtime)
        self._stage.router.update(Roster((server,)))
        try:
            while self._unanswered:
                self._log.times[name] = await replica.serve()
        finally:
            self._stage.router.update(Roster())
            try:
                self._log.times[name] = await asyncio.wait_for(replica.rest(), CLOSE_SECONDS)
            except (RayEvalError, TimeoutError):
                await self._host.close()

    async def _start(self, name: str) -> tuple[Replica, Ready]:
        log, began, self._state = self._log, time.monotonic(), "loading"
        try:
            async with asyncio.timeout(self._host.timeouts.start):
                return await self._host.start(name, log.model.config)
        except BaseException as error:
            log.note_unfinished(name, time.monotonic() - began)
            if not isinstance(error, TimeoutError):
                raise
            # Its thread cannot be ended, so another try would load a second copy.
            log.failure = InfrastructureError(f"cannot load: {log.overdue_start}")
            raise InfrastructureError(log.overdue_start) from None

    def _say(self, event: str) -> None:
        self._reporter.say(f"{self._log.model.name}: {event}")


def this_machine(*, local: bool) -> Capacity:
    gpus = _installed()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA ignores the list from the first entry that names no device, such as -1.
        gpus = min(gpus, len([*takewhile(_names_a_device, visible.split(","))]))
    return Capacity((gpus,) if gpus else (), local=local)


def _names_a_device(entry: str) -> bool:
    return entry.strip().isdigit() or entry.strip().startswith(("GPU-", "MIG-"))


def _installed() -> int:
    import pynvml  # A cluster's nodes need not have it

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return 0
    try:
        return int(pynvml.nvmlDeviceGetCount())
    finally:
        pynvml.nvmlShutdown()
