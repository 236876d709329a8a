"""One pass over a run's samples, for the costs and confusions that `metrics.json` lacks."""

import json
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.analysis.measuring import Measured
from ray_eval.analysis.pairing import Pairs, Side, pair_up, side_of
from ray_eval.analysis.ranking import Standing, neighbour_comparisons
from ray_eval.analysis.setups import answer_kind, is_by_subset, is_weighed
from ray_eval.core.cell import UNSCORED, CellName
from ray_eval.core.scorer import Floats
from ray_eval.report.html.excerpts import Excerpts, Member
from ray_eval.store import in_parallel
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import Manifest


@dataclass(frozen=True)
class Scan:
    # The run's own in their order, and then any of the baseline's run.
    cells: list[dict[str, Any]]
    neighbour_comparisons: list[Measured]
    excerpts: Excerpts


def scan_samples(
    run: ScoredRun,
    base: ScoredRun,
    bases: Mapping[CellName, CellName],
    standings: Sequence[Standing],
    budget: int,
    withheld: Collection[str],
) -> Scan:
    """`bases` has, for the run's cells, the cell of `base` that each is compared with."""
    sources = [(run, cell) for cell in run.cells]
    numbers = {(run.run.uri, cell): number for number, cell in enumerate(run.cells)}
    for cell in bases.values():
        if numbers.setdefault((base.run.uri, cell), len(sources)) == len(sources):
            sources.append((base, cell))
    partners = {numbers[run.run.uri, it]: numbers[base.run.uri, to] for it, to in bases.items()}
    groups = defaultdict(list)
    for number in range(len(sources)):
        # A method is set against another, which may be set against another context.
        root = number
        while root in partners:
            root = partners[root]
        groups[sources[root][1].column].append(number)

    def read(number: int) -> Side:
        source, cell = sources[number]
        # Other predictions may be as long as their replies.
        has_labels = answer_kind(source.manifest, cell) in _READERS
        return side_of(source, cell, more=(*COLUMNS, *["prediction"] * has_labels))

    found = Scan([{} for _ in sources], [], Excerpts(budget))
    spent: dict[CellName, pa.Table] = {}
    for group in groups.values():
        sides = dict(zip(group, in_parallel(read, group, run.cells_at_once), strict=True))
        members = []
        for number, side in sides.items():
            pairs = pair_up(sides[partners[number]], side) if number in partners else None
            members.append(member := _member(number, side, pairs))
            found.cells[number] = _described(member, run) | {"base": partners.get(number)}
        own = [side for side in sides.values() if side.run is run]
        spent |= {side.cell: side.table.select(COLUMNS) for side in own}
        found.neighbour_comparisons.extend(neighbour_comparisons(own, standings))
        if members[0].side.cell.benchmark_name not in withheld:
            found.excerpts.add(members)
    for cell, taken in costs_of(spent):
        found.cells[numbers[run.run.uri, cell]] |= asdict(taken)
    return found


def _member(number: int, side: Side, pairs: Pairs | None) -> Member:
    if not pairs:
        return Member(number, side, (), {})
    by_metric = [pairs.flips(metric) for metric in pairs.metrics]
    # A sample may move a metric such as F1 one way over all samples, and the other in its subset.
    if is_by_subset(side.cell):
        subsets = [pairs.within(name) for name in set(pairs.subsets.tolist())]
        by_metric += [dict(ChainMap(*(it.flips(of) for it in subsets))) for of in pairs.metrics]
    flips = {id_: tuple(it.get(id_, "") for it in by_metric) for id_ in set().union(*by_metric)}
    return Member(number, side, [it.name for it in pairs.metrics], flips)


