"""One Ray Data stream for a model, holding all of its cells with no barrier between them."""

import logging
import math
import threading
import warnings
from collections import Counter
from concurrent.futures import Future
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data

from ray_eval.job.backlog import Backlog
from ray_eval.pipeline.blocks import pack
from ray_eval.pipeline.cluster import on_driver_node
from ray_eval.pipeline.generate import Generate
from ray_eval.pipeline.score import score
from ray_eval.scoring.isolation import Terms
from ray_eval.store.folder import Folder
from ray_eval.store.runs import Run

# A slow sample holds back its whole block, so many blocks must be open to keep engines full.
_OPEN_BLOCKS = 512
# Each block costs Ray Data some milliseconds, so blocks grow with the job.
_BLOCKS_AIMED_AT = 128
_BLOCK_ROWS = (8, 128)
_SCORER_ROWS = 64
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


def start_stream(run: Run, backlog: Backlog, board: Any) -> Future[None]:
    outcome: Future[None] = Future()

    def drain() -> None:
        try:
            for _ in _dataset(run, backlog, board).iter_internal_ref_bundles():
                pass
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    # A daemon, so that an interrupted driver can exit.
    threading.Thread(target=drain, daemon=True).start()
    return outcome


def _dataset(run: Run, backlog: Backlog, board: Any) -> ray.data.Dataset:
    blocks = _blocks(backlog)
    open_blocks = min(len(blocks), _OPEN_BLOCKS)
    asked = Counter(item.key for item in backlog.to_generate)
    repeated = {key for key, times in asked.items() if times > 1}
    generate: Any = Generate
    # One actor, which only waits on others: it alone then knows every replica's load.
    generated = ray.data.from_arrow(blocks).map_batches(
        generate,
        fn_constructor_args=(run, backlog.model.name, backlog.cells, repeated, board),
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
    # A folder may exist on the driver's node alone, and that node may offer no CPUs.
    in_folder = isinstance(run.store, Folder)
    return generated.map_batches(
        partial(score, run=run, cells=backlog.cells, terms=Terms.new(backlog.lost_by_scorer)),
        batch_size=_SCORER_ROWS,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=2 if in_folder else _SCORERS),
        num_cpus=0 if in_folder else 1,
        label_selector=on_driver_node() if in_folder else None,
        # Spread out, scorers would start a process on every node, and keep idle GPU nodes up.
        scheduling_strategy="DEFAULT",
        max_retries=_RETRIES,
    )


def _blocks(backlog: Backlog) -> list[pa.Table]:
    fewest, most = _BLOCK_ROWS
    items = backlog.to_generate
    size = min(max(math.ceil(len(items) / _BLOCKS_AIMED_AT), fewest), most)
    fresh = [[(item, None) for item in items[at : at + size]] for at in range(0, len(items), size)]
    stored = [[(item, part) for item in held] for part, held in backlog.to_score.items()]
    return [*map(pack, fresh), *map(pack, stored)]
