"""One Ray Data stream for a model, holding all of its cells with no barrier between them."""

import logging
import math
import warnings
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import ray
import ray.data

from ray_eval.executor.actors import GenerateActor
from ray_eval.executor.blocks import (
    OPEN_BLOCKS,
    SCORER_ROWS,
    block_rows,
    fresh_blocks,
    pack,
    stored_blocks,
)
from ray_eval.executor.cluster import on_driver_node
from ray_eval.executor.stages import merge_parts, score, score_stored
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.order import Order
from ray_eval.scorers.process import ScorerLimits
from ray_eval.store import Folder
from ray_eval.store.runs import Run

_SCORERS = 4
_RETRIES = 3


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
    """Return once every row is scored."""
    terms = ScorerLimits.new(backlog.lost_by_scorer)
    scorer: dict[str, Any] = {"run": run, "cells": backlog.cells, "terms": terms}
    branches, where = [], _scorers_place(run, backlog)
    if order.items:
        rows = block_rows(order)
        generated = _generated(run, backlog, order, rows, board)
        blocks = math.ceil(SCORER_ROWS / rows)
        branches.append(_scored(generated, partial(score, **scorer), blocks, where))
    if backlog.to_score:
        stored = _source(stored_blocks(backlog))
        branches.append(_scored(stored, partial(score_stored, **scorer), 1, where))
    for _ in reduce(ray.data.Dataset.union, branches).iter_internal_ref_bundles():
        pass
    merge_parts(run, backlog)


def _generated(run: Run, backlog: Backlog, order: Order, rows: int, board: Any) -> ray.data.Dataset:
    total = len(order.items)
    open_blocks = min(math.ceil(total / rows), OPEN_BLOCKS)
    generate: Any = GenerateActor
    # One actor, which only waits on others: it alone then knows every replica's load.
    return _source(fresh_blocks(order, rows)).map_batches(
        generate,
        fn_constructor_args=(run, backlog.model.name, backlog.cells, total, order.repeated, board),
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
    # Programs run only where the sandbox has been probed, which is what `run.json` records.
    runs_code = any(cell.benchmark.scorer.probe_sandbox() for cell in backlog.cells.values())
    if in_folder or runs_code or not (uses_gpus and ray.cluster_resources().get("CPU")):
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
