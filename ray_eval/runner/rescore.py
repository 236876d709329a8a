"""Plans a run whose replies are all those of another, to be scored by today's code."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray_eval.config.job import Job, ModelSpec
from ray_eval.core.cell import Cell, CellName, Grade, Status
from ray_eval.core.errors import InputError
from ray_eval.core.items import GenerationResult, WorkItem
from ray_eval.core.keys import scorer_version
from ray_eval.core.rows import INDENTATION
from ray_eval.core.sample import Problem, Sample
from ray_eval.engines.base import EngineConfig
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.models import PlacedModel
from ray_eval.plan.tasks import ModelPlan, Task, plan_model
from ray_eval.store import samples
from ray_eval.store.runs import Manifest, ModelInfo, Run
from ray_eval.store.tables import get_table

_COLUMNS = (
    *("id", "subset", "cluster", "key", "question", "options", "gold"),
    *("marks", "error", "generated_at"),
)


@dataclass(frozen=True)
class Rescoring:
    source: Run
    plan: ModelPlan
    # By cell and id, why an item has no reply to score.
    errors: Mapping[tuple[CellName, str], str]
    # How today's samples differ from the stored ones, if they do.
    mismatch: str


def plan_rescoring(
    source: Run, manifest: Manifest, job: Job, tasks: Sequence[Task]
) -> list[Rescoring]:
    plans = []
    for masked, (name, known) in zip(job.models, manifest.models.items(), strict=True):
        model = unloaded_model(masked.model_copy(update={"name": name}), known)
        plans.append(plan_model(job, model, tasks))
    names = {str(cell.name) for plan in plans for cell, _ in plan.cells}
    if odd := sorted(names ^ manifest.cells.keys()):
        raise _mismatch(
            source, f"{odd[0]} is in {'only the job' if odd[0] in names else 'only the run'}"
        )
    for dataset in (task.dataset for task in tasks):
        then = manifest.data.get(dataset.label, dataset).documents
        if then != dataset.documents:
            raise _mismatch(
                source, f"the passages of {dataset.label} were {then}, not {dataset.documents}"
            )
    work = [over_stored(source, plan) for plan in plans]
    if mismatch := next((it.mismatch for it in work if it.mismatch), ""):
        raise _mismatch(source, mismatch)
    return work


def unloaded_model(spec: ModelSpec, known: ModelInfo) -> PlacedModel:
    """Stand in for a model of a stored run. Its checkpoint is not needed, and may be gone."""
    return PlacedModel(spec, EngineConfig(known.engine, spec.model, {}, known.gpus), known.key)


def over_stored(source: Run, plan: ModelPlan) -> Rescoring:
    """Make an item of each stored row, by cell and id, since today's keys may be others.

    A row that today's data lacks, or in which it asks something else, stays as an error.
    """
    cells, errors, mismatch = [], {}, ""
    for cell, planned in plan.cells:
        rows = get_table(source.store, samples.samples_key(source, cell.name), _COLUMNS).to_pylist()
        today = {item.sample.id: item.sample for item in planned}
        today |= {it["id"]: _as_asked(today[it["id"]], it) for it in rows if it["id"] in today}
        mismatch = mismatch or next(_differences(cell, today, rows), "")
        # What was said of the replies still holds, whatever data is at hand today.
        marks = [mark for mark in rows[0]["marks"] if mark != "no_judge"]
        cell, items = replace(cell, marks=_merged(marks, cell.marks)), []
        version = scorer_version(cell.benchmark)
        for row in rows:
            sample = today.get(row["id"])
            if not (sample and _asks_the_same(sample, row)):
                problem = Problem(row["question"], "", "", options=tuple(row["options"]))
                sample = Sample(row["id"], problem, row["gold"], row["subset"], row["cluster"])
                errors[cell.name, sample.id] = "today's data does not have this question"
            elif not row["generated_at"]:
                errors[cell.name, sample.id] = row["error"]
            items.append(WorkItem(cell.name, sample, row["key"], version))
        cells.append((cell, items))
    return Rescoring(source, ModelPlan(plan.model, cells), errors, mismatch)


def stage(run: Run, rescoring: Rescoring) -> Backlog:
    """Copy the replies into the run, where its scorers reach them, and store the errors."""
    source, to_score = rescoring.source, defaultdict(list)
    for cell, items in rescoring.plan.cells:
        parts = samples.write_replies(run, cell.name, source)
        failed = []
        for item, part in zip(items, parts, strict=True):
            if (error := rescoring.errors.get((cell.name, item.sample.id))) is None:
                to_score[part].append(item)
            else:
                failed.append((GenerationResult(item), Grade(Status.ERROR, error=error)))
        if failed:
            samples.write_part(run, cell.name, samples.to_table(cell, failed))
    cells = {cell.name: cell for cell, _ in rescoring.plan.cells}
    return Backlog(
        rescoring.plan.model, cells, sum(map(len, to_score.values())), [], dict(to_score)
    )


def _merged(stored: Sequence[str], today: Sequence[str]) -> tuple[str, ...]:
    return (*(mark for mark in stored if mark not in today), *today)


def _differences(
    cell: Cell, today: Mapping[str, Sample], rows: Sequence[dict[str, Any]]
) -> Iterator[str]:
    for id_ in sorted({row["id"] for row in rows} ^ today.keys()):
        yield f"sample {id_} of {cell.name} is in only the {'data' if id_ in today else 'run'}"
    for row in rows:
        if not _asks_the_same(today[row["id"]], row):
            yield f"sample {row['id']} of {cell.name} asks something else"


def _as_asked(sample: Sample, row: dict[str, Any]) -> Sample:
    """Use the stored question, if it lacks only the indentation that 0.1.0 trimmed from cells.

    Indentation that comes with another gold is an edit, and makes another question.
    """
    question, asked = sample.problem.question, row["question"]
    if question == asked or samples.answer_as_text(sample.gold) != row["gold"]:
        return sample
    if re.fullmatch(r"[ \t]*".join(map(re.escape, INDENTATION.split(question))), asked):
        return replace(sample, problem=replace(sample.problem, question=asked))
    return sample


def _asks_the_same(sample: Sample, row: dict[str, Any]) -> bool:
    asked = row["question"], tuple(row["options"])
    return asked == (sample.problem.question, sample.problem.options)


def _mismatch(source: Run, how: str) -> InputError:
    return InputError(
        f"{source.uri} cannot be rescored with this data: {how}. Name the data that it ran on in "
        "--data. Golds may differ; new questions need a new run."
    )
