"""Matches the cells of two runs, tells how their setups differ, and pairs their samples."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.analysis.paired import Array, Counts, shifts_of
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.cell import UNSCORED, CellName, Status, benchmark_in
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Runtime, Sampling
from ray_eval.core.results import HistoryPoint
from ray_eval.core.scorer import Floats, Metric
from ray_eval.engines.base import LOCAL_ENGINES
from ray_eval.scorers import SCORERS
from ray_eval.store.finished import FinishedRun, chosen
from ray_eval.store.manifest import Manifest, ModelInfo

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
    # A context may have chosen the split, and then the cell's label does not show it.
    data = [it for label, it in manifest.data.items() if label == cell.benchmark] or [
        it for label, it in manifest.data.items() if benchmark_in(label) == cell.benchmark_name
    ]
    prompts = manifest.prompts[cell.column]
    judge = described.judge
    return Setup(
        data=frozenset(it.fingerprint for it in data),
        scorer=data[0].scorer_version,
        code=manifest.code,
        is_scored_by_plugin=data[0].scorer.get("name") not in (None, *SCORERS),
        judge=judge,
        judge_snapshot=_judge_snapshot(manifest) if judge else "",
        judge_name=manifest.judge.name if judge and manifest.judge else "none",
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
    elif base.runtimes != other.runtimes:
        runtimes = (" and ".join(it.runtimes) for it in (base, other))
        detail = f"the engine's version, device and dtype were {' and are '.join(runtimes)}"
        yield Difference("engine", detail, confounds=False)


def unknowns(base: Setup, other: Setup, *, same_run: bool) -> Iterator[str]:
    """Give what may differ between the two setups though their manifests agree."""
    if base.runtimes == other.runtimes and any(_UNKNOWN in it for it in base.runtimes):
        yield f"the engine's version, device and dtype are {' and '.join(base.runtimes)}"
    if base.is_scored_by_plugin and not same_run:
        yield "a plug-in scored each run at its own time, and what it reads may have changed since"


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


def is_weighed(manifest: Manifest, cell: CellName) -> bool:
    """Tell whether its calls give the log-probabilities of a choice's tokens, and no text."""
    return bool(manifest.cells[str(cell)].sampling["max_tokens"] == 0)


