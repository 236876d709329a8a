"""`cache/<model-key>/<cell-key>/`: immutable parts of replies, both checkpoint and cache."""

import time
import uuid
from collections.abc import Sequence

import pyarrow as pa

from ray_eval.core.cell import Cell
from ray_eval.core.generation import Generation
from ray_eval.store.base import Store, in_parallel
from ray_eval.store.tables import REPLIES, generation_row, get_table, put_table, row_generation


def write_part(store: Store, run_id: str, cell: Cell, generations: Sequence[Generation]) -> None:
    name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.{run_id}.parquet"
    rows = [generation_row(generation) for generation in generations]
    put_table(store, f"{_folder(cell)}/{name}", pa.Table.from_pylist(rows, REPLIES))


def read_part(store: Store, part: str) -> dict[str, Generation]:
    return {row["key"]: row_generation(row) for row in get_table(store, part).to_pylist()}


def index(store: Store, run_id: str, cell: Cell, *, other_runs: bool) -> dict[str, str]:
    """The part that holds each stored generation of the cell, by the generation's key.

    The run's own replies come first and then the oldest, so a reply that was once served from the
    cache is always served.
    """
    parts = [entry.key for entry in store.files(_folder(cell)) if entry.key.endswith(".parquet")]
    own = [part for part in parts if _writer(part) == run_id]
    others = [part for part in parts if other_runs and _writer(part) != run_id]
    keys = in_parallel(lambda part: get_table(store, part, ["key"])["key"], own + others)
    found: dict[str, str] = {}
    for part, held in zip(own + others, keys, strict=True):
        for key in held.to_pylist():
            found.setdefault(key, part)
    return found


def _folder(cell: Cell) -> str:
    return f"cache/{cell.model_key}/{cell.key}"


def _writer(part: str) -> str:
    return part.rpartition("/")[2].removesuffix(".parquet").partition(".")[2]
