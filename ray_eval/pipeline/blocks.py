"""Records as Ray Data rows. They are pickled in transit only; nothing stored ever is."""

import pickle
from collections.abc import Iterable
from typing import Any

import pyarrow as pa


def pack(records: Iterable[object]) -> pa.Table:
    return pa.table({"record": pa.array(map(pickle.dumps, records), pa.large_binary())})


def unpack(block: pa.Table) -> list[Any]:
    return [pickle.loads(record) for record in block["record"].to_pylist()]
