"""The order in which a model's samples start: the longest first, so that none is left running
alone at the end, and those that share a prefix together.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ray_eval.core.cell import Cell, CellName, Item
from ray_eval.core.metric import Floats
from ray_eval.job.backlog import Backlog
from ray_eval.job.lengths import Lengths
from ray_eval.job.placement import TYPICAL_REPLY

# A prefix that more samples share is worth computing on every replica.
LARGEST_FAMILY = 32
# Within a band of lengths the cells take turns, so that a stored part holds many rows.
_BAND = math.sqrt(2)


@dataclass(frozen=True)
class Order:
    items: Sequence[Item]
    # For each item, a number that it has in common with those that share its prefix, or else 0.
    families: Sequence[int]
    # A guess at the tokens of the first item, of the first two, and so on.
    totals: Floats

    @property
    def tokens(self) -> float:
        return float(self.totals[-1]) if self.items else 0

    @property
    def repeated(self) -> set[str]:
        """The keys that several items have."""
        return {key for key, times in Counter(it.key for it in self.items).items() if times > 1}

    def share_of(self, done: int) -> float:
        """Of all the work, that of the first `done` items, which are the longest."""
        return float(self.totals[min(done, len(self.items)) - 1]) / self.tokens if done else 0


def order_of(backlog: Backlog, known: Mapping[CellName, Lengths]) -> Order:
    by_cell = defaultdict(list)
    for item in backlog.to_generate:
        by_cell[item.cell].append(item)
    bands: dict[int, list[tuple[Item, int, float]]] = defaultdict(list)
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


def _families(items: Sequence[Item]) -> list[int]:
    numbers: dict[object, int] = {((), ()): 0}
    problems = (item.sample.problem for item in items)
    found = [numbers.setdefault((it.examples, it.documents), len(numbers)) for it in problems]
    sizes = Counter(found)
    return [family if 1 < sizes[family] <= LARGEST_FAMILY else 0 for family in found]
