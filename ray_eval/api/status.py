"""`status`: how a run is going, from the store alone."""

import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from ray_eval.core.cell import Status
from ray_eval.core.progress import ModelStatus, RunStatus
from ray_eval.core.results import Results
from ray_eval.store import heartbeats, runs
from ray_eval.store.addresses import find_run
from ray_eval.store.heartbeats import Heartbeat
from ray_eval.store.runs import Record


def status(run: str | os.PathLike[str]) -> RunStatus:
    """Of `<store>/runs/<run-id>`, or of `<store>/latest`, here the newest run in any state."""
    found, record, model = find_run(run, latest_is_complete=False)
    beats = heartbeats.read_all(found)
    # Read again, since a driver that has just finished takes its heartbeat away.
    record = runs.read_record(found) or record
    origin = record.get("rescored_from", {}).get("id")
    silent = RunStatus(
        run=found.uri, state="dead", rescored_from=origin, started_at=record["started_at"]
    )
    if beats and not runs.is_complete(record):
        return _with_heartbeat(silent, beats[-1], model)
    if record["state"] == "running":
        return silent
    results = runs.read_results(found)
    return replace(
        silent,
        state=record["state"],
        finished_at=record["finished_at"],
        models=tuple(it for it in _totals(record, results) if model in (None, it.model)),
        failures=results.failures,
    )


def _with_heartbeat(silent: RunStatus, beat: Heartbeat, model: str | None) -> RunStatus:
    shown = [it for it in beat.models if model in (None, it.model)]
    causes = [f"{it.model}: {it.cause}" for it in shown if it.cause]
    return replace(
        silent,
        state=beat.ending or ("running" if beat.is_live else "dead"),
        driver=f"process {beat.pid} on {beat.host}",
        heard_at=datetime.fromtimestamp(beat.at, UTC).isoformat(timespec="microseconds"),
        models=tuple(
            ModelStatus(
                model=it.model,
                state=it.state if beat.is_live or it.ended else "stopped",
                total=it.total,
                answered=it.stored + it.generated,
                failed=it.failed,
            )
            for it in shown
        ),
        failures=tuple(filter(None, [*causes, beat.error])),
        events=beat.events,
    )


def _totals(record: Record, results: Results) -> Iterator[ModelStatus]:
    cells = [it for cell, it in results.headlines.items() if str(cell) in record["cells"]]
    for model in record["models"]:
        own = [it for it in cells if it.model == model]
        total = sum(it.counts[status] for it in own for status in Status)
        failed = sum(it.unscored for it in own)
        state = "incomplete" if failed else "done"
        yield ModelStatus(
            model=model, state=state, total=total, answered=total - failed, failed=failed
        )
