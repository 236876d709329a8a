"""`cache/`: the replies that runs reuse from each other.

Replies are in immutable parts at `cache/<model-key>/<cell-key>/`, which also serve as checkpoints.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.cell import Cell
from ray_eval.core.errors import DamagedError, RayEvalError
from ray_eval.core.generation import Generation, Runtime
from ray_eval.core.items import GenerationResult, WorkItem
from ray_eval.store import FileInfo, Store, in_parallel, part_index
from ray_eval.store.tables import (
    REPLIES,
    GoneError,
    checksum_of,
    generation_row,
    get_table,
    row_generation,
    runtimes_of,
    stacked,
    to_parquet,
)

HIGHLIGHTS = "cache/highlights"
# Nothing else below `cache/` is ours to count or to delete.
_PART = re.compile(r"cache/(?:([0-9a-f]{32})|(highlights/\w+)/parts)/[0-9a-f]{32}/[^/]+\.parquet")
# A merged part is read whole, and scored by one task.
_MERGED_ROWS = 2048
_MERGED_BYTES = 8 * 2**20
_LISTINGS = 5

# This tells whether a reply may be used, from what made it and the id of the run that stored it.
Usable = Callable[[Runtime, str], bool]


class _Name(NamedTuple):
    """What a part's file name says. A file with another kind of name counts as full."""

    writer: str
    written: int
    rows: int
    checksum: str | None


class Index(NamedTuple):
    # The part that holds each stored generation, by the generation's key.
    parts: dict[str, str]
    # The addresses of the parts that cannot be read, whose replies count as not stored.
    damaged: list[str]


class _Stored(NamedTuple):
    key: str
    # How each call ended, if that was asked for.
    endings: Sequence[str] = ()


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


def write_part(store: Store, run_id: str, cell: Cell, generations: Sequence[Generation]) -> str:
    """Store the replies, and return their part."""
    rows = [generation_row(generation) for generation in generations]
    return _put(store, _folder(cell), time.time_ns(), run_id, pa.Table.from_pylist(rows, REPLIES))


def has_replies(store: Store, model_key: str) -> bool:
    return bool(store.folders(f"cache/{model_key}"))


def index(
    store: Store,
    run_id: str,
    cell: Cell,
    *,
    other_runs: bool,
    unseen_template: bool = False,
    usable: Usable | None = None,
    wanted: Collection[str] | None = None,
) -> Index:
    """The run's own replies come first and then the oldest, so what is served does not change.

    With `unseen_template`, as for an endpoint, other runs' replies are left out where they show
    that a thought or a failure was stored as an answer. Keys that are not `wanted` may be too.
    """
    return _index(store, _folder(cell), run_id, other_runs, unseen_template, usable, wanted)


def attempts(
    store: Store, stored: Sequence[tuple[WorkItem, str]], *, cached: bool = True
) -> list[GenerationResult]:
    """Read the items' replies from the parts that hold them, or from a run's `samples/`."""
    found = _read_all(store, [(item.key, part) for item, part in stored])
    return [GenerationResult(item, found[item.key], cached=cached) for item, _ in stored]


def generated_at(store: Store, parts: Collection[str]) -> dict[str, set[int]]:
    """Map each key to when its replies were made, in microseconds, which tells them apart."""
    found = defaultdict(set)
    for table in in_parallel(lambda part: get_table(store, part, ["key", "generated_at"]), parts):
        times = table["generated_at"].cast(pa.int64()).to_pylist()
        for key, at in zip(table["key"].to_pylist(), times, strict=True):
            found[key].add(at)
    return found


def newest_runtime(store: Store, cells: Iterable[Cell]) -> Runtime:
    """Return what made the last reply that was stored for any of the cells."""
    listings = in_parallel(partial(_parts, store), {*map(_folder, cells)})
    parts = [entry.key for entries in listings for entry in entries]
    for part in sorted(parts, key=lambda it: _name(it).written, reverse=True):
        with suppress(DamagedError):
            return runtimes_of(_get(store, part, ["runtime"]))[-1]
    return Runtime()


