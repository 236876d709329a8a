"""Chooses the run that a job writes to, and says in `run.json` what it is."""

import re
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.secrets import redact_settings
from ray_eval.engines.requirements import versions
from ray_eval.job.judging import judge_cell, judge_name
from ray_eval.job.models import Model
from ray_eval.job.plan import ModelPlan, Task, describe
from ray_eval.job.schema import Job
from ray_eval.store.base import Store
from ray_eval.store.runs import Record, Run, newest_first, read_record


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_record(
    job: Job,
    tasks: Sequence[Task],
    plans: Sequence[ModelPlan],
    judge: Model | None,
    limit: int | None,
    use_cache: bool,
) -> Record:
    return {
        "name": job.name,
        "state": "running",
        "started_at": now(),
        "finished_at": None,
        "job": redact_settings(job.to_dict()),
        "limit": limit,
        "use_cache": use_cache,
        "versions": versions(),
        "data": {task.dataset.label: _data(task.dataset) for task in tasks},
        "shots": {
            view.name: _data(view.shots.source)
            for view in (task.view for task in tasks)
            if view.shots and view.shots.source
        },
        "models": {plan.model.name: model_record(plan.model) for plan in plans},
        "judge": judge and {"name": judge_name(judge), **model_record(judge)},
        "cells": describe(plans, judge_cell(judge) if judge else None),
    }


def choose_run(store: Store, run_id: str | None, record: Record) -> tuple[Run, Record | None]:
    """The run to write to, and its record if it has begun before."""
    if run_id:
        run = Run(store, run_id)
        earlier = read_record(run)
        if earlier and (change := next(_changes(earlier, record), None)):
            raise InputError(
                f"run {run_id} is of another job: {change}. Choose a new --run-id, or none; "
                "replies that still apply are reused from the cache."
            )
        return run, earlier
    for run, earlier in newest_first(store):
        if earlier["name"] == record["name"] and not any(_changes(earlier, record)):
            if earlier["state"] != "complete":
                return run, earlier
            # An unfinished run that is older still has been overtaken.
            break
    return Run(store, _new_id(record["name"])), None


def _changes(before: Record, after: Record) -> Iterator[str]:
    for option, flag in (("limit", "--limit"), ("use_cache", "--no-cache")):
        if before[option] != after[option]:
            yield f"{flag} differs"
    for cell in sorted(before["cells"].keys() ^ after["cells"].keys()):
        yield f"{cell} was {'added' if cell in after['cells'] else 'removed'}"
    for cell, parts in after["cells"].items():
        for part, value in before["cells"].get(cell, {}).items():
            if parts.get(part) != value:
                yield f"{cell} differs in its {part}"


def _new_id(name: str) -> str:
    slug = re.sub(r"[^A-Za-z0-9]+", "-", name)[:64].strip("-") or "run"
    # The suffix keeps apart two jobs that start in the same second.
    return f"{slug}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def _data(dataset: Dataset) -> dict[str, Any]:
    return {
        "split": dataset.split,
        "origin": redact_settings(dataset.origin),
        "rows": len(dataset.samples),
        "fingerprint": dataset.fingerprint,
        "is_reference": dataset.is_reference,
        "documents": dataset.documents,
        "scorer_version": dataset.benchmark.version,
    }


def model_record(model: Model) -> dict[str, Any]:
    config = model.config
    return {
        "engine": config.engine,
        "checkpoint": config.weights and config.weights.fingerprint,
        "gpus": config.gpus,
        "key": model.key,
    }
