"""Parquet in a store, and the schemas of what is stored."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ray_eval.core.errors import DamagedError, InputError, NewerFormatError
from ray_eval.core.generation import Call, Generation, Message, Reply
from ray_eval.core.version import FORMAT
from ray_eval.store.base import Store

_TEXT, _COUNT, _NUMBER = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("us", tz="UTC")
_CELL = dict.fromkeys(("model", "benchmark", "method", "context"), _TEXT)
_CALL = pa.struct(
    {
        "prompt": pa.list_(pa.struct({"role": _TEXT, "content": _TEXT})),
        "reply": pa.struct(
            {
                "text": _TEXT,
                "finish": _TEXT,
                "reasoning": _TEXT,
                "prompt_tokens": _COUNT,
                "completion_tokens": _COUNT,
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
}
_FORMAT_KEY = b"ray_eval.format"
_RESTORE = "Restore it, or run the job under a new --run-id, which reuses what is cached."
_PICKLED = "ray.data.arrow_pickled_object"

REPLIES = pa.schema(_GENERATION)
SAMPLES = pa.schema(
    {
        **_CELL,
        "id": _TEXT,
        "subset": _TEXT,
        "cluster": _TEXT,
        "status": _TEXT,
        "question": _TEXT,
        "reply": _TEXT,
        "prediction": _TEXT,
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
    }
)


class GoneError(DamagedError):
    """A file that was listed or named is not there."""


def generation_row(generation: Generation) -> dict[str, Any]:
    # Not `dataclasses.asdict`, whose deep copies cost more than scoring the sample does.
    calls = [
        {"prompt": [vars(message) for message in call.prompt], "reply": vars(call.reply)}
        for call in generation.calls
    ]
    return {**vars(generation), "calls": calls}


def row_generation(row: dict[str, Any]) -> Generation:
    calls = tuple(
        Call(tuple(Message(**message) for message in call["prompt"]), Reply(**call["reply"]))
        for call in row["calls"]
    )
    return Generation(**{**row, "calls": calls, "finals": tuple(row["finals"])})


def put_table(store: Store, key: str, table: pa.Table) -> None:
    # Built in memory and put at once: a streamed upload can publish half a file.
    buffer = io.BytesIO()
    table = table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)})
    pq.write_table(table, buffer, compression="zstd")
    store.put(key, buffer.getvalue())


def get_table(store: Store, key: str, columns: Sequence[str] | None = None) -> pa.Table:
    data, where = store.get(key), f"{store.uri}/{key}"
    # A finished run's files are not written again.
    is_result = Path(key).parent.name == "samples"
    if data is None:
        remedy = _RESTORE if is_result else "Run the job again."
        raise GoneError(f"{where} has been deleted. {remedy}")
    try:
        file = open_parquet(data, where)
        check_format(int((file.schema_arrow.metadata or {}).get(_FORMAT_KEY, 1)), where)
        return file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        remedy = _RESTORE if is_result else "Delete it and run the job again."
        raise DamagedError(f"{where} is damaged ({error}). {remedy}") from error


def open_parquet(data: bytes, where: str) -> pq.ParquetFile:
    file = pq.ParquetFile(pa.BufferReader(data))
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
