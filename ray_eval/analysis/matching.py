"""Which cell of the base each cell of the candidate is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ray_eval.core.cell import CellName
from ray_eval.core.errors import InputError
from ray_eval.store.finished import Finished, chosen


@dataclass(frozen=True)
class Choice:
    """A part that is not given for the base is the same as the candidate's."""

    method: str | None = None
    context: str | None = None
    base_method: str | None = None
    base_context: str | None = None


@dataclass(frozen=True)
class Matches:
    # The base's cell, then the candidate's.
    pairs: Sequence[tuple[CellName, CellName]]
    # What a candidate model lacks of its baseline's cells, under its own name.
    absent: Sequence[CellName]
    # The candidate's cells that have no match.
    extra: Sequence[CellName]
    # Models of the base that no candidate is set against.
    unused: Sequence[str]


def match(base: Finished, candidate: Finished, choice: Choice) -> Matches:
    one_run = base.run.uri == candidate.run.uri
    candidates = chosen(candidate.cells, method=choice.method, context=choice.context)
    fixed = {"method": choice.base_method, "context": choice.base_context}
    bases = chosen(
        base.cells,
        method=choice.method if choice.base_method is None else choice.base_method,
        context=choice.context if choice.base_context is None else choice.base_context,
    )
    # The parts that are being compared have no say in which cells match.
    free = {part: "" for part, name in fixed.items() if name is not None}
    references = {replace(cell, **free): cell for cell in bases}
    baselines = baselines_of(base.models, candidate.models)
    if one_run and not free:
        baselines = {model: other for model, other in baselines.items() if model != other}
        candidates = [cell for cell in candidates if cell.model not in base.models]

    pairs, extra = [], []
    for cell in candidates:
        found = references.get(replace(cell, model=baselines.get(cell.model, ""), **free))
        if found is None:
            extra.append(cell)
        elif not (one_run and found == cell):
            pairs.append((found, cell))
    if one_run and not (pairs or extra):
        raise InputError(
            "both sides are the same cells. Pick a model on each, as in RUN@base RUN@tuned, or "
            "add --base-method or --base-context."
        )
    matched = {(found, cell.model) for found, cell in pairs}
    absent = [
        replace(cell, model=model)
        for cell in bases
        for model, baseline in baselines.items()
        if baseline == cell.model and (cell, model) not in matched and not free
    ]
    picks_some = len(candidate.models) < len(candidate.record["models"])
    unused = [it for it in base.models if it not in baselines.values() and not picks_some]
    return Matches(pairs, absent, extra, unused)


def baselines_of(bases: Sequence[str], candidates: Sequence[str]) -> dict[str, str]:
    """For each candidate model, the one base model, or else its namesake."""
    if len(bases) == 1:
        return dict.fromkeys(candidates, bases[0])
    if not (shared := [model for model in candidates if model in bases]):
        raise InputError(
            f"the base has the models {', '.join(bases)}, and the candidate has none of those "
            f"names. Pick one, as in RUN@{bases[0]}."
        )
    return {model: model for model in shared}
