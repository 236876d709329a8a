"""The two stages that a sample goes through: generating and storing its reply, and scoring it."""

import asyncio
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from ray_eval.core.cell import Cell, CellName, GenerationResult, Grade, Status, WorkItem
from ray_eval.core.errors import InputError, explain
from ray_eval.core.generation import Generation
from ray_eval.core.keys import repeat_seed
from ray_eval.engines.base import EngineDiedError
from ray_eval.executor.blocks import unpack
from ray_eval.executor.router import Answer, Line, Request, Router, Server, Tally
from ray_eval.methods import running
from ray_eval.plan.backlog import Backlog
from ray_eval.scorers.grading import grade
from ray_eval.scorers.process import ScorerLimits, ScorerProcess
from ray_eval.store import cache, in_parallel, samples
from ray_eval.store.runs import Run

FLUSH_SECONDS = 2.0
# So that a run which is cut off leaves few parts to read, however long it went on.
_FLUSHES_TO_MERGE = 32
_MERGES_AT_ONCE = 4


class ReplyWriter:
    def __init__(self, run: Run, cells: Mapping[CellName, Cell]) -> None:
        self._run = run
        self._cells = cells
        self._gathered: dict[CellName, list[Generation]] = defaultdict(list)
        self._flushes: dict[CellName, asyncio.Task[None]] = {}
        # Also those that have stopped gathering, and are being written.
        self._unfinished: set[asyncio.Task[None]] = set()
        self._written: Counter[CellName] = Counter()
        # A store that refused one merge would get another copy of the replies from each.
        self._merges = True
        self._hurried = asyncio.Event()

    async def store(self, cell: CellName, generation: Generation) -> None:
        """Return once the generation is in the store."""
        self._gathered[cell].append(generation)
        if cell not in self._flushes:
            self._flushes[cell] = flush = asyncio.create_task(self._flush(cell))
            self._unfinished.add(flush)
            flush.add_done_callback(self._unfinished.discard)
        await asyncio.shield(self._flushes[cell])

    def hurry(self) -> None:
        """Stop waiting for more replies before each write, since none are coming."""
        self._hurried.set()

    async def close(self) -> None:
        self.hurry()
        await asyncio.gather(*self._unfinished, return_exceptions=True)

    async def _flush(self, cell: CellName) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hurried.wait(), FLUSH_SECONDS)
        del self._flushes[cell]
        part = self._gathered.pop(cell)
        place = (self._run.store, self._run.id, self._cells[cell])
        await asyncio.to_thread(cache.write_part, *place, part)
        self._written[cell] += 1
        if self._merges and self._written[cell] % _FLUSHES_TO_MERGE == 0:
            self._merges = await asyncio.to_thread(cache.compact, *place)


def merge_parts(run: Run, backlog: Backlog) -> None:
    """Merge the model's replies. Its rows must be scored, since parts that scorers read go."""
    # The cells of a sweep have their parts in common.
    cells = {cell.key: cell for cell in backlog.cells.values() if backlog.to_generate}
    in_parallel(partial(cache.compact, run.store, run.id), cells.values(), _MERGES_AT_ONCE)


# A replica that dies before it has finished a sample may have been killed by one that it held.
# Samples that have seen this many such deaths go on one at a time, to find out which.
DEATHS_TO_SUSPECT = 2


