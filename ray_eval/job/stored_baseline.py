"""Plans a gate's baseline from another run: its replies, under this job's scorers and judge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ray_eval.core.cell import Cell, Item
from ray_eval.core.generation import Sampling
from ray_eval.core.metric import SCALES
from ray_eval.core.results import Result, Results
from ray_eval.core.secrets import MASK
from ray_eval.job.models import Located, locate
from ray_eval.job.plan import ModelPlan, Task, keyed_items, plan_cell
from ray_eval.job.rescoring import Rescoring, over_stored, unloaded_model
from ray_eval.job.schema import Job, ModelSpec
from ray_eval.job.section import checked
from ray_eval.store.finished import Finished
from ray_eval.store.runs import Record, Run, age, model_entries, read_record, read_results

# Its progress goes under another name, since a candidate is often its namesake.
_PREFIX = "baseline "
_COMMIT_DIGITS = 40
# Near zero, a few samples can halve a score.
_NOISE = 0.025


@dataclass(frozen=True)
class BaselineModel:
    name: str
    rescoring: Rescoring
    # The items that would be asked today just as they were then, and so can be generated again.
    repeatable: ModelPlan


@dataclass(frozen=True)
class StoredBaseline:
    source: Finished
    models: Sequence[BaselineModel]

    @property
    def plans(self) -> list[ModelPlan]:
        return [it.rescoring.plan for it in self.models]


def plan_baseline(source: Finished, job: Job, tasks: Sequence[Task]) -> StoredBaseline:
    return StoredBaseline(source, [_model(source, name, job, tasks) for name in source.models])


def baseline_record(source: Finished, today: Record) -> Record:
    """What made the replies is as the source says, and what scores them is as today's run says."""
    model, cells = next(iter(today["models"])), {}
    for cell in source.cells:
        if described := today["cells"].get(str(replace(cell, model=model))):
            cells[str(cell)] = source.record["cells"][str(cell)] | {"judge": described.get("judge")}
    scoring = ("started_at", "versions", "code", "data", "data_address", "metrics", "judge")
    origin = {"id": source.run.id, "started_at": age(source.record), "address": source.address}
    entries = model_entries(source.record)
    return {
        **source.record,
        **{name: today[name] for name in scoring},
        "job": source.record["job"] | {"models": [entries[name] for name in source.models]},
        "models": {name: dict(source.record["models"][name]) for name in source.models},
        "cells": cells,
        "rescored_from": origin,
    }


def rescored_baseline(run: Run, source: Finished) -> Finished | None:
    """None if the run was complete before `source` became its baseline."""
    record = read_record(run.baseline)
    if not record or record["rescored_from"]["address"] != source.address:
        return None
    results, doubt = read_results(run.baseline), record["outdated"]
    caveats = list(source.caveats)
    for then, now in _moved(source.results, results):
        change = (
            f"the baseline's {now.cell} has {now.metric} {now.value:.3g}, and had {then.value:.3g}"
        )
        caveats.append(f"{change} in its own run")
        # A judge or a scorer that fails everything would make any candidate look as good.
        if (now.value or 0) < (then.value or 0) / 2 - _NOISE * SCALES[now.unit]:
            doubt = doubt or (
                f"{change}. Check the scorer and the judge. If they are right, rescore "
                f"{source.run.id} and gate against that"
            )
    return Finished(run.baseline, record, results, source.models, caveats=(*caveats,), doubt=doubt)


def _moved(stored: Results, today: Results) -> Iterator[tuple[Result, Result]]:
    """The primary metrics that are other than they were, over the same number of samples."""
    before = {(it.cell, it.metric, it.n): it for it in stored.results if it.subset == "all"}
    for now in today.results:
        then = before.get((now.cell, now.metric, now.n))
        is_headline = now.primary and now.subset == "all"
        if then and is_headline and len({then.value, now.value} - {None}) == 2:
            yield then, now


def locate_again(source: Finished, model: BaselineModel) -> Located:
    """As its own job had it, and for a hub model at the same commit."""
    name = model.name
    entry, known = model_entries(source.record)[name], source.record["models"][name]
    args = {key: it for key, it in entry.get("engine_args", {}).items() if it != MASK}
    keys = entry | {"name": name, "engine": known["engine"], "engine_args": args, "replicas": None}
    # The fingerprint of a folder is a shorter hash, and is no revision.
    if len(known["checkpoint"] or "") == _COMMIT_DIGITS:
        keys["revision"] = known["checkpoint"]
    found = locate(checked(ModelSpec, keys, source.address), _PREFIX)
    return replace(found, scores_prompts=any(it.method.ranks for it, _ in model.repeatable.cells))


def _model(source: Finished, name: str, job: Job, tasks: Sequence[Task]) -> BaselineModel:
    entry = model_entries(source.record)[name]
    spec = ModelSpec(model=entry["model"], name=name, system=entry.get("system", ""))
    model = unloaded_model(spec, source.record["models"][name])
    cells: list[tuple[Cell, Sequence[Item]]] = []
    for task in tasks:
        if described := source.record["cells"].get(str(task.cell_name(name))):
            # It keeps its own sampling, since a change of that may be what is being gated.
            given = described["sampling"]
            sampling = Sampling(**given | {"stop": tuple(given["stop"])})
            cell = plan_cell(job, model, task, sampling)
            cells.append((cell, keyed_items(cell, task.view.samples, task.request_keys)))
    model = replace(model, spec=spec.model_copy(update={"name": _PREFIX + name}))
    rescoring = over_stored(source.run, ModelPlan(model, cells))
    repeatable = []
    for (cell, stored), (_, planned) in zip(rescoring.plan.cells, cells, strict=True):
        keys = {item.score_key for item in planned}
        repeatable.append((cell, [item for item in stored if item.score_key in keys]))
    return BaselineModel(name, rescoring, ModelPlan(model, repeatable))
