"""One Ray Data stream for a model, holding all of its cells with no barrier between them."""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from typing import Any

import ray
import ray.data

from ray_eval.core.cell import Item
from ray_eval.job.backlog import Backlog
from ray_eval.job.ordering import Order
from ray_eval.pipeline.blocks import pack
from ray_eval.pipeline.cluster import on_driver_node
from ray_eval.pipeline.generate import Generate
from ray_eval.pipeline.score import score, score_stored
from ray_eval.scoring.isolation import Terms
from ray_eval.store import cache
from ray_eval.store.base import in_parallel
from ray_eval.store.folder import Folder
from ray_eval.store.runs import Run

# A slow sample holds back its whole block, so many blocks must be open to keep engines full.
_OPEN_BLOCKS = 256
# Each block costs Ray Data some milliseconds, so blocks grow with the job.
_BLOCKS_AIMED_AT = 128
_BLOCK_ROWS = (8, 512)
_STORED_BLOCKS_AIMED_AT = 16
_STORED_ROWS = 2048
_SCORER_ROWS = 64
_SCORERS = 4
_RETRIES = 3
_MERGES_AT_ONCE = 4


def configure() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.raise_original_map_exception = True
    # Otherwise each open block has a thread that polls the process's memory.
    context.memory_usage_poll_interval_s = None
    # Waiting for a GPU, or for a very long reply, is no stall.
    context.execution_no_progress_timeout_s = -1
    # Ray Data's log file still gets everything.
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)
    # The only way to bound retries. Ray 2.64 drops it, hence the bound on Ray's version.
    warnings.filterwarnings("ignore", message=".*ray_remote_args")
    warnings.filterwarnings("ignore", message="The maximum number of concurrent tasks")


def run_stream(run: Run, backlog: Backlog, order: Order, board: Any) -> None:
    """Returns once every row is scored."""
    terms = Terms.new(backlog.lost_by_scorer)
    scorer: dict[str, Any] = {"run": run, "cells": backlog.cells, "terms": terms}
    branches, where = [], _scorers_place(run, backlog)
    if order.items:
        fewest, most = _BLOCK_ROWS
        rows = min(max(math.ceil(len(order.items) / _BLOCKS_AIMED_AT), fewest), most)
        generated = _generated(run, backlog, order, rows, board)
        blocks = math.ceil(_SCORER_ROWS / rows)
        branches.append(_scored(generated, partial(score, **scorer), blocks, where))
    if backlog.to_score:
        stored = _source(_stored_blocks(backlog))
        branches.append(_scored(stored, partial(score_stored, **scorer), 1, where))
    for _ in reduce(ray.data.Dataset.union, branches).iter_internal_ref_bundles():
        pass
    # Last, since it deletes parts. The cells of a sweep have theirs in common.
    cells = {cell.key: cell for cell in backlog.cells.values() if order.items}
    in_parallel(partial(cache.compact, run.store, run.id), cells.values(), _MERGES_AT_ONCE)


def _generated(run: Run, backlog: Backlog, order: Order, rows: int, board: Any) -> ray.data.Dataset:
    starts = range(0, len(order.items), rows)
    blocks = (
        list(zip(order.items[at : at + rows], order.families[at : at + rows], strict=True))
        for at in starts
    )
    open_blocks = min(len(starts), _OPEN_BLOCKS)
    asked = Counter(item.key for item in order.items)
    repeated = {key for key, times in asked.items() if times > 1}
    generate: Any = Generate
    # One actor, which only waits on others: it alone then knows every replica's load.
    return _source(blocks).map_batches(
        generate,
        fn_constructor_args=(
            run,
            backlog.model.name,
            backlog.cells,
            asked.total(),
            repeated,
            board,
        ),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            size=1,
            max_concurrent_calls_per_actor=open_blocks,
            max_tasks_in_flight_per_actor=open_blocks,
        ),
        num_cpus=0,
        label_selector=on_driver_node(),
        max_restarts=_RETRIES,
        max_task_retries=_RETRIES,
    )


def _scorers_place(run: Run, backlog: Backlog) -> dict[str, Any]:
    """Ray's options for the scorer tasks."""
    # A folder may exist on the driver's node alone.
    in_folder = isinstance(run.store, Folder)
    pool = {"compute": ray.data.TaskPoolStrategy(size=2 if in_folder else _SCORERS)}
    # A task that asks for a CPU can make an autoscaler add a GPU node, or wait for ever.
    uses_gpus = backlog.to_generate and backlog.model.config.gpus
    if in_folder or not (uses_gpus and ray.cluster_resources().get("CPU")):
        return pool | {"num_cpus": 0, "label_selector": on_driver_node()}
    return pool | {"num_cpus": 1}


def _scored(
    source: ray.data.Dataset, scorer: Any, blocks: int, where: dict[str, Any]
) -> ray.data.Dataset:
    return source.map_batches(
        scorer,
        batch_size=blocks,
        batch_format="pyarrow",
        **where,
        # Spread out, scorers would start a process on every node, and keep idle GPU nodes up.
        scheduling_strategy="DEFAULT",
        max_retries=_RETRIES,
    )


def _source(blocks: Iterable[Sequence[object]]) -> ray.data.Dataset:
    # `from_arrow` would ask Ray for a CPU to look at each block, which the head may not offer.
    packed = [pack(block, number) for number, block in enumerate(blocks)]
    source: ray.data.Dataset = ray.data.from_blocks(packed)
    return source


def _stored_blocks(backlog: Backlog) -> Iterator[list[tuple[Item, str]]]:
    """Small parts go together. A large one is read by several tasks, lest one score it alone."""
    total = sum(map(len, backlog.to_score.values()))
    rows = min(max(total // _STORED_BLOCKS_AIMED_AT, _SCORER_ROWS), _STORED_ROWS)
    records = ((item, part) for part, items in backlog.to_score.items() for item in items)
    while block := list(islice(records, rows)):
        yield block