class Generate:
    """For `total` items of one model. `repeated` has the keys that several of them share."""

    def __init__(
        self, run: Run, cells: Mapping[CellName, Cell], total: int, repeated: Collection[str]
    ) -> None:
        self.router = Router()
        self.tally = Tally()
        self.writer = ReplyWriter(run, cells)
        self._cells = cells
        self._total = total
        self._lines: dict[str, Line] = {}
        self._productive: set[str] = set()
        self._one_suspect = asyncio.Lock()
        self._repeated = repeated
        # The one attempt that is made at each repeated key, and how many other items wait for one.
        self._shared: dict[str, asyncio.Task[GenerationResult]] = {}
        self._sharing = 0

    @property
    def unanswered(self) -> int:
        """The items that have a replica, or will need one."""
        return self._total - self.tally.generated - self.tally.failed - self._sharing

    async def start(
        self, rows: Sequence[tuple[WorkItem, int]]
    ) -> Awaitable[list[GenerationResult]]:
        """Return once these items, each with its family, are in line for a replica."""
        # Finalising gives them their error, far sooner than scorers would.
        if self.router.is_given_up:
            self.tally.failed += len(rows)
            self.writer.hurry()
            rows = ()
        attempts = asyncio.gather(*(self._attempt_once(*row) for row in rows))
        await asyncio.sleep(0)
        return attempts

    async def _attempt_once(self, item: WorkItem, family: int) -> GenerationResult:
        """Items that ask the same thing get one reply, as they would from the cache."""
        if item.key not in self._repeated:
            return await self._attempt(item, family)
        if item.key not in self._shared:
            self._shared[item.key] = asyncio.create_task(self._attempt(item, family))
            return await self._shared[item.key]
        self._sharing += 1
        attempt = await self._shared[item.key]
        self._sharing -= 1
        self.tally.generated += attempt.generation is not None
        self.tally.failed += attempt.generation is None
        return replace(attempt, item=item)

    async def _attempt(self, item: WorkItem, family: int) -> GenerationResult:
        try:
            attempt = GenerationResult(item, generation := await self._generate(item, family))
            self.tally.generated += 1
            self.tally.tokens += generation.completion_tokens or 0
        except Exception as error:
            attempt = GenerationResult(item, error=explain(error))
            self.tally.failed += 1
            self.tally.first_error = self.tally.first_error or attempt.error
        if not self.unanswered:
            self.writer.hurry()
        if attempt.generation:
            # If the store fails, so does the stage: more generation would only be lost too.
            await self.writer.store(item.cell, attempt.generation)
        return attempt

    async def _generate(self, item: WorkItem, family: int) -> Generation:
        deaths = 0
        while True:
            suspect = deaths == DEATHS_TO_SUSPECT
            turn = self._one_suspect if suspect else nullcontext()
            async with turn, self.router.lease(family) as server:
                try:
                    ask = self._line_to(server).ask
                    generation = await generate(self._cells[item.cell], item, ask, server)
                except (EngineDiedError, InputError) as error:
                    self.router.drop(server)
                    if suspect:
                        cause = explain(error).splitlines()[0]
                        raise EngineDiedError(f"replicas keep dying on it: {cause}") from error
                    deaths += server.name not in self._productive
                else:
                    self._productive.add(server.name)
                    return generation

    def _line_to(self, server: Server) -> Line:
        if server.name not in self._lines:
            self._lines[server.name] = Line(partial(self._exchange, server, uuid.uuid4().hex))
        return self._lines[server.name]

    async def _exchange(
        self, server: Server, caller: str, requests: Sequence[Request]
    ) -> list[Answer]:
        return list(await server.replica.exchange(server.ticket, caller, requests))


async def generate(cell: Cell, item: WorkItem, ask: running.Generate, server: Server) -> Generation:
    start, problem = time.monotonic(), item.sample.problem
    sampling = cell.sampling
    if item.sample.repeat:
        sampling = replace(sampling, seed=repeat_seed(sampling.seed, item.sample.repeat))
    calls, finals = await running.run_method(cell.method, problem, sampling, ask, cell.system)
    seconds = time.monotonic() - start
    return Generation(
        item.key, calls, finals, seconds, server.name, datetime.now(UTC), server.runtime
    )


# A worker runs one task at a time.
_GRADER = ScorerProcess()


def score(
    block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: ScorerLimits
) -> pa.Table:
    """Store the scored rows, and pass on only their number."""
    return pa.table({"scored": [score_attempts(unpack(block), run, cells, terms)]})


def score_stored(
    block: pa.Table, run: Run, cells: Mapping[CellName, Cell], terms: ScorerLimits
) -> pa.Table:
    """Read the replies of `(item, part)` records, and score them."""
    attempts = cache.attempts(run.store, list(unpack(block)))
    return pa.table({"scored": [score_attempts(attempts, run, cells, terms)]})


def score_attempts(
    attempts: Iterable[GenerationResult],
    run: Run,
    cells: Mapping[CellName, Cell],
    terms: ScorerLimits,
    *,
    local: bool = False,
) -> int:
    """Store the scored rows, and return their number."""
    by_cell = defaultdict(list)
    for attempt in attempts:
        by_cell[attempt.item.cell].append(attempt)
    for name, own in by_cell.items():
        graded = _graded(cells[name], own, terms, local)
        samples.write_part(run, name, samples.to_table(cells[name], graded))
    return sum(map(len, by_cell.values()))


def _graded(
    cell: Cell, attempts: Sequence[GenerationResult], terms: ScorerLimits, local: bool
) -> list[tuple[GenerationResult, Grade]]:
    rows = [(it.item.sample, it.generation.final_replies) for it in attempts if it.generation]
    # The grader's child process has no terminal, so no debugger could stop a plug-in there.
    if local and cell.benchmark.scorer.plugin:
        grades = iter([grade(cell.benchmark, *row, cell.method) for row in rows])
    else:
        grades = iter(_GRADER.grade_all(cell, rows, terms))
    return [
        (it, next(grades) if it.generation else Grade(Status.ERROR, error=it.error))
        for it in attempts
    ]
