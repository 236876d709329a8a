"""How a stored cell was measured, and what differs in that between two runs or over a history."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.cell import CellName
from ray_eval.core.generation import Runtime, Sampling
from ray_eval.core.results import HistoryPoint
from ray_eval.engines.base import LOCAL_ENGINES
from ray_eval.scorers import SCORERS
from ray_eval.scorers.lm_eval import LmEval
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import Manifest, ModelInfo

_UNKNOWN = str(Runtime())


@dataclass(frozen=True)
class Setup:
    data: frozenset[str]
    scorer: int
    # A hash of the code that scored it. None if that is not known.
    code: str | None
    is_scored_by_plugin: bool
    # The judge's key, its name, and what tells an endpoint's model from another of that name.
    judge: str | None
    judge_snapshot: str
    judge_name: str
    # The keys of the models that a pairwise judge set it against.
    opponents: frozenset[str]
    engine: str
    # The engine's version, the device and the dtype, in words, for each kind among the replies.
    runtimes: tuple[str, ...]
    sampling: dict[str, Any]
    method_key: str
    # A hash of all first prompts.
    prompts: str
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


def setup_of(manifest: Manifest, cell: CellName) -> Setup:
    described, model = manifest.cells[str(cell)], manifest.models[cell.model]
    data, prompts = manifest.data_of(cell), manifest.prompts[cell.column]
    judge = described.judge
    return Setup(
        data=frozenset(it.fingerprint for it in data),
        scorer=data[0].scorer_version,
        code=manifest.code,
        is_scored_by_plugin=data[0].scorer.get("name") not in (None, LmEval.name, *SCORERS),
        judge=judge,
        judge_snapshot=_judge_snapshot(manifest) if judge else "",
        judge_name=manifest.judge.name if judge and manifest.judge else "none",
        opponents=_opponents(manifest) if data[0].scorer.get("pairwise") else frozenset(),
        engine=model.engine,
        runtimes=_runtimes(model),
        sampling=asdict(Sampling(0)) | described.sampling,
        method_key=prompts.method,
        prompts=prompts.first,
        limit=prompts.limit or manifest.limit,
        system=model.system,
        templated=model.templated,
    )


def differences(base: Setup, other: Setup, *, same_method: bool) -> Iterator[Difference]:
    """Give the differences between two setups that show without a look at the samples."""
    if base.data.isdisjoint(other.data):
        yield Difference("data", "the data's fingerprints differ", confounds=False)
    if base.scorer != other.scorer:
        detail = (
            f"the scorer's version was {base.scorer} and is {other.scorer}. Rescore the older run"
        )
        yield Difference("scorer", detail, confounds=True)
    elif base.code != other.code or base.code is None:
        detail = "the scorers' code or libraries differ. Rescore the older run, or both"
        yield Difference("scorer", detail, confounds=True)
    if base.judge != other.judge:
        names = f"was {base.judge_name} and is {other.judge_name}"
        how = "has other weights or wording" if base.judge_name == other.judge_name else names
        yield Difference("judge", f"the judge {how}. Rescore one run", confounds=True)
    elif base.judge_snapshot != other.judge_snapshot:
        detail = (
            f"the judge may have changed, from {base.judge_snapshot} to {other.judge_snapshot}. "
            "Rescore both runs with a judge that has a `revision` or names its snapshot"
        )
        yield Difference("judge", detail, confounds=True)
    if base.opponents != other.opponents:
        detail = "the win rates are against different baselines. Run both models in one job"
        yield Difference("judge", detail, confounds=True)
    if same_method and base.method_key != other.method_key:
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
        yield Difference("engine", detail, confounds="simulated" in (base.engine, other.engine))
    # A model that gave no reply has no runtime.
    elif base.runtimes and other.runtimes and base.runtimes != other.runtimes:
        runtimes = (" and ".join(it.runtimes) for it in (base, other))
        detail = f"the engine's version, device and dtype were {' and are '.join(runtimes)}"
        yield Difference("engine", detail, confounds=False)


def unknowns(base: Setup, other: Setup, *, same_run: bool) -> Iterator[str]:
    """Give what may differ between the two setups though their manifests agree."""
    if base.runtimes == other.runtimes and any(_UNKNOWN in it for it in base.runtimes):
        yield f"the engine's version, device and dtype are {' and '.join(base.runtimes)}"
    if base.is_scored_by_plugin and not same_run:
        yield "a plug-in scored each run at its own time, and what it reads may have changed since"


def _opponents(manifest: Manifest) -> frozenset[str]:
    own = manifest.models[manifest.baseline_model].key
    return frozenset(manifest.baseline_keys.values() or [own])


def _runtimes(model: ModelInfo) -> tuple[str, ...]:
    if model.engine not in LOCAL_ENGINES:
        return ()
    if model.runtimes is not None:
        return model.runtimes
    # 0.1.0 recorded only the version, and only for a model that it loaded.
    version = (model.versions or {}).get(model.engine)
    return (f"{model.engine} {version} with the rest {_UNKNOWN}" if version else _UNKNOWN,)


def _judge_snapshot(manifest: Manifest) -> str:
    judge, entry = manifest.judge, manifest.job.get("judge", {})
    if not judge or judge.snapshot is not None:
        return judge.snapshot or "" if judge else ""
    is_pinned = judge.engine in LOCAL_ENGINES or "revision" in entry
    # 0.1.0 recorded no snapshot.
    return "" if is_pinned else f"that of {manifest.started_at}"


def answer_kind(manifest: Manifest, cell: CellName) -> str | None:
    """Return the name of the cell's scorer, or `label_set` if that takes several labels."""
    built_in = BENCHMARKS.get(cell.benchmark_name)
    recorded = manifest.data[cell.benchmark].scorer if cell.benchmark in manifest.data else {}
    scorer = recorded or (built_in.scorer.to_dict() if built_in else {})
    name: str | None = scorer.get("name")
    return "label_set" if name == "labels" and scorer.get("several") else name


