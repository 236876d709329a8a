"""All but the model that bears on a cell's results, and how it differs between two cells."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from ray_eval.core.cell import CellName, benchmark_in
from ray_eval.core.generation import Sampling
from ray_eval.store.runs import Record


@dataclass(frozen=True)
class Setup:
    data: frozenset[str]
    scorer: int
    # Its key, and its name.
    judge: str | None
    judge_name: str
    engine: str
    engine_version: str | None
    sampling: dict[str, Any]
    # Of the method and the sampling together.
    cell_key: str
    # Of the method alone, and of all first prompts. Early runs have neither.
    method_key: str | None
    prompts: str | None
    limit: int | None
    # A hash of the model's own system prompt, if it has one.
    system: str | None
    # Whether a chat template was applied. None where that is not known.
    templated: bool | None


@dataclass(frozen=True)
class Difference:
    kind: str
    detail: str
    # Whether it leaves no way to tell what the model's part in a change is.
    confounds: bool


def setup_of(record: Record, cell: CellName) -> Setup:
    described, model = record["cells"][str(cell)], record["models"][cell.model]
    # A context may have chosen the split, and then the cell's label does not show it.
    data = [it for label, it in record["data"].items() if label == cell.benchmark] or [
        it for label, it in record["data"].items() if benchmark_in(label) == cell.benchmark_name
    ]
    prompts = (record.get("prompts") or {}).get(cell.column, {})
    judge = described.get("judge")
    return Setup(
        data=frozenset(it["fingerprint"] for it in data),
        scorer=data[0]["scorer_version"],
        judge=judge,
        judge_name=record["judge"]["name"] if judge else "none",
        engine=model["engine"],
        engine_version=model.get("versions", {}).get(model["engine"]),
        sampling=asdict(Sampling(0)) | described["sampling"],
        cell_key=described["method"],
        method_key=prompts.get("method"),
        prompts=prompts.get("first"),
        limit=prompts.get("limit", record["limit"]),
        system=model.get("system"),
        templated=model.get("templated"),
    )


def differences(base: Setup, other: Setup, *, same_method: bool) -> Iterator[Difference]:
    """Those that show without a look at the samples."""
    if base.data.isdisjoint(other.data):
        yield Difference("data", "the data's fingerprints differ", confounds=False)
    if base.scorer != other.scorer:
        detail = (
            f"the scorer's version was {base.scorer} and is {other.scorer}. Rescore the older run"
        )
        yield Difference("scorer", detail, confounds=True)
    if base.judge != other.judge:
        names = f"was {base.judge_name} and is {other.judge_name}"
        how = "has other weights or wording" if base.judge_name == other.judge_name else names
        yield Difference("judge", f"the judge {how}. Rescore one run", confounds=True)
    if same_method and _is_reworded(base, other):
        detail = "the method's wording or version differs. Run the base again"
        yield Difference("prompts", detail, confounds=True)
    if {base.templated, other.templated} == {True, False}:
        detail = f"the {'candidate' if base.templated else 'base'} alone got plain text"
        yield Difference("prompts", f"{detail}, with no chat template", confounds=False)
    if base.system != other.system:
        yield Difference("prompts", "the models' `system` prompts differ", confounds=False)
    for name, value in base.sampling.items():
        if other.sampling.get(name, value) != value:
            values = (json.dumps(it.sampling[name], ensure_ascii=False) for it in (base, other))
            yield Difference("sampling", f"{name} was {' and is '.join(values)}", confounds=False)
    if base.engine != other.engine:
        detail = f"the engine was {base.engine} and is {other.engine}"
        yield Difference("engine", detail, confounds=False)
    elif len({base.engine_version, other.engine_version} - {None}) > 1:
        detail = f"{base.engine} was {base.engine_version} and is {other.engine_version}"
        yield Difference("engine", detail, confounds=False)


def _is_reworded(base: Setup, other: Setup) -> bool:
    if base.method_key and other.method_key:
        return base.method_key != other.method_key
    return base.sampling == other.sampling and base.cell_key != other.cell_key
