"""`runs/<run-id>/`: a run's record and metrics."""

import json
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from ray_eval.core.errors import DamagedError, InputError, NewerFormatError
from ray_eval.core.results import FORMAT, Result, Results
from ray_eval.store.base import Store, in_parallel
from ray_eval.store.tables import check_format, put_table

Record = dict[str, Any]

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_RECORD_KEYS = ("name", "state", "started_at", "finished_at", "job", "models", "cells")


@dataclass(frozen=True)
class Run:
    store: Store
    id: str
    # Another, for scored parts that all runs share.
    folder: str = "runs"

    @property
    def uri(self) -> str:
        return f"{self.store.uri}/{self.folder}/{self.id}"

    def key(self, name: str) -> str:
        return f"{self.folder}/{self.id}/{name}"


def check_run_id(run_id: str) -> None:
    if not _RUN_ID.fullmatch(run_id):
        raise InputError(
            f"{run_id!r} cannot be a run id. Use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit."
        )


def read_record(run: Run) -> Record | None:
    return get_json(run, "run.json", needs=_RECORD_KEYS)


def is_complete(record: Record | None) -> bool:
    return record is not None and record["state"] == "complete"


def write_record(run: Run, record: Record) -> None:
    put_json(run, "run.json", record)


def newest_first(store: Store, *, readable_only: bool = False) -> list[tuple[Run, Record]]:
    def read(run: Run) -> Record | None:
        with suppress(DamagedError, NewerFormatError) if readable_only else nullcontext():
            return read_record(run)
        return None

    runs = [Run(store, name) for name in store.folders("runs")]
    records = in_parallel(read, runs)
    found = [(run, record) for run, record in zip(runs, records, strict=True) if record]
    return sorted(found, key=lambda pair: (age(pair[1]), pair[1]["started_at"]), reverse=True)


def age(record: Record) -> str:
    """When the run began that its replies are from: rescoring an old run does not make it new."""
    started_at: str = record.get("rescored_from", record)["started_at"]
    return started_at


def write_results(run: Run, results: Results) -> None:
    rows = [asdict(result) for result in results.results]
    # Declared, since nothing can be inferred from a column of nulls or of empty lists.
    types = dict.fromkeys(("value", "ci_low", "ci_high"), pa.float64())
    types |= {"marks": pa.list_(pa.string()), "flags": pa.map_(pa.string(), pa.int64())}
    table = pa.table(
        {name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]}
    )
    put_table(run.store, run.key("metrics.parquet"), table)
    put_json(run, "metrics.json", results.to_dict())


def read_results(run: Run) -> Results:
    stored = get_json(run, "metrics.json", needs=("complete", "results", "failures"))
    if stored is None:
        if (read_record(run) or {}).get("finished_at"):
            raise DamagedError(
                f"{run.uri}/metrics.json is missing. Restore it, or rescore the run."
            )
        raise InputError(
            f"{run.uri} has no metrics yet: it is still running, or it was stopped. "
            "`ray-eval status` tells which. Running the same job again finishes it."
        )
    rows = tuple(Result(**{**row, "marks": tuple(row["marks"])}) for row in stored["results"])
    return Results(
        complete=stored["complete"], results=rows, failures=tuple(stored["failures"]), run=run.uri
    )


def put_json(run: Run, name: str, value: Record) -> None:
    text = json.dumps({"format": FORMAT} | value, indent=2, ensure_ascii=False, allow_nan=False)
    run.store.put(run.key(name), f"{text}\n".encode())


def get_json(run: Run, name: str, needs: Sequence[str] = ()) -> Record | None:
    data = run.store.get(run.key(name))
    if data is None:
        return None
    try:
        value: Record = json.loads(data)
        check_format(value["format"], run.uri)
        if lacking := [key for key in needs if key not in value]:
            raise KeyError(lacking)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(
            f"{run.uri}/{name} is damaged. Restore it, or move the run out of the store."
        ) from error
    return value
