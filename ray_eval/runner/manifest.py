"""Describes a run in its manifest, and finds the unfinished run of the same job, if any."""

import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from ray_eval.config.document import absolute
from ray_eval.config.job import Job
from ray_eval.core.benchmark import Benchmark, Dataset
from ray_eval.core.cell import Cell
from ray_eval.core.errors import InputError
from ray_eval.core.items import WorkItem
from ray_eval.core.keys import code_key, digest, method_key, scorer_version
from ray_eval.core.secrets import redact, redact_settings
from ray_eval.engines.arguments import reply_settings
from ray_eval.engines.base import LOCAL_ENGINES, versions
from ray_eval.executor.base import Outcome
from ray_eval.plan.models import FRESH_HOURS, PlacedModel
from ray_eval.plan.tasks import ModelPlan, Task
from ray_eval.runner.judge import judge_cell, judge_name
from ray_eval.runner.verdicts import Judgement
from ray_eval.store import Store, heartbeats
from ray_eval.store.run_index import facts_of, newest_first, with_manifests
from ray_eval.store.runs import (
    CellInfo,
    DataInfo,
    Manifest,
    ModelInfo,
    Origin,
    PromptInfo,
    Run,
    is_complete,
    is_done,
    read_manifest,
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_manifest(
    job: Job,
    tasks: Sequence[Task],
    plans: Sequence[ModelPlan],
    judge: PlacedModel | None,
    data: str | None,
    limit: int | None,
    use_cache: bool,
) -> Manifest:
    views = [task.view for task in tasks]
    return Manifest(
        name=job.name,
        state="running",
        started_at=now(),
        finished_at=None,
        job=_stored(job),
        data_address=data and redact(absolute(data)),
        limit=limit,
        use_cache=use_cache,
        versions=versions(),
        code=code_key(),
        data={task.dataset.label: _data(task.dataset) for task in tasks},
        shots={it.name: _data(it.shots.source) for it in views if it.shots and it.shots.source},
        metrics={task.column: found for task in tasks if (found := _metrics(task.benchmark))},
        prompts={task.column: _prompts(task) for task in tasks},
        models={plan.model.name: model_info(plan.model) for plan in plans},
        judge=replace(model_info(judge), name=judge_name(judge)) if judge else None,
        cells={
            str(cell.name): _cell(cell, items, judge) for it in plans for cell, items in it.cells
        },
        highlighter=None,
        series=(),
    )


def _stored(job: Job) -> dict[str, Any]:
    exports = {"export": [it.to_stored() for it in job.export]} if job.export else {}
    return dict(redact_settings(job.to_dict()) | exports)


def resumed_manifest(earlier: Manifest, today: Manifest) -> Manifest:
    """Keep what a resumed run could not find out again."""
    models = {
        name: replace(it, versions=earlier.models[name].versions)
        for name, it in today.models.items()
    }
    return replace(today, started_at=earlier.started_at, models=models)


def with_versions(
    manifest: Manifest, outcomes: Mapping[str, Outcome], judgement: Judgement | None
) -> Manifest:
    """Add the versions of the libraries on the nodes where the models ran."""
    models = {
        name: replace(it, versions=outcomes[name].versions or it.versions or {})
        for name, it in manifest.models.items()
    }
    judge = manifest.judge and replace(
        manifest.judge, versions=judgement.versions if judgement else None
    )
    return replace(manifest, models=models, judge=judge)


def rescored_manifest(source_id: str, source: Manifest, today: Manifest) -> Manifest:
    """Take what made the replies from the source, and what scores them from today."""
    cells = {
        name: replace(source.cells[name], samples=it.samples, golds=it.golds, judge=it.judge)
        for name, it in today.cells.items()
    }
    made = ("models", "highlighter", "shots", "prompts", "series")
    kept = {name: getattr(source, name) for name in made}
    job = today.job | {key: source.job[key] for key in source.job.keys() & {"export"}}
    return replace(today, **kept, job=job, cells=cells, rescored_from=Origin(source_id, source.age))


def _data(dataset: Dataset) -> DataInfo:
    benchmark = dataset.benchmark
    return DataInfo(
        split=dataset.split,
        origin=redact_settings(dataset.origin),
        rows=dataset.rows,
        fingerprint=dataset.fingerprint,
        is_reference=dataset.is_reference,
        documents=dataset.documents,
        scorer_version=scorer_version(benchmark),
        scorer={} if benchmark.is_built_in else redact_settings(benchmark.scorer.to_dict()),
        sandbox=benchmark.scorer.probe_sandbox(),
        confidential=benchmark.confidential,
    )


def _metrics(benchmark: Benchmark) -> list[dict[str, Any]]:
    if benchmark.is_lm_evals:
        return []
    known = {metric.name for metric in benchmark.scorer.metrics if benchmark.is_built_in}
    return [asdict(metric) for metric in benchmark.metrics if metric.name not in known]


def _prompts(task: Task) -> PromptInfo:
    ids = [sample.id for sample in task.view.samples]
    limit = len(ids) // task.view.repeats if "limited" in task.view.marks else None
    return PromptInfo(
        method=method_key(task.method), first=digest(ids, task.request_keys), limit=limit
    )


def _cell(cell: Cell, items: Sequence[WorkItem], judge: PlacedModel | None) -> CellInfo:
    is_judged = cell.benchmark.judged_metric
    return CellInfo(
        model=cell.model_key,
        sampling=cell.sampling.to_dict(),
        method=cell.key,
        samples=digest([(item.sample.id, item.key) for item in items]),
        golds=digest([item.sample.gold for item in items]),
        judge=digest(judge.key, judge_cell(judge).key) if judge and is_judged else None,
    )


def model_info(model: PlacedModel) -> ModelInfo:
    config = model.config
    return ModelInfo(
        engine=config.engine,
        checkpoint=config.weights.fingerprint if config.weights else None,
        gpus=config.gpus,
        key=model.key,
        adapter=config.adapter.fingerprint if config.adapter else None,
        system=digest(model.spec.system) if model.spec.system else None,
        server=config.endpoint.runtime.server if config.endpoint else None,
        templated=model.is_templated if config.weights else None,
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
# What to say of a change that the job file does not show.
_UNSEEN = {
    "model": "the endpoint's address, the plug-in's code or this release's rendering has changed",
    "method": "the method's options, wording or code have changed",
    "samples": "the rows, the task's limit, the examples or the prompts have changed",
    "golds": "the data has changed",
    "judge": "the judge's weights or wording have changed",
}


def choose_run(store: Store, run_id: str | None, manifest: Manifest) -> Run:
    if run_id:
        return Run(store, run_id)
    entries, job = (
        newest_first(store, readable_only=True),
        (manifest.name, facts_of(manifest).cells),
    )
    alike = (it for it in entries if (it.facts.name, it.facts.cells) == job)
    for entry, earlier in with_manifests(alike, readable_only=True):
        if not any(_changes(earlier, manifest)):
            if not is_done(entry.run, earlier) and not _has_gone_stale(entry.run, earlier):
                return entry.run
            # An unfinished run that is older still has been overtaken.
            break
    return new_run(store, manifest.name)


def new_run(store: Store, name: str) -> Run:
    slug = re.sub(r"[^A-Za-z0-9]+", "-", name)[:64].strip("-") or "run"
    # The suffix keeps apart two jobs that start in the same second.
    return Run(store, f"{slug}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def earlier_manifest(run: Run, manifest: Manifest) -> Manifest | None:
    """Return the run's manifest if it has begun before, and refuse a run of another job."""
    earlier = read_manifest(run)
    if earlier and (change := next(_changes(earlier, manifest), None)):
        raise InputError(
            f"run {run.id} is of another job: {change}. Choose a new --run-id, or none; "
            "replies that still apply are reused from the cache."
        )
    # An unfinished run may go on with a scorer that has been mended.
    if earlier and is_complete(earlier) and _custom_scorers(earlier) != _custom_scorers(manifest):
        raise InputError(
            f"run {run.id} is complete, and a scorer has changed since. Choose a new --run-id, "
            "or use `ray-eval rescore`."
        )
    return earlier


def _custom_scorers(manifest: Manifest) -> dict[str, int]:
    return {label: it.scorer_version for label, it in manifest.data.items() if it.scorer}


def _has_gone_stale(run: Run, manifest: Manifest) -> bool:
    """Tell if a run is too old to resume. One bad row would else tie a job to it for ever."""
    specs = manifest.job["models"]
    unpinned = any(
        it.get("engine", "auto") not in ("auto", *LOCAL_ENGINES) and not it.get("revision")
        for it in specs
    )
    if manifest.use_cache and not unpinned:
        return False
    recorded = datetime.fromisoformat(manifest.finished_at or manifest.started_at).timestamp()
    last = max([recorded, *(beat.at for beat in heartbeats.read_all(run))])
    return time.time() - last > FRESH_HOURS * 3600


def _changes(before: Manifest, after: Manifest) -> Iterator[str]:
    if before.rescored_from:
        yield f"it is a rescoring of {before.rescored_from.id}"
    if before.limit != after.limit:
        yield f"--limit was {before.limit or 'not given'} and is {after.limit or 'not given'}"
    if before.use_cache != after.use_cache:
        yield f"--no-cache was {'added' if before.use_cache else 'removed'}"
    for cell in sorted(before.cells.keys() ^ after.cells.keys()):
        yield f"{cell} was {'added' if cell in after.cells else 'removed'}"
    for name, entry in after.entries.items():
        servers = {it.models[name].server for it in (before, after) if name in it.models} - {None}
        if len(servers) > 1 and entry.get("revision") and not entry.get("name"):
            yield f"{name} is at another address, and has no `name` to say that it has moved"
    for cell, info in after.cells.items():
        for part, value in vars(before.cells.get(cell, info)).items():
            if getattr(info, part) != value:
                old, new = (_settings(manifest, cell, part) for manifest in (before, after))
                yield f"{cell} differs in its {part} ({_difference(old, new) or _UNSEEN[part]})"


def _settings(manifest: Manifest, cell: str, part: str) -> dict[str, Any]:
    """Return the settings that a reader could change to change that part of the cell."""
    if part == "sampling":
        return manifest.cells[cell].sampling
    if part == "judge":
        return {"judge": manifest.judge and manifest.judge.name}
    for name, model in manifest.models.items():
        if part == "model" and model.key == manifest.cells[cell].model:
            entry = manifest.entries[name]
            args = reply_settings(entry.get("engine_args", {}))
            return {
                "engine": model.engine,
                "on a GPU": model.gpus > 0,
                "checkpoint": model.checkpoint,
                "adapter": model.adapter,
                **{key: entry.get(key) for key in _MODEL_KEYS},
                **{f"engine_args.{key}": value for key, value in args.items()},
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
