"""Finds the run at `<store>/runs/<run-id>` or `<store>/latest`, perhaps with `@<model>`."""

import os
import re

from ray_eval.core.errors import InputError, unknown
from ray_eval.store import open_store
from ray_eval.store.base import Store
from ray_eval.store.runs import Record, Run, check_run_id, is_complete, newest_first, read_record

_ADDRESS = re.compile(r"(?:(.*?)/)??(?:runs/([^/@]+)|latest)/?(?:@(.+))?")


class NoCompleteRunError(InputError):
    """The store has runs, and none of them is complete."""


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def is_latest(address: str | os.PathLike[str]) -> bool:
    match = _ADDRESS.fullmatch(os.fspath(address))
    return bool(match and not match[2])


def find_run(
    address: str | os.PathLike[str], *, latest_is_complete: bool = True, but: str | None = None
) -> tuple[Run, Record, str | None]:
    """The run, its record, and the model that the address picks. `latest` is never run `but`."""
    match = _ADDRESS.fullmatch(address := os.fspath(address))
    if not match:
        raise InputError(
            f"{address!r} is not a run. Write <store>/runs/<run-id> or <store>/latest."
        )
    root, run_id, model = match.groups()
    store = open_store("." if root is None else root or "/")
    store.check()
    run, record = _named(store, run_id) if run_id else _latest(store, latest_is_complete, but)
    if model is not None and model not in record["models"]:
        raise InputError(unknown("model", model, record["models"]))
    return run, record, model


def _named(store: Store, run_id: str) -> tuple[Run, Record]:
    check_run_id(run_id)
    if record := read_record(run := Run(store, run_id)):
        return run, record
    raise InputError(f"{store.uri}: {unknown('run', run_id, store.folders('runs'))}")


def _latest(store: Store, complete: bool, but: str | None) -> tuple[Run, Record]:
    if not (runs := [(run, record) for run, record in newest_first(store) if run.id != but]):
        kind = "complete run" if complete else "run"
        raise InputError(f"{store.uri} holds no {kind}. Check the store's address.")
    for run, record in runs:
        # A rescoring that was stopped is never resumed, and says nothing of the job.
        if is_complete(record) or not (complete or "rescored_from" in record):
            return run, record
    raise NoCompleteRunError(
        f"{store.uri} holds no complete run. Its newest run is {runs[0][0].uri}."
    )
