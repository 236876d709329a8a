"""Parquet in a store, and the schemas of what is stored."""

import hashlib
import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ray_eval.core import FORMAT
from ray_eval.core.errors import DamagedError, InputError, NewerFormatError
from ray_eval.core.generation import Call, Generation, Message, Reply, Runtime, ToolCall
from ray_eval.store import THREADS, Store, in_parallel

_TEXT, _COUNT, _NUMBER = pa.string(), pa.int64(), pa.float64()
# One column of plain strings holds at most 2 GiB.
_LONG_TEXT = pa.large_string()
_TIME = pa.timestamp("us", tz="UTC")
_CELL = dict.fromkeys(("model", "benchmark", "method", "context"), _TEXT)
_CALL = pa.struct(
    {
        "prompt": pa.list_(pa.struct({"role": _TEXT, "content": _LONG_TEXT})),
        "reply": pa.struct(
            {
                "text": _LONG_TEXT,
                "finish": _TEXT,
                "reasoning": _LONG_TEXT,
                "prompt_tokens": _COUNT,
                "completion_tokens": _COUNT,
                "tool_calls": pa.list_(pa.struct({"name": _TEXT, "arguments": _LONG_TEXT})),
                "flags": pa.list_(_TEXT),
            }
        ),
    }
)
_GENERATION = {
    "key": _TEXT,
    "calls": pa.list_(_CALL),
    "finals": pa.list_(_COUNT),
    "seconds": _NUMBER,
    "replica": _TEXT,
    "generated_at": _TIME,
    "runtime": pa.struct({field.name: _TEXT for field in fields(Runtime)}),
}
_FORMAT_KEY = b"ray_eval.format"
_RESTORE = "Restore it, or run the job under a new --run-id, which reuses what is cached."
# Parquet checks the size of a page only after so many values, and a page holds at most 2 GiB.
_VALUES_AT_ONCE = 64
_PICKLED = "ray.data.arrow_pickled_object"

REPLIES = pa.schema(_GENERATION)
SAMPLES = pa.schema(
    {
        **_CELL,
        "id": _TEXT,
        "subset": _TEXT,
        "cluster": _TEXT,
        "status": _TEXT,
        "question": _LONG_TEXT,
        "reply": _LONG_TEXT,
        "prediction": _LONG_TEXT,
        "gold": _TEXT,
        "scores": pa.map_(_TEXT, _NUMBER),
        "error": _TEXT,
        "marks": pa.list_(_TEXT),
        "prompt_tokens": _COUNT,
        "completion_tokens": _COUNT,
        **_GENERATION,
        "cached": pa.bool_(),
        "score_key": _TEXT,
        "scored_at": _TIME,
        "options": pa.list_(_TEXT),
        "judge": _TEXT,
        "verdict": _TEXT,
        "repeat": _COUNT,
        "prediction_is_json": pa.bool_(),
        "values": _LONG_TEXT,
        "documents": pa.list_(_LONG_TEXT),
        "segments": pa.list_(_LONG_TEXT),
    }
)


class GoneError(DamagedError):
    """A file that was listed or named is not there."""


def generation_row(generation: Generation) -> dict[str, Any]:
    # `dataclasses.asdict` would make deep copies, which cost more than scoring the sample does.
    calls = [
        {"prompt": [vars(message) for message in call.prompt], "reply": _reply_row(call.reply)}
        for call in generation.calls
    ]
    return {**vars(generation), "calls": calls, "runtime": vars(generation.runtime)}


def row_generation(row: dict[str, Any]) -> Generation:
    calls = tuple(
        Call(tuple(Message(**message) for message in call["prompt"]), _row_reply(call["reply"]))
        for call in row["calls"]
    )
    runtime = Runtime(**row["runtime"] or {})
    return Generation(**{**row, "calls": calls, "finals": tuple(row["finals"]), "runtime": runtime})


def _reply_row(reply: Reply) -> dict[str, Any]:
    return {**vars(reply), "tool_calls": [*map(vars, reply.tool_calls)]}


def _row_reply(row: dict[str, Any]) -> Reply:
    calls = tuple(ToolCall(**call) for call in row["tool_calls"] or ())
    return replace(Reply(**row), tool_calls=calls, flags=tuple(row["flags"] or ()))


def runtimes_of(table: pa.Table) -> list[Runtime]:
    """Return each row's runtime. A million rows share a few, so each is built once."""
    columns = (it.fill_null("").to_pylist() for it in table["runtime"].flatten())
    return [*map(cache(Runtime), *columns)]


def stacked(schema: pa.Schema, tables: Iterable[pa.Table], columns: Sequence[str]) -> pa.Table:
    """Stack tables in today's types. Columns that an earlier release did not write are null."""
    empty = schema.empty_table().select(columns)
    return pa.concat_tables([empty, *tables], promote_options="permissive").select(columns)


