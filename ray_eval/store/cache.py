"""`cache/<model-key>/<cell-key>/`: immutable parts of replies, both checkpoint and cache."""

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ray_eval.core.cell import Cell
from ray_eval.core.generation import Generation
from ray_eval.store.base import Entry, Store, in_parallel
from ray_eval.store.tables import REPLIES, generation_row, get_table, put_table, row_generation

HIGHLIGHTS = "cache/highlights"
# Nothing else below `cache/` is ours to count or to delete.
_PART = re.compile(r"cache/(?:([0-9a-f]{32})|(highlights/\w+)/parts)/[0-9a-f]{32}/[^/]+\.parquet")


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """All stored replies of one model, or all weights of one highlighter."""

    key: str
    # What runs have called it.
    names: tuple[str, ...]
    parts: int
    bytes: int
    # When a run last wrote to it or had it in its job, in ISO 8601.
    last_used: str
    # The unfinished runs that would resume from it. It is never pruned while there are any.
    needed_by: tuple[str, ...]


def write_part(store: Store, run_id: str, cell: Cell, generations: Sequence[Generation]) -> None:
    name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.{run_id}.parquet"
    rows = [generation_row(generation) for generation in generations]
    put_table(store, f"{_folder(cell)}/{name}", pa.Table.from_pylist(rows, REPLIES))


def read_part(store: Store, part: str) -> dict[str, Generation]:
    """A file of a run's `samples/` will do as well."""
    rows = get_table(store, part, REPLIES.names).to_pylist()
    return {row["key"]: row_generation(row) for row in rows if row["calls"] is not None}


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


def contents(store: Store) -> dict[str, list[Entry]]:
    """All parts, by their model's key or by `highlights/<key>`."""
    found = defaultdict(list)
    for entry in store.files("cache"):
        if match := _PART.fullmatch(entry.key):
            found[match[1] or match[2]].append(entry)
    return found


def _folder(cell: Cell) -> str:
    return f"cache/{cell.model_key}/{cell.key}"


def _writer(part: str) -> str:
    return part.rpartition("/")[2].removesuffix(".parquet").partition(".")[2]
