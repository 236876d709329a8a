"""What is left of a model's plan, once everything in the store is subtracted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ray_eval.core.cell import Cell, CellName, Item
from ray_eval.job.judging import check_judge
from ray_eval.job.models import Model, check_endpoint
from ray_eval.job.plan import ModelPlan
from ray_eval.scoring.isolation import LOST
from ray_eval.store import cache, samples
from ray_eval.store.runs import Run


@dataclass(frozen=True)
class Backlog:
    model: Model
    cells: Mapping[CellName, Cell]
    total: int
    to_generate: Sequence[Item]
    # Items that have a stored reply and no score, by the part that holds the reply.
    to_score: Mapping[str, Sequence[Item]]
    # By cell and id, those on which a scorer has hung or died.
    lost_by_scorer: frozenset[tuple[CellName, str]] = frozenset()

    @property
    def answered(self) -> int:
        return self.total - len(self.to_generate)


def backlogs_of(plans: Sequence[ModelPlan], run: Run, *, use_cache: bool) -> list[Backlog]:
    return [subtract_stored(it, run, other_runs=use_cache and it.model.is_pinned) for it in plans]


def check_endpoints(backlogs: Sequence[Backlog], judge: Model | None) -> None:
    """Of the models that will be asked something."""
    for backlog in backlogs:
        asked = {item.cell for item in backlog.to_generate}
        check_endpoint(backlog.model, (backlog.cells[name].sampling for name in asked))
    check_judge(judge)


def subtract_stored(plan: ModelPlan, run: Run, *, other_runs: bool) -> Backlog:
    to_generate, to_score = [], defaultdict(list)
    lost: set[tuple[CellName, str]] = set()
    # The cells of a sweep differ only in their prompts, and so share their parts.
    stored: dict[str, dict[str, str]] = {}
    is_unseen = bool(plan.model.config.endpoint or plan.model.config.plugin)
    for cell, items in plan.cells:
        scored, errors = samples.tried(run, cell.name)
        lost |= {(cell.name, id_) for id_, error in errors if error.startswith(LOST)}
        for item in (item for item in items if item.score_key not in scored):
            if cell.key not in stored:
                stored[cell.key] = cache.index(
                    run.store, run.id, cell, other_runs=other_runs, unseen_template=is_unseen
                )
            if part := stored[cell.key].get(item.key):
                to_score[part].append(item)
            else:
                to_generate.append(item)
    cells = {cell.name: cell for cell, _ in plan.cells}
    total = sum(len(items) for _, items in plan.cells)
    return Backlog(plan.model, cells, total, to_generate, dict(to_score), frozenset(lost))
