"""Lists of records as Ray Data rows. They are pickled in transit only; nothing stored ever is."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa


def pack(records: Sequence[object], number: int = 0) -> pa.Table:
    """One row for all, which then share what they have in common, such as their examples."""
    data = zlib.compress(pickle.dumps(records), level=1)
    return pa.table({"records": pa.array([data], pa.large_binary()), "number": [number]})


def unpack(block: pa.Table) -> Iterator[Any]:
    for data in block["records"].to_pylist():
        yield from pickle.loads(zlib.decompress(data))