def to_parquet(table: pa.Table) -> bytes:
    _write(buffer := io.BytesIO(), table.schema, [table])
    return buffer.getvalue()


def _write(file: Path | BinaryIO, schema: pa.Schema, row_groups: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(
        file,
        schema.with_metadata({_FORMAT_KEY: str(FORMAT)}),
        compression="zstd",
        write_page_checksum=True,
        write_batch_size=_VALUES_AT_ONCE,
    ) as writer:
        for table in row_groups:
            writer.write_table(table)


def checksum_of(data: bytes) -> str:
    """Covers a whole file. Parquet's own checksums leave out its footer and its pages' headers."""
    return hashlib.sha256(data).hexdigest()[:16]


def put_table(store: Store, key: str, table: pa.Table) -> None:
    # Built in memory and put at once: a streamed upload can publish half a file.
    store.put(key, to_parquet(table))


def put_row_groups(store: Store, key: str, schema: pa.Schema, groups: Iterable[pa.Table]) -> None:
    """Store a table that need not fit in memory, by way of a temporary file."""
    with tempfile.TemporaryDirectory() as folder:
        _write(file := Path(folder, "table.parquet"), schema, groups)
        store.upload(key, file)


def get_table(
    store: Store, key: str, columns: Sequence[str] | None = None, checksum: str | None = None
) -> pa.Table:
    """Fetch only those columns, unless the whole file is to match a checksum."""
    if columns and not checksum:
        with _reading(store, key, store.open(key)) as file:
            return _valid(file.read(columns, use_threads=False))
    return _decoded(store, key, store.get(key), columns, checksum)


def get_tables(store: Store, keys: Sequence[str]) -> Iterator[pa.Table]:
    """Give small files one by one. Several are fetched at a time, and one is decoded."""
    for start in range(0, len(keys), THREADS):
        some = keys[start : start + THREADS]
        for key, data in zip(some, in_parallel(store.get, some), strict=True):
            yield _decoded(store, key, data)


def get_row_groups(
    store: Store, key: str, columns: Sequence[str], rows: NDArray[np.int64] | None = None
) -> Iterator[pa.Table]:
    """Give a file a row group at a time, or only these rows of it, whose numbers must ascend."""
    with _reading(store, key, store.open(key)) as file:
        end = 0
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            wanted = None if rows is None else rows_within(rows, start, end)
            if wanted is None or len(wanted):
                table = _valid(file.read_row_group(group, columns, use_threads=False))
                yield table if wanted is None else table.take(wanted)


def rows_within(rows: NDArray[np.int64], start: int, end: int) -> NDArray[np.int64]:
    """Return those of the ascending numbers that lie in a piece, counted from its start."""
    return rows[slice(*rows.searchsorted([start, end]))] - start


def _decoded(
    store: Store,
    key: str,
    data: bytes | None,
    columns: Sequence[str] | None = None,
    checksum: str | None = None,
) -> pa.Table:
    with _reading(store, key, None if data is None else pa.BufferReader(data)) as file:
        if checksum and checksum != checksum_of(data or b""):
            raise ValueError("its checksum does not match")
        return _valid(file.read(columns, use_threads=False))


def _valid(table: pa.Table) -> pa.Table:
    table.validate(full=True)
    return table


@contextmanager
def _reading(store: Store, key: str, source: BinaryIO | None) -> Iterator[pq.ParquetFile]:
    where = f"{store.uri}/{key}"
    # A finished run's files are not written again.
    is_result = Path(key).parent.name == "samples"
    if source is None:
        remedy = _RESTORE if is_result else "Run the job again."
        raise GoneError(f"{where} has been deleted. {remedy}")
    try:
        with source:
            file = open_parquet(source, where)
            check_format(int((file.schema_arrow.metadata or {}).get(_FORMAT_KEY, 1)), where)
            yield file
    except (pa.ArrowException, OSError, ValueError) as error:
        remedy = _RESTORE if is_result else "Delete it and run the job again."
        raise DamagedError(f"{where} is damaged ({error}). {remedy}") from error


def open_parquet(source: BinaryIO, where: str) -> pq.ParquetFile:
    # Reading ahead would be on Arrow's own threads, which Ctrl-C does not reach.
    file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
    # Once Ray Data is imported, reading such a column runs whatever code it holds.
    if pickled := [field.name for field in file.schema_arrow if _PICKLED in str(field.type)]:
        raise InputError(
            f"{where}: the column {pickled[0]!r} holds pickled objects, which are never read. "
            "Remove the file, or save it with plain values."
        )
    return file


def check_format(version: int, where: str) -> None:
    if version > FORMAT:
        raise NewerFormatError(
            f"{where} has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade ray-eval."
        )
