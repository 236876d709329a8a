"""Says in `run.json` what a run is."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ray_eval.core.benchmark import Dataset
from ray_eval.core.identity import code_key, digest, method_key
from ray_eval.core.secrets import redact, redact_settings
from ray_eval.engines.requirements import versions
from ray_eval.job.judging import judge_cell, judge_name
from ray_eval.job.models import Model
from ray_eval.job.plan import ModelPlan, Task, describe
from ray_eval.job.schema import Job
from ray_eval.scoring.formulas import described
from ray_eval.store.runs import Record, age


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_record(
    job: Job,
    tasks: Sequence[Task],
    plans: Sequence[ModelPlan],
    judge: Model | None,
    data: str | None,
    limit: int | None,
    use_cache: bool,
) -> Record:
    return {
        "name": job.name,
        "state": "running",
        "started_at": now(),
        "finished_at": None,
        "job": redact_settings(job.to_dict()),
        "data_address": data and redact(_absolute(data)),
        "limit": limit,
        "use_cache": use_cache,
        "versions": versions(),
        "code": code_key(),
        "data": {task.dataset.label: _data(task.dataset) for task in tasks},
        "shots": {
            view.name: _data(view.shots.source)
            for view in (task.view for task in tasks)
            if view.shots and view.shots.source
        },
        "metrics": {
            task.column: [described(it) for it in task.benchmark.metrics if it.formula]
            for task in tasks
            if task.benchmark.metrics[-1].formula
        },
        "prompts": {task.column: _prompts(task) for task in tasks},
        "models": {plan.model.name: model_record(plan.model) for plan in plans},
        "judge": judge and {"name": judge_name(judge), **model_record(judge)},
        "cells": describe(plans, judge_cell(judge) if judge else None),
    }


def carry_over(earlier: Record, record: Record) -> None:
    """What a resumed run could not find out again."""
    record["started_at"] = earlier["started_at"]
    for name, model in record["models"].items():
        model["versions"] = earlier["models"][name].get("versions", {})


def rescored_record(source_id: str, source: Record, today: Record) -> Record:
    """What made the replies is as the source says, and what scores them as of today."""
    kept = {
        name: source.get(name) for name in ("models", "highlighter", "shots", "prompts", "series")
    }
    cells = {
        name: cell | {part: source["cells"][name][part] for part in ("model", "sampling", "method")}
        for name, cell in today["cells"].items()
    }
    origin = {"id": source_id, "started_at": age(source)}
    return today | kept | {"cells": cells, "rescored_from": origin}


def _data(dataset: Dataset) -> dict[str, Any]:
    return {
        "split": dataset.split,
        "origin": redact_settings(dataset.origin),
        "rows": len(dataset.samples),
        "fingerprint": dataset.fingerprint,
        "is_reference": dataset.is_reference,
        "documents": dataset.documents,
        "scorer_version": dataset.benchmark.version,
        **(
            {"scorer": redact_settings(dataset.benchmark.scorer)}
            if dataset.benchmark.is_own
            else {}
        ),
    }


def _prompts(task: Task) -> dict[str, Any]:
    """Free of the model and its sampling, so that those of two models can be compared."""
    ids = [sample.id for sample in task.view.samples]
    return {
        "method": method_key(task.method),
        "first": digest(ids, task.request_keys),
        **({"limit": len(ids)} if "limited" in task.view.marks else {}),
    }


def _absolute(address: str) -> str:
    return address if "://" in address else str(Path(address).expanduser().absolute())


def model_record(model: Model) -> dict[str, Any]:
    config = model.config
    return {
        "engine": config.engine,
        "checkpoint": config.weights and config.weights.fingerprint,
        **({"adapter": config.adapter.fingerprint} if config.adapter else {}),
        **({"system": digest(model.spec.system)} if model.spec.system else {}),
        **({"templated": model.is_templated} if config.weights else {}),
        **({"server": config.endpoint.runtime.server} if config.endpoint else {}),
        "gpus": config.gpus,
        "key": model.key,
    }
