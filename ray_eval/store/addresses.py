"""Finds the run at `<store>/runs/<run-id>` or `<store>/latest`, perhaps with `@<model>`."""

import os
import re

from ray_eval.core.errors import InputError, unknown
from ray_eval.store import open_store
from ray_eval.store.base import Store
from ray_eval.store.runs import Record, Run, check_run_id, is_done, newest_first, read_record

_ADDRESS = re.compile(r"(?:(.*?)/)??(?:runs/([^/@]+)(/baseline)?|latest)/?(?:@(.+))?")


class NoCompleteRunError(InputError):
    """The store has runs, and none of them is complete."""


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def is_latest(address: str | os.PathLike[str]) -> bool:
    match = _ADDRESS.fullmatch(os.fspath(address))
    return bool(match and not match[2])


def parse_address(address: str | os.PathLike[str]) -> tuple[Store, Run | None, str | None]:
    """The store, the run unless that is `latest`, and the model that the address picks."""
    match = _ADDRESS.fullmatch(address := os.fspath(address))
    if not match:
        raise InputError(
            f"{address!r} is not a run. Write <store>/runs/<run-id> or <store>/latest."
        )
    root, run_id, inner, model = match.groups()
    store = open_store("." if root is None else root or "/")
    store.check()
    return store, Run(store, run_id, inner=inner or "") if run_id else None, model


def find_run(
    address: str | os.PathLike[str], *, latest_is_complete: bool = True
) -> tuple[Run, Record, str | None]:
    """The run, its record, and the model that the address picks."""
    store, named, model = parse_address(address)
    run, record = _named(named) if named else _latest(store, latest_is_complete)
    if model is not None and model not in record["models"]:
        raise InputError(unknown("model", model, record["models"]))
    return run, record, model


def _named(run: Run) -> tuple[Run, Record]:
    check_run_id(run.id)
    if record := read_record(run):
        return run, record
    if run.inner:
        raise InputError(
            f"{run.uri} is not there: the run's gate had no other run as its baseline."
        )
    raise InputError(f"{run.store.uri}: {unknown('run', run.id, run.store.folders('runs'))}")


def _latest(store: Store, complete: bool) -> tuple[Run, Record]:
    if not (runs := newest_first(store)):
        kind = "complete run" if complete else "run"
        raise InputError(f"{store.uri} holds no {kind}. Check the store's address.")
    for run, record in runs:
        # A rescoring that was stopped is never resumed, and says nothing of the job.
        if is_done(run, record) or not (complete or "rescored_from" in record):
            return run, record
    raise NoCompleteRunError(
        f"{store.uri} holds no complete run. Its newest run is {runs[0][0].uri}."
    )
