"""Plans a run whose replies are all those of another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray_eval.core import identity
from ray_eval.core.cell import Cell, Item
from ray_eval.core.errors import InputError
from ray_eval.engines.base import EngineConfig
from ray_eval.job.backlog import Backlog
from ray_eval.job.models import Model
from ray_eval.job.plan import ModelPlan, Task, plan_model
from ray_eval.job.schema import Job
from ray_eval.store.runs import Record, Run
from ray_eval.store.samples import samples_key
from ray_eval.store.tables import get_table

_COLUMNS = ("id", "key", "question", "options", "marks", "error", "generated_at")


@dataclass(frozen=True)
class Rescoring:
    plan: ModelPlan
    backlog: Backlog
    # The items that the run has no reply to, each with the reason that it gave.
    unanswered: Sequence[tuple[Cell, Item, str]]


def plan_rescoring(source: Run, record: Record, job: Job, tasks: Sequence[Task]) -> list[Rescoring]:
    plans = []
    for masked, (name, known) in zip(job.models, record["models"].items(), strict=True):
        # The checkpoint is not needed, and may be long gone.
        spec = masked.model_copy(update={"name": name})
        config = EngineConfig(known["engine"], spec.model, {}, gpus=0)
        plans.append(plan_model(job, Model(spec, config, known["key"]), tasks))
    names = {str(cell.name) for plan in plans for cell, _ in plan.cells}
    if odd := sorted(names ^ record["cells"].keys()):
        raise _mismatch(
            source, f"{odd[0]} is in {'only the job' if odd[0] in names else 'only the run'}"
        )
    for dataset in (task.dataset for task in tasks):
        then = record["data"].get(dataset.label, {}).get("documents", dataset.documents)
        if then != dataset.documents:
            raise _mismatch(
                source, f"the passages of {dataset.label} were {then}, not {dataset.documents}"
            )
    return [_over_stored(source, plan) for plan in plans]


def _over_stored(source: Run, plan: ModelPlan) -> Rescoring:
    """Replies are found by cell and id, since today's prompts may have other keys."""
    cells, unanswered = [], []
    to_score: dict[str, list[Item]] = {}
    for cell, planned in plan.cells:
        file = samples_key(source, cell.name)
        rows = {row["id"]: row for row in get_table(source.store, file, _COLUMNS).to_pylist()}
        _check_same_samples(source, cell, planned, rows)
        # What was said of the replies still holds, whatever data is at hand today.
        marks = [mark for mark in next(iter(rows.values()))["marks"] if mark != "no_judge"]
        cell = replace(cell, marks=_merged(marks, cell.marks))
        items = [_rekeyed(cell, item, rows[item.sample.id]["key"]) for item in planned]
        cells.append((cell, items))
        for item in items:
            if (row := rows[item.sample.id])["generated_at"]:
                to_score.setdefault(file, []).append(item)
            else:
                unanswered.append((cell, item, row["error"]))
    total = sum(map(len, to_score.values()))
    backlog = Backlog(plan.model, {cell.name: cell for cell, _ in cells}, total, [], to_score)
    return Rescoring(ModelPlan(plan.model, cells), backlog, unanswered)


def _merged(stored: Sequence[str], today: Sequence[str]) -> tuple[str, ...]:
    return (*(mark for mark in stored if mark not in today), *today)


def _rekeyed(cell: Cell, item: Item, key: str) -> Item:
    return replace(item, key=key, score_key=identity.score_key(key, cell.benchmark, item.sample))


def _check_same_samples(
    source: Run, cell: Cell, items: Sequence[Item], rows: Mapping[str, dict[str, Any]]
) -> None:
    if odd := sorted(rows.keys() ^ {item.sample.id for item in items}):
        side = "run" if odd[0] in rows else "data"
        raise _mismatch(source, f"sample {odd[0]} of {cell.name} is in only the {side}")
    for item in items:
        row, problem = rows[item.sample.id], item.sample.problem
        # An early run has no options.
        options = problem.options if row.get("options") is None else tuple(row["options"])
        if (row["question"], options) != (problem.question, problem.options):
            raise _mismatch(source, f"sample {item.sample.id} of {cell.name} asks something else")


def _mismatch(source: Run, how: str) -> InputError:
    return InputError(
        f"{source.uri} cannot be rescored with this data: {how}. Name the data that it ran on in "
        "--data. Golds may differ; new questions need a new run."
    )
