"""Cuts a model's work into blocks, and packs those as Ray Data rows.

They are pickled in transit only; nothing stored ever is.
"""

import math
import pickle
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa

from ray_eval.core.cell import Item
from ray_eval.job.backlog import Backlog
from ray_eval.job.ordering import Order

T = TypeVar("T")

# A slow sample holds back its whole block, so many blocks must be open to keep engines full.
OPEN_BLOCKS = 256
SCORER_ROWS = 64
# Each block costs Ray Data some milliseconds, so blocks grow with the job.
_BLOCKS_AIMED_AT = 128
_BLOCK_ROWS = (8, 512)
_STORED_BLOCKS_AIMED_AT = 16
_STORED_ROWS = 2048


def block_rows(order: Order) -> int:
    fewest, most = _BLOCK_ROWS
    return min(max(math.ceil(len(order.items) / _BLOCKS_AIMED_AT), fewest), most)


def fresh_blocks(order: Order, rows: int) -> Iterator[list[tuple[Item, int]]]:
    """The items to generate, each with its family."""
    return _cut(zip(order.items, order.families, strict=True), rows)


def stored_blocks(backlog: Backlog) -> Iterator[list[tuple[Item, str]]]:
    """Small parts go together. A large one is read by several tasks, lest one score it alone."""
    total = sum(map(len, backlog.to_score.values()))
    rows = min(max(total // _STORED_BLOCKS_AIMED_AT, SCORER_ROWS), _STORED_ROWS)
    return _cut(((item, part) for part, items in backlog.to_score.items() for item in items), rows)


def _cut(records: Iterator[T], rows: int) -> Iterator[list[T]]:
    while block := list(islice(records, rows)):
        yield block


def pack(records: Sequence[object], number: int = 0) -> pa.Table:
    """One row for all, which then share what they have in common, such as their examples."""
    data = zlib.compress(pickle.dumps(records), level=1)
    return pa.table({"records": pa.array([data], pa.large_binary()), "number": [number]})


def unpack(block: pa.Table) -> Iterator[Any]:
    for data in block["records"].to_pylist():
        yield from pickle.loads(zlib.decompress(data))
