"""The order in which a model's samples are started.

The longest start first, so that none is left running alone at the end, and those that share a
prefix stay together. Lengths are taken from earlier runs of the same cell.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean

import numpy as np

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import RayEvalError
from ray_eval.core.items import WorkItem
from ray_eval.core.scorer import Floats
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.models import TYPICAL_REPLY
from ray_eval.store import Store, in_parallel
from ray_eval.store.run_index import Entry, newest_first, with_manifests
from ray_eval.store.runs import Run
from ray_eval.store.samples import samples_key
from ray_eval.store.tables import get_table

# Tokens by the sample's id.
Lengths = Mapping[str, float]
Source = tuple[Run, CellName]

# A prefix that more samples share is worth computing on every replica.
LARGEST_FAMILY = 32
# Within a band of lengths the cells take turns, so that a stored part holds many rows.
_BAND = math.sqrt(2)


@dataclass(frozen=True)
class Order:
    items: Sequence[WorkItem]
    # For each item, a number that it has in common with those that share its prefix, or else 0.
    families: Sequence[int]
    # A guess at the tokens of the first item, of the first two, and so on.
    totals: Floats

    @property
    def tokens(self) -> float:
        return float(self.totals[-1]) if self.items else 0

    def share_of(self, done: int) -> float:
        """Return the share of all work that the first `done` items have, which are the longest."""
        return float(self.totals[min(done, len(self.items)) - 1]) / self.tokens if done else 0


def order_of(backlog: Backlog, known: Mapping[CellName, Lengths]) -> Order:
    by_cell = defaultdict(list)
    for item in backlog.to_generate:
        by_cell[item.cell].append(item)
    bands: dict[int, list[tuple[WorkItem, int, float]]] = defaultdict(list)
    counted = 0
    for name, items in by_cell.items():
        cell, seen = backlog.cells[name], known.get(name, {})
        # What has never been seen may run to the limit.
        most, typical = _most_tokens(cell), min(_most_tokens(cell), TYPICAL_REPLY)
        lengths = [seen.get(item.sample.id, most) for item in items]
        families = _families(items)
        longest: dict[int, float] = {}
        for family, length in zip(families, lengths, strict=True):
            longest[family] = max(length, longest.get(family, 0))
        lengths = [longest[it] if it else own for it, own in zip(families, lengths, strict=True)]
        for at in sorted(range(len(items)), key=lambda at: (-lengths[at], families[at])):
            band = math.floor(math.log(lengths[at] + 1, _BAND))
            tokens = seen.get(items[at].sample.id, typical) + 1
            bands[band].append((items[at], families[at] and counted + families[at], tokens))
        counted += len(items)
    rows = [row for band in sorted(bands, reverse=True) for row in bands[band]]
    return Order([it[0] for it in rows], [it[1] for it in rows], np.cumsum([it[2] for it in rows]))


def _most_tokens(cell: Cell) -> int:
    return cell.method.depth * cell.sampling.max_tokens


def _families(items: Sequence[WorkItem]) -> list[int]:
    numbers: dict[object, int] = {((), ()): 0}
    problems = (item.sample.problem for item in items)
    found = [numbers.setdefault((it.examples, it.documents), len(numbers)) for it in problems]
    sizes = Counter(found)
    return [family if 1 < sizes[family] <= LARGEST_FAMILY else 0 for family in found]


_RUNS = 20
# A second evens out the replies that ran on by chance.
_SOURCES = 2
_FILES_AT_ONCE = 4


def known_lengths(store: Store, backlogs: Sequence[Backlog]) -> dict[CellName, Lengths]:
    asked = {
        name: backlog.cells[name]
        for backlog in backlogs
        for name in {item.cell for item in backlog.to_generate}
    }
    entries = newest_first(store, readable_only=True) if asked else []
    sources = {name: _sources(cell, entries) for name, cell in asked.items()}
    files = list({source for found in sources.values() for source in found})
    read = dict(zip(files, in_parallel(_read, files, _FILES_AT_ONCE), strict=True))
    means = {found: _mean([read[it] for it in found]) for found in set(sources.values())}
    return {name: means[found] for name, found in sources.items()}


def _sources(cell: Cell, entries: Sequence[Entry]) -> tuple[Source, ...]:
    """A model of the same name comes first, and then the newest."""
    likely = islice((it for it in entries if cell.name.column in it.facts.columns), _RUNS)
    found = [
        (entry.run, name)
        for entry, manifest in with_manifests(likely, readable_only=True)
        if manifest.finished_at
        for model, known in reversed(manifest.models.items())
        if (known.engine == "simulated") == ("simulated" in cell.marks)
        and (info := manifest.cells.get(str(name := replace(cell.name, model=model))))
        and info.method == cell.key
    ]
    return tuple(sorted(found, key=lambda source: source[1] != cell.name)[:_SOURCES])


def _read(source: Source) -> Lengths:
    run, cell = source
    # The order is only a matter of speed, so a damaged run is passed over.
    with suppress(RayEvalError):
        table = get_table(run.store, samples_key(run, cell), ["id", "completion_tokens"])
        return dict(zip(*table.drop_null().to_pydict().values(), strict=True))
    return {}


def _mean(sources: Sequence[Lengths]) -> Lengths:
    lengths = defaultdict(list)
    for source in sources:
        for id_, tokens in source.items():
            lengths[id_].append(tokens)
    return {id_: fmean(tokens) for id_, tokens in lengths.items()}
