"""MLflow: one of its runs for each training run, so that the checkpoints make a curve."""

import os
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from ray_eval.config.exports import MlflowSpec
from ray_eval.core.errors import InputError
from ray_eval.exports.records import Record
from ray_eval.store import in_parallel
from ray_eval.store.finished import ScoredRun

_CURVE = "ray_eval.curve"
# A request takes 1,000 figures. A value goes in the same one as the ends of its interval.
_METRICS_AT_ONCE = 333
_THREADS = 8


def tracking_uri(spec: MlflowSpec) -> str:
    """Without one, MLflow would write into the working directory, which Ray deletes."""
    return spec.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI", "")


def send(spec: MlflowSpec, run: ScoredRun, records: Sequence[Record], report: Path | None) -> int:
    """Log what the server lacks, and return how many records had any such."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client = MlflowClient(tracking_uri(spec))
    experiment = _experiment(client, spec.experiment or run.manifest.name)
    finished_at = datetime.fromisoformat(run.manifest.finished_at or run.manifest.started_at)
    time, sent = round(finished_at.timestamp() * 1000), 0
    for record in records:
        target = _run(client, experiment, record)
        id_, lacks = target.info.run_id, partial(_lacks, client, target, record, time)
        if not (names := [*compress(record.figures, in_parallel(lacks, record.figures, _THREADS))]):
            continue
        # The figures come last, so that an export that breaks off is made again in full.
        if report:
            client.log_artifact(id_, str(report), run.run.id)
        for name, fact in record.facts.items():
            client.set_tag(id_, f"ray_eval.{name}", fact)
        client.update_run(id_, status="FINISHED")
        for start in range(0, len(names), _METRICS_AT_ONCE):
            some = (record.figures[name] for name in names[start : start + _METRICS_AT_ONCE])
            metrics = [Metric(*pair, time, record.step) for it in some for pair in it.items()]
            client.log_batch(id_, metrics, synchronous=True)
        sent += 1
    return sent


def _experiment(client: Any, name: str) -> str:
    found = client.get_experiment_by_name(name)
    if found and found.lifecycle_stage != "active":
        raise InputError(f"the experiment {name!r} is deleted. Restore it, or name another.")
    return str(found.experiment_id if found else client.create_experiment(name))


def _run(client: Any, experiment: str, record: Record) -> Any:
    found = client.search_runs([experiment], f"tags.`{_CURVE}` = '{record.curve}'", max_results=1)
    tags = {_CURVE: record.curve}
    return found[0] if found else client.create_run(experiment, tags=tags, run_name=record.group)


def _lacks(client: Any, target: Any, record: Record, time: int, name: str) -> bool:
    """A value is a duplicate if the step had it last before this run's end, or first after it."""
    if name not in target.data.metrics:
        return True
    history = client.get_metric_history(target.info.run_id, name)
    points = sorted((it.timestamp, it.value) for it in history if it.step == record.step)
    before = [value for at, value in points if at <= time]
    after = [value for at, value in points if at > time]
    return record.figures[name][name] not in (*before[-1:], *after[:1])
