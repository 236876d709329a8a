"""`runs/<run-id>/`: a run's record and metrics, and how an address finds them."""

import json
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa

from ray_eval.core.errors import InfrastructureError, InputError, unknown
from ray_eval.core.results import FORMAT, Result, Results
from ray_eval.store import open_store
from ray_eval.store.base import Store, in_parallel
from ray_eval.store.tables import put_table

Record = dict[str, Any]

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
# `<store>/runs/<run-id>` or `<store>/latest`, and perhaps `@<model>`.
_ADDRESS = re.compile(r"(?:(.*?)/)??(?:runs/([^/@]+)|latest)/?(?:@(.+))?")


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
    return _get_json(run, "run.json")


def write_record(run: Run, record: Record) -> None:
    _put_json(run, "run.json", {"format": FORMAT, **record})


def newest_first(store: Store) -> list[tuple[Run, Record]]:
    runs = [Run(store, name) for name in store.folders("runs")]
    records = in_parallel(read_record, runs)
    found = [(run, record) for run, record in zip(runs, records, strict=True) if record]
    return sorted(found, key=lambda pair: pair[1]["started_at"], reverse=True)


def write_results(run: Run, results: Results) -> None:
    rows = [asdict(result) for result in results.results]
    # Declared, since nothing can be inferred from a column of nulls or of empty lists.
    types = dict.fromkeys(("value", "ci_low", "ci_high"), pa.float64())
    types |= {"marks": pa.list_(pa.string()), "flags": pa.map_(pa.string(), pa.int64())}
    table = pa.table(
        {name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]}
    )
    put_table(run.store, run.key("metrics.parquet"), table)
    _put_json(run, "metrics.json", results.to_dict())


def read_results(run: Run) -> Results:
    stored = _get_json(run, "metrics.json")
    if stored is None:
        raise InputError(
            f"{run.uri} has no metrics yet: it is still running, or it was stopped. "
            "In that case, run the same job again to finish it."
        )
    rows = tuple(Result(**{**row, "marks": tuple(row["marks"])}) for row in stored["results"])
    return Results(
        complete=stored["complete"], results=rows, failures=tuple(stored["failures"]), run=run.uri
    )


def find_results(address: str) -> Results:
    """The results at `<store>/runs/<run-id>` or `<store>/latest`; `@name` picks one model."""
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise InputError(
            f"{address!r} is not a run. Write <store>/runs/<run-id> or <store>/latest."
        )
    root, run_id, model = match.groups()
    store = open_store("." if root is None else root or "/")
    store.check()
    results = read_results(_named(store, run_id) if run_id else _latest(store))
    if model is None:
        return results
    if chosen := tuple(result for result in results.results if result.model == model):
        return replace(results, results=chosen)
    raise InputError(unknown("model", model, {result.model for result in results.results}))


def _named(store: Store, run_id: str) -> Run:
    run = Run(store, run_id)
    if read_record(run) is None:
        raise InputError(f"{store.uri}: {unknown('run', run_id, store.folders('runs'))}")
    return run


def _latest(store: Store) -> Run:
    runs = newest_first(store)
    for run, record in runs:
        if record["state"] == "complete":
            return run
    hint = f"Its newest run is {runs[0][0].uri}." if runs else "Check the store's address."
    raise InputError(f"{store.uri} holds no complete run. {hint}")


def _put_json(run: Run, name: str, value: Record) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    run.store.put(run.key(name), f"{text}\n".encode())


def _get_json(run: Run, name: str) -> Record | None:
    data = run.store.get(run.key(name))
    if data is None:
        return None
    try:
        value: Record = json.loads(data)
        newer = value["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InfrastructureError(
            f"{run.uri}/{name} is damaged. Restore it, or move the run out of the store."
        ) from error
    if newer:
        raise InputError(
            f"{run.uri} has format {value['format']}, and this release reads up to {FORMAT}. "
            "Upgrade ray-eval."
        )
    return value