def points_of(runs: Sequence[FinishedRun]) -> Iterator[HistoryPoint]:
    """`runs` has the oldest first."""
    # The setups by column and model, as of the last run that had the column.
    before: dict[str, dict[str, Setup]] = {}
    for it in runs:
        setups = {cell: setup_of(it.manifest, cell) for cell in it.cells}
        changes = {
            cell: _least_changes(before.get(cell.column, {}), cell.model, setup)
            for cell, setup in setups.items()
        }
        before |= {cell.column: {} for cell in setups}
        for cell, setup in setups.items():
            before[cell.column][cell.model] = setup
        specs = it.manifest.entries
        for result in it.results.results:
            yield HistoryPoint(
                **vars(result),
                run=it.run.id,
                started_at=it.manifest.age,
                checkpoint=specs[result.model]["model"],
                model_key=it.manifest.models[result.model].key,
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


@dataclass(frozen=True)
class CellFilter:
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


def match(base: FinishedRun, candidate: FinishedRun, choice: CellFilter) -> Matches:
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
    picks_some = len(candidate.models) < len(candidate.manifest.models)
    unused = [it for it in base.models if it not in baselines.values() and not picks_some]
    return Matches(pairs, absent, extra, unused)


def baselines_of(bases: Sequence[str], candidates: Sequence[str]) -> dict[str, str]:
    """Map each candidate model to the one base model, or else to its namesake."""
    if len(bases) == 1:
        return dict.fromkeys(candidates, bases[0])
    if not (shared := [model for model in candidates if model in bases]):
        raise InputError(
            f"the base has the models {', '.join(bases)}, and the candidate has none of those "
            f"names. Pick one, as in RUN@{bases[0]}."
        )
    return {model: model for model in shared}


_CONTENT = ("question", "options", "gold")
_COLUMNS = ("id", "subset", "cluster", "status", "scores", "marks", *_CONTENT)


@dataclass(frozen=True)
class Side:
    """A cell's samples, without their replies."""

    run: FinishedRun
    cell: CellName
    table: pa.Table

    @property
    def setup(self) -> Setup:
        return setup_of(self.run.manifest, self.cell)


@dataclass(frozen=True)
class Pairs:
    """Arrays have an element for each sample that both cells have, with the same content."""

    base: CellName
    candidate: CellName
    # Those that both sides have scores for, the one that counts as primary first.
    metrics: Sequence[Metric]
    counts: Counts
    ids: Array
    subsets: Array
    base_statuses: Array
    statuses: Array
    # The subset of each sample that either side has, and that is not here.
    left_out: Array
    marks: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    comparable: bool = True

    def scored(self, metric: Metric) -> "Pairs":
        kept = ~(unscored(self.base_statuses, metric) | unscored(self.statuses, metric))
        left_out = np.concatenate([self.left_out, self.subsets[~kept]])
        return self if kept.all() else self._where(kept, left_out)

    def flips(self, metric: Metric) -> dict[str, str]:
        """Map the id of each sample that moves the metric to "gained" or "lost"."""
        scored = self.scored(metric)
        shifts = shifts_of(metric, scored.counts) if len(scored.ids) else np.zeros(0)
        moved = zip(scored.ids[shifts != 0].tolist(), shifts[shifts != 0], strict=True)
        return {id_: "gained" if shift > 0 else "lost" for id_, shift in moved}

    def within(self, subset: str) -> "Pairs":
        return self._where(self.subsets == subset, self.left_out[self.left_out == subset])

    def _where(self, kept: Array, left_out: Array) -> "Pairs":
        return replace(
            self,
            counts=self.counts.where(kept),
            ids=self.ids[kept],
            subsets=self.subsets[kept],
            base_statuses=self.base_statuses[kept],
            statuses=self.statuses[kept],
            left_out=left_out,
        )


def unscored(statuses: Array, metric: Metric) -> Array:
    """A judge that fails takes nothing from the metrics that need none."""
    return np.isin(statuses, [Status.ERROR.value, *[Status.JUDGE_FAILED.value] * metric.judged])


def side_of(run: FinishedRun, cell: CellName, more: Sequence[str] = ()) -> Side:
    """`more` names other columns to read."""
    table = run.samples(cell, [*_COLUMNS, *more])
    names = zip(table["cluster"].to_pylist(), table["id"].to_pylist(), strict=True)
    # Alike in every cell of the benchmark, and unlike any other's. Numbers are quick to group.
    texts = (f"{cell.benchmark_name}/{cluster or f'/{id_}'}" for cluster, id_ in names)
    hashes = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return Side(run, cell, table.append_column("group", [np.frombuffer(hashes, np.uint64)]))


def pair_up(base: Side, candidate: Side) -> Pairs:
    before, after = base.table, candidate.table
    places = pc.index_in(after["id"], before["id"]).fill_null(-1).to_numpy()
    shared = np.flatnonzero(places >= 0)
    alike = _alike(before.take(places[shared]), after.take(shared))
    rows = places[shared[alike]], shared[alike]
    old, new = before.take(rows[0]), after.take(rows[1])
    unpaired = {
        "only in the base": before.filter(pc.invert(pc.is_in(before["id"], after["id"]))),
        "only in the candidate": after.filter(places < 0),
        "with another question or gold": after.take(shared[~alike]),
    }
    failed = {
        f"unscored in the {side}": table.filter(
            np.isin(_texts(table["status"]), [*map(str, UNSCORED)])
        )
        for side, table in (("base", old), ("candidate", new))
    }
    found = list(_differences(base, candidate, rows))
    return Pairs(
        base.cell,
        candidate.cell,
        metrics=_metrics(base, candidate),
        counts=_counts(old, new),
        ids=_texts(new["id"]),
        subsets=_texts(new["subset"]),
        base_statuses=_texts(old["status"]),
        statuses=_texts(new["status"]),
        left_out=np.concatenate([_texts(table["subset"]) for table in unpaired.values()]),
        marks=tuple(dict.fromkeys(before["marks"][0].as_py() + after["marks"][0].as_py())),
        notes=(
            *(it.detail for it in found),
            *(
                f"{len(table):,} sample(s) {how}, first id {table['id'][0]}"
                for how, table in (unpaired | failed).items()
                if len(table)
            ),
        ),
        comparable=not any(it.confounds for it in found),
    )


def _metrics(base: Side, candidate: Side) -> Sequence[Metric]:
    name = base.cell.benchmark_name
    reported = base.run.metrics[base.cell] & candidate.run.metrics[candidate.cell]
    recorded = candidate.run.manifest.metrics.get(candidate.cell.column, ())
    known = [Metric(**metric) for metric in recorded]
    # A user's own benchmark has its primary metric among those.
    if is_built_in := not any(it.primary for it in known):
        known = [*(BENCHMARKS[name].metrics if name in BENCHMARKS else ()), *known]
    if not (shared := [it for it in known if it.name in reported]):
        remedy = "Upgrade ray-eval" if is_built_in else "Rescore one with the other's scorer"
        raise InputError(f"the runs have no known metric of {name} in common. {remedy}.")
    return [replace(shared[0], primary=True), *shared[1:]]


def _alike(before: pa.Table, after: pa.Table) -> Array:
    def same(name: str) -> Array:
        sides = (table[name] for table in (before, after))
        texts = (pc.binary_join(it, "\0") if name == "options" else it for it in sides)
        found: Array = pc.equal(*texts).fill_null(True).to_numpy()
        return found

    alike: Array = np.all([same(name) for name in _CONTENT], axis=0)
    return alike


def _differences(base: Side, candidate: Side, rows: tuple[Array, Array]) -> Iterator[Difference]:
    old, new = base.setup, candidate.setup
    same_column = base.cell.column == candidate.cell.column
    for it in differences(old, new, same_method=base.cell.method == candidate.cell.method):
        # A changed passage shows only in the prompts, which here are meant to differ.
        yield replace(it, confounds=True) if it.kind == "data" and not same_column else it
    if same_column and old.prompts != new.prompts:
        asked = [side.run.first_prompts(side.cell) for side in (base, candidate)]
        if count := pc.sum(pc.not_equal(asked[0].take(rows[0]), asked[1].take(rows[1]))).as_py():
            detail = f"the prompts of {count:,} sample(s) differ in wording, examples or documents"
            yield Difference("prompts", detail, confounds=True)


def _counts(old: pa.Table, new: pa.Table) -> Counts:
    maps = [table["scores"].combine_chunks() for table in (old, new)]
    names = sorted({"n"}.union(*(it.keys.unique().to_pylist() for it in maps)))

    def matrix(scores: pa.MapArray) -> Floats:
        dense = np.zeros((len(names), len(scores)))
        samples = np.repeat(np.arange(len(scores)), np.diff(scores.offsets))
        dense[pc.index_in(scores.keys, pa.array(names)), samples] = scores.items
        dense[names.index("n")] = 1
        return dense

    return Counts(names, matrix(maps[0]), matrix(maps[1]), new["group"].to_numpy())


def _texts(column: pa.ChunkedArray) -> Array:
    texts: Array = column.to_numpy().astype(str)
    return texts