def compact(
    store: Store, run_id: str, cell: Cell, only: Collection[str] | None = None
) -> dict[str, str]:
    """Merge the run's small parts, or `only` those, and return the part that now has each.

    If the store fails, replies at worst stay twice.
    """
    moved: dict[str, str] = {}
    with suppress(RayEvalError):
        listed = _parts(store, _folder(cell))
        # Other runs' parts stay in the list, since no merge may reach across one.
        kept = [it for it in listed if not only or it.key in only or _name(it.key).writer != run_id]
        for parts in _mergeable(kept, run_id):
            # Two models with the same weights share their parts, and the other may have been first.
            with suppress(GoneError):
                table = pa.concat_tables(in_parallel(partial(_get, store), parts))
                if not _has_replaced_replies(table):
                    merged = _put(store, _folder(cell), _name(parts[0]).written, run_id, table)
                    moved |= dict.fromkeys(parts, merged)
                    in_parallel(store.delete, parts)
    return moved


def finish(store: Store, run_id: str, cell: Cell) -> None:
    """Merge and index the cell's parts, once no scorer of the run reads them."""
    compact(store, run_id, cell)
    with suppress(RayEvalError):
        part_index.update(store, _folder(cell), [it.key for it in _parts(store, _folder(cell))])


def contents(store: Store) -> dict[str, list[FileInfo]]:
    """Return all parts, by their model's key or by `highlights/<key>`."""
    found = defaultdict(list)
    for entry in store.files("cache"):
        if match := _PART.fullmatch(entry.key):
            found[match[1] or match[2]].append(entry)
    return found


def _folder(cell: Cell) -> str:
    return f"cache/{cell.model_key}/{cell.key}"


def _parts(store: Store, folder: str) -> list[FileInfo]:
    """A listing during a merge can miss both the old parts and the new one, so two must agree."""
    entries = store.files(folder)
    for _ in range(_LISTINGS):
        before, entries = entries, store.files(folder)
        if entries == before:
            break
    return [entry for entry in entries if entry.key.endswith(".parquet")]


def _put(store: Store, folder: str, written: int, run_id: str, table: pa.Table) -> str:
    data = to_parquet(table)
    part = f"{folder}/{written}-{checksum_of(data)}-{len(table)}.{run_id}.parquet"
    store.put(part, data)
    return part


def _get(store: Store, part: str, columns: Sequence[str] = tuple(REPLIES.names)) -> pa.Table:
    """All of the part is checked: by its checksum, or by decoding it if it has none."""
    checksum = _name(part).checksum
    table = get_table(store, part, columns if checksum else REPLIES.names, checksum)
    return stacked(REPLIES, [table], columns)


def _name(part: str) -> _Name:
    stem, _, writer = part.rpartition("/")[2].removesuffix(".parquet").partition(".")
    # In place of the checksum, 0.1.0 wrote eight random digits.
    if match := re.fullmatch(r"(\d+)-(?:(\w{16})|\w+)-(\d+)", stem):
        return _Name(writer, int(match[1]), int(match[3]), match[2])
    return _Name(writer, 0, _MERGED_ROWS, None)


def _has_replaced_replies(table: pa.Table) -> bool:
    """Replies to one request from two runtimes stay in two parts, so that either can be served."""
    keys = table["key"].to_pylist()
    return len(set(zip(keys, runtimes_of(table), strict=True))) > len(set(keys))


