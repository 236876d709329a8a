"""`index/`: the keys in each part of a cache folder that grows every night, such as a judge's.

It is derived, and cannot be out of date: a part never changes, and one that it lacks is read.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.errors import DamagedError, NewerFormatError
from ray_eval.core.keys import digest
from ray_eval.store import Store, in_parallel
from ray_eval.store.tables import get_table, put_table

# A folder with fewer parts is as soon read.
_FEWEST_PARTS = 16
_SCHEMA = pa.schema({"part": pa.string(), "keys": pa.list_(pa.string())})


def worth_reading(
    store: Store, folder: str, parts: Sequence[str], keys: Iterable[str]
) -> list[str]:
    """Leave out the parts that are known to have none of the keys."""
    if len(parts) < _FEWEST_PARTS:
        return list(parts)
    known = _read(store, folder)
    is_wanted = pc.is_in(pc.list_flatten(known["keys"]), pa.array(keys, pa.string()))
    useful = known["part"].take(pc.list_parent_indices(known["keys"]).filter(is_wanted).unique())
    useless = {*known["part"].to_pylist()} - {*useful.to_pylist()}
    return [part for part in parts if part not in useless]


def update(store: Store, folder: str, parts: Sequence[str]) -> None:
    def entry(part: str) -> pa.Table:
        with suppress(DamagedError):
            keys = get_table(store, part, ["key"])["key"].to_pylist()
            return pa.table({"part": [part], "keys": [keys]}, _SCHEMA)
        return _SCHEMA.empty_table()

    if len(parts) >= _FEWEST_PARTS:
        known = _read(store, folder)
        kept = known.filter(pc.is_in(known["part"], pa.array(parts)))
        new = in_parallel(entry, set(parts) - {*kept["part"].to_pylist()})
        put_table(store, _file(folder), pa.concat_tables([kept, *new]))


def _file(folder: str) -> str:
    return f"index/{digest(folder)}.parquet"


def _read(store: Store, folder: str) -> pa.Table:
    with suppress(DamagedError, NewerFormatError):
        return get_table(store, _file(folder))
    return _SCHEMA.empty_table()
