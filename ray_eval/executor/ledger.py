"""Keeps track of which of a model's samples have a receipt, and gathers those for the scorers."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ray_eval.core.cell import Cell
from ray_eval.core.items import GenerationResult
from ray_eval.executor.score import Batch
from ray_eval.executor.writer import Receipt
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.order import Order

# Batches grow with the job, since each is a task and a file.
_BATCHES_AIMED_AT = 64
_BATCH_ROWS = (64, 512)


@dataclass(frozen=True)
class Tally:
    generated: int = 0
    failed: int = 0
    tokens: int = 0
    first_error: str = ""


class Ledger:
    def __init__(self, backlog: Backlog, order: Order) -> None:
        self.backlog = backlog
        self.order = order
        self.first_error = ""
        # The samples that have a receipt, by its kind.
        self.generated = self.failed = 0
        self._is_due = np.ones(len(order.items), bool)
        # Samples that ask the same thing get one reply, as they would from the cache.
        self._twins: dict[int, list[int]] = defaultdict(list)
        firsts: dict[str, int] = {}
        for place, item in enumerate(order.items):
            if (first := firsts.setdefault(item.key, place)) != place:
                self._twins[first].append(place)
                self._is_due[place] = False
        fewest, most = _BATCH_ROWS
        self._batch_rows = min(max(backlog.total // _BATCHES_AIMED_AT, fewest), most)

    @property
    def asked_cells(self) -> list[Cell]:
        """The cells that get new replies. Of a sweep's, which share their parts, one stands."""
        names = {item.cell for item in self.order.items}
        return [
            *{self.backlog.cells[name].key: self.backlog.cells[name] for name in names}.values()
        ]

    def due(self, among: Sequence[int] | None = None) -> Sequence[int]:
        """Return the places of the samples that are still to be asked or heard of."""
        places = np.arange(len(self._is_due)) if among is None else np.asarray(among)
        return places[self._is_due[places]]  # type: ignore[no-any-return]

    def stored(self) -> Iterator[Batch]:
        """Give the samples whose replies were stored before."""
        rows = ((item, part) for part, items in self.backlog.to_score.items() for item in items)
        while batch := list(islice(rows, self._batch_rows)):
            yield Batch(batch, cached=True)

    def receive(self, receipts: Iterable[Receipt]) -> list[Batch]:
        """A sample that was tried again after a fault may have two receipts. The first counts."""
        answered, failed = [], []
        for place, part, error in receipts:
            if self._is_due[place]:
                self._is_due[place] = False
                items = [self.order.items[it] for it in (place, *self._twins.get(place, ()))]
                if part:
                    # Each receipt brings its own copy of the name, and a backlog may hold many.
                    answered += [(item, sys.intern(part)) for item in items]
                else:
                    failed += [GenerationResult(item, error=error) for item in items]
                    self.first_error = self.first_error or error
        self.generated += len(answered)
        self.failed += len(failed)
        starts = range(0, len(answered), self._batch_rows)
        batches = [Batch(answered[start : start + self._batch_rows]) for start in starts]
        return [*batches, Batch((), failed)] if failed else batches

    def tally(self, generated: int, failed: int, tokens: int) -> Tally:
        """Take the counts of the stages, which run ahead of the receipts but leave twins out."""
        return Tally(
            max(generated, self.generated), max(failed, self.failed), tokens, self.first_error
        )