def _index(
    store: Store,
    folder: str,
    run_id: str,
    other_runs: bool,
    unseen_template: bool = False,
    usable: Usable | None = None,
    wanted: Collection[str] | None = None,
) -> Index:
    known: dict[str, list[_Stored] | None] = {}

    def read(part: str) -> None:
        with_endings = unseen_template and _name(part).writer != run_id
        with suppress(GoneError):
            known[part] = _stored_in(store, part, usable, with_endings=with_endings)

    # A run that is still going may merge a part between its listing and its reading. If it never
    # pauses, its newest replies count as not stored.
    for _ in range(_LISTINGS):
        parts = [entry.key for entry in _parts(store, folder)]
        own = [part for part in parts if _name(part).writer == run_id]
        others = [part for part in parts if other_runs and _name(part).writer != run_id]
        # Whether an ending is sound depends on all of the replies.
        if wanted is not None and not unseen_template:
            others = part_index.worth_reading(store, folder, others, wanted)
        in_parallel(read, [part for part in own + others if part not in known])
        held = {part: known[part] for part in own + others if part in known}
        if len(held) == len(own + others):
            break
    replies = [(part, it) for part, stored in held.items() for it in stored or ()]
    unsound = _unsound_endings(Counter(end for _, it in replies for end in it.endings))
    found = {it.key: part for part, it in reversed(replies) if unsound.isdisjoint(it.endings)}
    return Index(found, [f"{store.uri}/{part}" for part in held if held[part] is None])


def _stored_in(
    store: Store, part: str, usable: Usable | None, *, with_endings: bool
) -> list[_Stored] | None:
    """List a part's replies, or return None if it is damaged."""
    try:
        table = _get(store, part, ["key", "runtime", *["calls"] * with_endings])
    except GoneError:
        raise
    except DamagedError:
        return None
    if usable:
        writer = _name(part).writer
        table = table.filter(pa.array([usable(it, writer) for it in runtimes_of(table)]))
    if not with_endings:
        return [*map(_Stored, table["key"].to_pylist())]
    return [
        _Stored(row["key"], [_ending(call["reply"], row["runtime"]) for call in row["calls"]])
        for row in table.select(["key", "calls", "runtime"]).to_pylist()
    ]


def _ending(reply: dict[str, str], runtime: object) -> str:
    if reply["reasoning"]:
        return "reasoned"
    # 0.1.0, which stored no runtime, took an answer with no content and no finish reason for this.
    is_void = runtime is None and (reply["text"], reply["finish"]) == ("", "stop")
    return "void" if is_void else reply["finish"]


def _unsound_endings(count: Counter[str]) -> set[str]:
    """If most replies have reasoning, one that is cut off with none is a thought with no tag."""
    return {"void", "length"} if count["reasoned"] >= max(count["stop"], 1) else {"void"}


def _read_all(store: Store, places: Sequence[tuple[str, str]]) -> dict[str, Generation]:
    keys = defaultdict(list)
    for key, part in places:
        keys[part].append(key)
    parts = in_parallel(lambda part: _read(store, part, keys[part]), keys)
    return {key: generation for part in parts for key, generation in part.items()}


def _read(store: Store, part: str, keys: Collection[str]) -> dict[str, Generation]:
    try:
        table = _get(store, part)
    except GoneError:
        if not _PART.fullmatch(part):
            raise
        # The same replies, if their run has merged them since.
        now = _index(store, part.rpartition("/")[0], _name(part).writer, other_runs=False).parts
        if any(now.get(key, part) == part for key in keys):
            raise
        return _read_all(store, [(key, now[key]) for key in keys])
    wanted = pc.is_in(table["key"], pa.array(list(keys), pa.string()))
    rows = table.filter(pc.and_(wanted, table["calls"].is_valid())).to_pylist()
    # Backwards, so that the first copy of a reply stays, as it does in an index.
    return {row["key"]: row_generation(row) for row in reversed(rows)}


def _mergeable(parts: Sequence[FileInfo], run_id: str) -> list[list[str]]:
    """Group parts that are neighbours in time, so no reply gets ahead of an older one."""
    groups: list[list[str]] = [[]]
    rows = size = 0
    for part in parts:
        name = _name(part.key)
        rows, size = rows + name.rows, size + part.size
        if name.writer != run_id or rows > _MERGED_ROWS or size > _MERGED_BYTES:
            groups.append([])
            rows, size = name.rows, part.size
        if name.writer == run_id:
            groups[-1].append(part.key)
        else:
            rows = size = 0
    return [group for group in groups if len(group) > 1]
