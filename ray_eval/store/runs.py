"""`runs/<run-id>/`: a run's manifest, metrics and gate."""

import json
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Any, TypeVar

import pyarrow as pa

from ray_eval.core import FORMAT
from ray_eval.core.errors import DamagedError, InputError, NewerFormatError
from ray_eval.core.results import (
    Comparison,
    Gate,
    ModelTime,
    Policy,
    ReplicaTime,
    Result,
    Results,
    Timings,
)
from ray_eval.store import Store, in_parallel
from ray_eval.store.tables import check_format, put_table

T = TypeVar("T")
Record = dict[str, Any]

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_RECORD_KEYS = ("name", "state", "started_at", "finished_at", "job", "models", "cells")


@dataclass(frozen=True)
class Run:
    store: Store
    id: str
    # The highlighter's scored parts, which all runs share, are laid out as a run's under `cache/`.
    folder: str = "runs"
    # Set for a run that lies in another's folder.
    inner: str = ""

    @property
    def uri(self) -> str:
        return f"{self.store.uri}/{self.folder}/{self.id}{self.inner}"

    @property
    def baseline(self) -> "Run":
        """Where its gate keeps another run's replies, with the scores that this run gives them."""
        return replace(self, inner="/baseline")

    def key(self, name: str) -> str:
        return f"{self.folder}/{self.id}{self.inner}/{name}"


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


def is_done(run: Run, record: Record) -> bool:
    """Whether it is complete, or lacks only as many samples as its job's gate bears."""
    borne = record["job"].get("gate", {}).get("missing_rows", 0)
    if record["state"] != "incomplete" or not borne:
        return is_complete(record)
    with suppress(DamagedError):
        return all(result.unscored <= borne for result in read_results(run).results)
    return False


def write_record(run: Run, record: Record) -> None:
    put_json(run, "run.json", record)


def newest_first(store: Store, *, readable_only: bool = False) -> list[tuple[Run, Record]]:
    """A run that cannot be read raises, since it may be the newest, or need what is cached."""

    def read(run: Run) -> Record | None:
        with suppress(DamagedError, NewerFormatError) if readable_only else nullcontext():
            return read_record(run) or _unless_lost(run)
        return None

    runs = [Run(store, name) for name in store.folders("runs")]
    records = in_parallel(read, runs)
    found = [(run, record) for run, record in zip(runs, records, strict=True) if record]
    return sorted(found, key=lambda pair: (age(pair[1]), pair[1]["started_at"]), reverse=True)


def _unless_lost(run: Run) -> Record | None:
    """For a folder with no record. A run that is starting writes its record before any row."""
    # By files, since some services go on listing the folders of a run that was deleted.
    if not any(run.store.files(run.key(folder)) for folder in ("parts", "samples")):
        return None
    # It may have begun since the first look.
    if record := read_record(run):
        return record
    raise DamagedError(
        f"{run.uri}/run.json is missing. Restore it, or move the run out of the store."
    )


def model_entries(record: Record) -> dict[str, Record]:
    """By each model's name, its entry in the job."""
    return dict(zip(record["models"], record["job"]["models"], strict=True))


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
    return Results(
        complete=stored["complete"],
        results=tuple(built(Result, row) for row in stored["results"]),
        failures=tuple(stored["failures"]),
        run=run.uri,
        timings=tuple(map(_timings, stored.get("timings", ()))),
    )


def read_timings(run: Run) -> tuple[Timings, ...]:
    """Of the attempts so far. Metrics that are about to be replaced may be missing or damaged."""
    with suppress(DamagedError):
        return tuple(map(_timings, (get_json(run, "metrics.json") or {}).get("timings", ())))
    return ()


def _timings(stored: Record) -> Timings:
    models = [
        built(ModelTime, model, replicas=[built(ReplicaTime, it) for it in model["replicas"]])
        for model in stored["models"]
    ]
    return built(Timings, stored, models=models)


def built(kind: type[T], stored: Record, **inner: object) -> T:
    """A dataclass from its JSON, with lists as tuples. `inner` has fields that are built already.

    Keys that it has no field for are passed over, since a later release may have written it.
    """
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    given = ((name, it) for name, it in (stored | inner).items() if name in known)
    return kind(**{name: tuple(it) if isinstance(it, list) else it for name, it in given})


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


_KEYS = ("comparisons", "overall", *(it.name for it in fields(Gate) if it.default is MISSING))


def write_gate(run: Run, gate: Gate, markdown: str, junit: str) -> None:
    run.store.put(run.key("gate.md"), markdown.encode())
    run.store.put(run.key("gate.xml"), junit.encode())
    put_json(run, "gate.json", gate.to_dict())


def delete_gate(run: Run) -> None:
    for name in ("gate.json", "gate.md", "gate.xml"):
        run.store.delete(run.key(name))


def write_acceptance(run: Run, when: str) -> None:
    put_json(run, "accepted.json", {"accepted_at": when})


def is_accepted(run: Run) -> bool:
    return get_json(run, "accepted.json") is not None


def read_gate(run: Run) -> Gate | None:
    stored = get_json(run, "gate.json", needs=_KEYS)
    if stored is None:
        return None
    return built(
        Gate,
        stored,
        comparisons=[built(Comparison, row) for row in stored["comparisons"]],
        overall=[built(Comparison, row) for row in stored["overall"]],
        policy=built(Policy, stored["policy"]),
    )