def _described(member: Member, run: ScoredRun) -> dict[str, Any]:
    _, side, metrics, flips = member
    ids, subsets, statuses = (side.table[it].to_pylist() for it in ("id", "subset", "status"))
    tally = Counter(zip(subsets, statuses, (flips.get(id_, ()) for id_ in ids), strict=True))
    confusion = confusion_of(run.manifest, side.cell, side.table) if side.run is run else {}
    origin = side.run.manifest.rescored_from
    source = origin.id if origin and side.run.run.inner else side.run.run.id
    name = side.cell.model if side.run is run else f"{side.cell.model} in {source}"
    return {
        **asdict(replace(side.cell, model=name)),
        # A model of the baseline's run has this name there.
        "foreignName": None if side.run is run else side.cell.model,
        "answers": answer_kind(side.run.manifest, side.cell),
        "isWeighed": is_weighed(side.run.manifest, side.cell),
        "samples": len(ids),
        "metrics": metrics,
        "tally": [[*kind, count] for kind, count in tally.items()],
        "confusion": [[*labels, count] for labels, count in confusion.items()],
    }


_NO_LABEL = "(none)"

# This gives the pairs of labels in a gold and a prediction, as they are stored.
_Reader = Callable[[str, str | None], Iterable[tuple[str, str | None]]]


def _label(gold: str, prediction: str | None) -> Iterable[tuple[str, str | None]]:
    return [(gold, prediction)]


def _label_set(gold: str, prediction: str | None) -> Iterable[tuple[str, str | None]]:
    """A gold label that was not said counts as taken for the first one that is wrong."""
    golds, said = json.loads(gold), json.loads(prediction or "[]")
    mistaken = next((it for it in said if it not in golds), None)
    return [(it, it if it in said else mistaken) for it in golds]


def _tags(gold: str, prediction: str | None) -> Iterable[tuple[str, str | None]]:
    golds = json.loads(gold)
    return zip_longest(golds, json.loads(prediction or "[]")[: len(golds)])


_READERS: dict[str | None, _Reader] = {"labels": _label, "label_set": _label_set, "tags": _tags}


def confusion_of(manifest: Manifest, cell: CellName, table: pa.Table) -> Counter[tuple[str, str]]:
    """Count the pairs of gold and predicted labels, if the benchmark has labels."""
    if not (read := _READERS.get(answer_kind(manifest, cell))):
        return Counter()
    return Counter(
        (gold, said or _NO_LABEL)
        for row in table.select(["status", "gold", "prediction"]).to_pylist()
        if row["status"] not in UNSCORED
        for gold, said in read(row["gold"], row["prediction"])
    )


COLUMNS = ("prompt_tokens", "completion_tokens", "seconds", "replica", "generated_at")


@dataclass(frozen=True)
class Cost:
    # The counts are None if an endpoint did not give those of some reply.
    prompt_tokens: int | None
    completion_tokens: int | None
    # The cell's share of the time that the model's replicas were at work, without their start.
    replica_seconds: float


def costs_of(tables: Mapping[CellName, pa.Table]) -> Iterator[tuple[CellName, Cost]]:
    """Samples overlap on a replica, so its time is shared out in proportion to theirs."""
    by_model = defaultdict(list)
    for cell, table in tables.items():
        by_model[cell.model].append(table.select(COLUMNS[2:]).drop_null())
    shares = {}
    for model, parts in by_model.items():
        whole = pa.concat_tables(parts)
        shares[model] = _busy_seconds(whole) / (_total(whole, "seconds") or 1)
    for cell, table in tables.items():
        prompt, completion = (_tokens(table, name) for name in COLUMNS[:2])
        yield cell, Cost(prompt, completion, shares[cell.model] * _total(table, "seconds"))


def _tokens(table: pa.Table, column: str) -> int | None:
    is_known = table[column].null_count == table["generated_at"].null_count
    return round(_total(table, column)) if is_known else None


def _total(table: pa.Table, column: str) -> float:
    return float(pc.sum(table[column]).as_py() or 0)


def _busy_seconds(table: pa.Table) -> float:
    ends = table["generated_at"].cast(pa.int64()).to_numpy() / 1e6
    starts, replicas = ends - table["seconds"].to_numpy(), table["replica"].to_numpy()
    return sum(_covered(starts[replicas == it], ends[replicas == it]) for it in set(replicas))


def _covered(starts: Floats, ends: Floats) -> float:
    """Return the length of the spans' union."""
    order = np.argsort(starts)
    reached = np.maximum.accumulate(ends[order])
    gaps = np.maximum(starts[order][1:] - reached[:-1], 0)
    return float(reached[-1] - starts.min() - gaps.sum())
