"""Describes a run in its manifest, and finds the unfinished run of the same job, if any."""

import json
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ray_eval.config.job import Job
from ray_eval.core.benchmark import Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.keys import code_key, digest, method_key, scorer_version
from ray_eval.core.secrets import redact, redact_settings
from ray_eval.engines.arguments import reply_settings
from ray_eval.engines.base import LOCAL_ENGINES, versions
from ray_eval.plan.models import FRESH_HOURS, PlacedModel
from ray_eval.plan.tasks import ModelPlan, Task, describe
from ray_eval.runner.judge import judge_cell, judge_name
from ray_eval.store import Store, heartbeats
from ray_eval.store.runs import (
    Record,
    Run,
    age,
    is_complete,
    is_done,
    model_entries,
    newest_first,
    read_record,
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_record(
    job: Job,
    tasks: Sequence[Task],
    plans: Sequence[ModelPlan],
    judge: PlacedModel | None,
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
            task.column: [
                asdict(it)
                for it in task.benchmark.metrics
                if not task.benchmark.is_built_in or "@" in it.name
            ]
            for task in tasks
            if task.benchmark.pass_at or not task.benchmark.is_built_in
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
        "scorer_version": scorer_version(dataset.benchmark),
        **(
            {"scorer": redact_settings(dataset.benchmark.scorer.to_dict())}
            if not dataset.benchmark.is_built_in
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


def model_record(model: PlacedModel) -> dict[str, Any]:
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


_MODEL_KEYS = (
    "model",
    "revision",
    "base_url",
    "chat_template",
    "chat_template_kwargs",
    "batch_invariant",
    "system",
    "reasoning_tags",
)
# For a change that the job file does not show.
_UNSEEN = {
    "model": "the endpoint's address, the plug-in's code or this release's rendering has changed",
    "method": "the method's options, wording or code have changed",
    "samples": "the rows, the task's limit, the examples or the prompts have changed",
    "golds": "the data has changed",
    "judge": "the judge's weights or wording have changed",
}


def choose_run(store: Store, run_id: str | None, record: Record) -> Run:
    if run_id:
        return Run(store, run_id)
    for run, earlier in newest_first(store, readable_only=True):
        if earlier["name"] == record["name"] and not any(_changes(earlier, record)):
            if not is_done(run, earlier) and not _has_gone_stale(run, earlier):
                return run
            # An unfinished run that is older still has been overtaken.
            break
    return new_run(store, record["name"])


def new_run(store: Store, name: str) -> Run:
    slug = re.sub(r"[^A-Za-z0-9]+", "-", name)[:64].strip("-") or "run"
    # The suffix keeps apart two jobs that start in the same second.
    return Run(store, f"{slug}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def begun(run: Run, record: Record) -> Record | None:
    """The run's record, if it has begun before. Refuses a run of another job."""
    earlier = read_record(run)
    if earlier and (change := next(_changes(earlier, record), None)):
        raise InputError(
            f"run {run.id} is of another job: {change}. Choose a new --run-id, or none; "
            "replies that still apply are reused from the cache."
        )
    # An unfinished run may go on with a scorer that has been mended.
    if earlier and is_complete(earlier) and _own_scorers(earlier) != _own_scorers(record):
        raise InputError(
            f"run {run.id} is complete, and a scorer has changed since. Choose a new --run-id, "
            "or use `ray-eval rescore`."
        )
    return earlier


def _own_scorers(record: Record) -> dict[str, int]:
    return {label: it["scorer_version"] for label, it in record["data"].items() if "scorer" in it}


def _has_gone_stale(run: Run, record: Record) -> bool:
    """Otherwise one row that always fails would have a nightly job report one night for ever."""
    specs = record["job"]["models"]
    unpinned = any(
        it.get("engine", "auto") not in ("auto", *LOCAL_ENGINES) and not it.get("revision")
        for it in specs
    )
    if record["use_cache"] and not unpinned:
        return False
    recorded = datetime.fromisoformat(record["finished_at"] or record["started_at"]).timestamp()
    last = max([recorded, *(beat.at for beat in heartbeats.read_all(run))])
    return time.time() - last > FRESH_HOURS * 3600


def _changes(before: Record, after: Record) -> Iterator[str]:
    if "rescored_from" in before:
        yield f"it is a rescoring of {before['rescored_from']['id']}"
    if before["limit"] != after["limit"]:
        yield f"--limit was {before['limit'] or 'not given'} and is {after['limit'] or 'not given'}"
    if before["use_cache"] != after["use_cache"]:
        yield f"--no-cache was {'added' if before['use_cache'] else 'removed'}"
    for cell in sorted(before["cells"].keys() ^ after["cells"].keys()):
        yield f"{cell} was {'added' if cell in after['cells'] else 'removed'}"
    for name, entry in model_entries(after).items():
        servers = {it["models"].get(name, {}).get("server") for it in (before, after)} - {None}
        if len(servers) > 1 and entry.get("revision") and not entry.get("name"):
            yield f"{name} is at another address, and has no `name` to say that it has moved"
    for cell, parts in after["cells"].items():
        for part, value in before["cells"].get(cell, {}).items():
            if parts.get(part) != value:
                old, new = (_settings(record, cell, part) for record in (before, after))
                yield f"{cell} differs in its {part} ({_difference(old, new) or _UNSEEN[part]})"


def _settings(record: Record, cell: str, part: str) -> dict[str, Any]:
    """What a reader could change to change that part of the cell."""
    if part == "sampling":
        return dict(record["cells"][cell][part])
    if part == "judge":
        return {"judge": (record["judge"] or {}).get("name")}
    if part != "model":
        return {}
    key = record["cells"][cell]["model"]
    for spec, model in zip(record["job"]["models"], record["models"].values(), strict=True):
        if model["key"] == key:
            args = reply_settings(spec.get("engine_args", {}))
            return {
                "engine": model["engine"],
                "on a GPU": model["gpus"] > 0,
                "checkpoint": model["checkpoint"],
                "adapter": model.get("adapter"),
                **{name: spec.get(name) for name in _MODEL_KEYS},
                **{f"engine_args.{name}": value for name, value in args.items()},
            }
    return {}


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str:
    return "; ".join(
        f"{name} was {_shown(old.get(name))} and is {_shown(new.get(name))}"
        for name in old | new
        if old.get(name) != new.get(name)
    )


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
