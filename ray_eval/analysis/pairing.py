"""Matches the cells of two runs, and pairs their samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.analysis.paired import Array, Counts, shifts_of
from ray_eval.analysis.setups import Difference, Setup, differences, setup_of
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.cell import UNSCORED, CellName, Status
from ray_eval.core.errors import InputError
from ray_eval.core.scorer import Floats, Metric
from ray_eval.store.finished import ScoredRun, chosen
from ray_eval.store.runs import Manifest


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


def match(base: ScoredRun, candidate: ScoredRun, choice: CellFilter) -> Matches:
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

    run: ScoredRun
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


def side_of(run: ScoredRun, cell: CellName, more: Sequence[str] = ()) -> Side:
    """`more` names other columns to read."""
    table = run.samples(cell, [*_COLUMNS, *more])
    names = zip(table["cluster"].to_pylist(), table["id"].to_pylist(), strict=True)
    # A cluster has one name in all cells of its benchmark. Its hash is quicker to group by.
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
    own = [side.run.manifest.metrics.get(str(side.cell)) for side in (base, candidate)]
    if own[0] is not None and own[1] is not None:
        return _of_lm_eval(*({it["name"]: Metric(**it) for it in side or ()} for side in own))
    manifest, cell = candidate.run.manifest, candidate.cell
    reported = base.run.metrics[base.cell] & candidate.run.metrics[cell]
    if shared := [it for it in known_metrics(manifest, cell) if it.name in reported]:
        return [replace(shared[0], primary=True), *shared[1:]]
    # Some metrics are not known before a run's end.
    if candidate.run.is_partial:
        return []
    is_built_in = not manifest.data_of(cell)[0].scorer
    remedy = "Upgrade ray-eval" if is_built_in else "Rescore one with the other's scorer"
    raise InputError(f"the runs have no known metric of {cell.benchmark_name} in common. {remedy}.")


def known_metrics(manifest: Manifest, cell: CellName) -> list[Metric]:
    """Return those that the run has recorded, and those of a built-in benchmark."""
    known = [Metric(**metric) for metric in manifest.metrics.get(cell.column, ())]
    if not manifest.data_of(cell)[0].scorer and cell.benchmark_name in BENCHMARKS:
        known = [*BENCHMARKS[cell.benchmark_name].metrics, *known]
    return sorted(known, key=lambda it: not it.primary)


def _of_lm_eval(base: Mapping[str, Metric], candidate: Mapping[str, Metric]) -> list[Metric]:
    """There may be none. The base's unit holds, so that no candidate changes what a point is."""
    both = [
        replace(metric, unit=base[name].unit, primary=metric.primary or base[name].primary)
        for name, metric in candidate.items()
        if name in base
    ]
    return [replace(it, primary=it.primary or not place) for place, it in enumerate(both)]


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
