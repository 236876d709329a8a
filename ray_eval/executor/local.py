"""Runs a job in this process, one model at a time, with the stages and the replica that Ray runs.

Methods and engines share an event loop in a thread of its own, and scorers have the calling
thread, so that a plug-in finds what it would find on a worker.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import takewhile

from ray_eval.config.job import Timeouts
from ray_eval.core.cell import GenerationResult
from ray_eval.core.errors import InfrastructureError, RayEvalError
from ray_eval.core.processes import InCaller, reaping, run_async
from ray_eval.core.progress import Progress, ProgressReporter
from ray_eval.engines.base import EngineConfig
from ray_eval.executor import blocks
from ray_eval.executor.base import Deadline, Executor, Outcome, ReplicaLog, outcome_of, progress_of
from ray_eval.executor.replica import CLOSE_SECONDS, Ready, Replica, can_follow
from ray_eval.executor.router import Roster, Server
from ray_eval.executor.stages import Generate, merge_parts, score_attempts
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.models import Capacity
from ray_eval.plan.order import Order
from ray_eval.scorers.process import ScorerLimits
from ray_eval.store import Store, cache
from ray_eval.store.cache import add_swap_result, read_swap_results
from ray_eval.store.runs import Run

_TICK_SECONDS = 0.1


class LocalExecutor(Executor):
    def _carry_out(
        self, run: Run, work: Sequence[tuple[Backlog, Order]], reporter: ProgressReporter
    ) -> list[Outcome]:
        async def in_turn(in_caller: InCaller) -> list[Outcome]:
            host = _Host(run.store, self._timeouts)
            turns = [_Turn(run, *it, host, reporter, in_caller) for it in work]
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

        configs = [backlog.model.config for backlog, order in work if order.items]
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
        self,
        run: Run,
        backlog: Backlog,
        order: Order,
        host: _Host,
        reporter: ProgressReporter,
        in_caller: InCaller,
    ) -> None:
        self._run, self._backlog, self._order = run, backlog, order
        self._host, self._reporter, self._in_caller = host, reporter, in_caller
        self._log = ReplicaLog(backlog.model, host.timeouts)
        self._stage = Generate(run, backlog.cells, len(order.items), order.repeated)
        self._terms = ScorerLimits.new(backlog.lost_by_scorer)
        self._state = "waiting"

    async def take(self, deadline: Deadline) -> None:
        """Return once every row is scored, or the model has been given up."""
        self._state = "scoring"
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._score_stored())
                if self._order.items:
                    serving = tasks.create_task(self._serve_until(deadline))
                    await self._generate_and_score()
                    serving.cancel()
        finally:
            # An interrupted run keeps the replies that were waiting to be written.
            await self._stage.writer.close()
        await asyncio.to_thread(merge_parts, self._run, self._backlog)
        self._state = "failed" if self._log.failure else "done"

    def progress(self) -> Progress:
        seconds = sum(it.generating_seconds for it in self._log.times.values())
        tally, failure = self._stage.tally, self._log.failure
        return progress_of(self._backlog, self._order, tally, self._state, seconds, failure)

    def outcome(self) -> Outcome:
        return outcome_of(self._backlog, self._log, self._log.failure)

    async def _generate_and_score(self) -> None:
        room = asyncio.Semaphore(blocks.OPEN_BLOCKS)

        async def score(attempts: Awaitable[list[GenerationResult]]) -> None:
            await self._score(await attempts)
            room.release()

        rows = max(blocks.block_rows(self._order), blocks.SCORER_ROWS)
        async with asyncio.TaskGroup() as tasks:
            for block in blocks.fresh_blocks(self._order, rows):
                await room.acquire()
                await self._stage.router.short_line()
                tasks.create_task(score(await self._stage.start(block)))

    async def _score_stored(self) -> None:
        for block in blocks.stored_blocks(self._backlog):
            await self._score(await asyncio.to_thread(cache.attempts, self._run.store, block))

    async def _score(self, attempts: Iterable[GenerationResult]) -> None:
        arguments = attempts, self._run, self._backlog.cells, self._terms
        await self._in_caller(partial(score_attempts, *arguments, local=True))

    async def _serve_until(self, deadline: Deadline) -> None:
        """Give the model up at the deadline, or once it has lost too many replicas."""
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(self._serve())
            while not (serving.done() or deadline.has_passed):
                await asyncio.wait([serving], timeout=_TICK_SECONDS)
            serving.cancel()
        self._state = "scoring"
        if self._stage.unanswered:
            self._log.failure = self._log.failure or InfrastructureError(deadline.cause)
        self._stage.router.update(Roster(given_up=str(self._log.failure or "")))

    async def _serve(self) -> None:
        """Start one replica after another, for as long as there is something to generate."""
        log, generated = self._log, 0
        while self._stage.unanswered and not log.failure:
            name, is_inherited = log.new_name(), self._host.can_pass_to(log.model.config)
            try:
                await self._serve_with(name)
            except RayEvalError as error:
                await self._host.close()
                if self._stage.tally.generated > generated:
                    generated = self._stage.tally.generated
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
            while self._stage.unanswered:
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