def is_by_subset(cell: CellName) -> bool:
    """Tell whether its protocol reports each subset, and not their total."""
    built_in = BENCHMARKS.get(cell.benchmark_name)
    return bool(built_in and built_in.by_subset)


def is_weighed(manifest: Manifest, cell: CellName) -> bool:
    """Tell whether its calls give the log-probabilities of a choice's tokens, and no text."""
    sampling = manifest.cells[str(cell)].sampling
    return bool(sampling["max_tokens"] == 0 and not sampling.get("as_lm_eval"))


def points_of(runs: Sequence[ScoredRun]) -> Iterator[HistoryPoint]:
    """`runs` has the oldest first."""
    # The setups by column and model, as of the last run that had the column.
    before: dict[str, dict[str, Setup]] = {}
    for it in runs:
        setups = {cell: setup_of(it.manifest, cell) for cell in it.cells}
        changes = {
            cell: kinds_of(least_changes(before.get(cell.column, {}), cell.model, setup))
            for cell, setup in setups.items()
        }
        before |= {cell.column: {} for cell in setups}
        for cell, setup in setups.items():
            before[cell.column][cell.model] = setup
        specs = it.manifest.entries
        for result in it.manifest.with_steps(it.results.results):
            yield HistoryPoint(
                **vars(result),
                run=it.run.id,
                started_at=it.manifest.age,
                checkpoint=specs[result.model]["model"],
                model_key=it.manifest.models[result.model].key,
                changed=changes.get(result.cell, ()),
            )


def least_changes(before: Mapping[str, Setup], model: str, new: Setup) -> list[Difference]:
    """A model that is new follows on whichever was set up most like it."""
    earlier = [before[model]] if model in before else before.values()
    return min((changes_between(old, new) for old in earlier), key=len, default=[])


def changes_between(old: Setup, new: Setup) -> list[Difference]:
    found = list(differences(old, new, same_method=True))
    if old.prompts != new.prompts:
        kind = "prompts" if old.limit == new.limit else "limit"
        detail = "the prompts or the rows differ" if kind == "prompts" else "the limit differs"
        found.append(Difference(kind, detail, confounds=True))
    return found


def kinds_of(changes: Iterable[Difference]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(it.kind for it in changes))
