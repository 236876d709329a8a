"""Strings runs' results together, and marks where a step may not be the model's doing."""

from collections.abc import Iterator, Mapping, Sequence

from ray_eval.analysis.setups import Setup, differences, setup_of
from ray_eval.core.history import HistoryPoint
from ray_eval.store.finished import Finished
from ray_eval.store.runs import age, model_entries


def points_of(runs: Sequence[Finished]) -> Iterator[HistoryPoint]:
    """`runs` has the oldest first."""
    # By column and model, as of the last run that had the column.
    before: dict[str, dict[str, Setup]] = {}
    for it in runs:
        setups = {cell: setup_of(it.record, cell) for cell in it.cells}
        changes = {
            cell: _least_changes(before.get(cell.column, {}), cell.model, setup)
            for cell, setup in setups.items()
        }
        before |= {cell.column: {} for cell in setups}
        for cell, setup in setups.items():
            before[cell.column][cell.model] = setup
        specs = model_entries(it.record)
        for result in it.results.results:
            yield HistoryPoint(
                **vars(result),
                run=it.run.id,
                started_at=age(it.record),
                checkpoint=specs[result.model]["model"],
                model_key=it.record["models"][result.model]["key"],
                changed=changes.get(result.cell, ()),
            )


def _least_changes(before: Mapping[str, Setup], model: str, new: Setup) -> tuple[str, ...]:
    """A model that is new follows on whichever was set up most like it."""
    earlier = [before[model]] if model in before else before.values()
    return min((_changes(old, new) for old in earlier), key=len, default=())


def _changes(old: Setup, new: Setup) -> tuple[str, ...]:
    kinds = [it.kind for it in differences(old, new, same_method=True)]
    if old.prompts != new.prompts:
        kinds.append("prompts" if old.limit == new.limit else "limit")
    return tuple(dict.fromkeys(kinds))
