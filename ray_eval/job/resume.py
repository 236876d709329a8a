"""Chooses the run that a job writes to: a new one, or one of the same job that is unfinished."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ray_eval.core.errors import InputError
from ray_eval.engines.arguments import reply_settings
from ray_eval.engines.base import OWN_ENGINES
from ray_eval.job.models import FRESH_HOURS
from ray_eval.store import heartbeats
from ray_eval.store.base import Store
from ray_eval.store.runs import (
    Record,
    Run,
    is_complete,
    is_done,
    model_entries,
    newest_first,
    read_record,
)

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
        it.get("engine", "auto") not in ("auto", *OWN_ENGINES) and not it.get("revision")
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
