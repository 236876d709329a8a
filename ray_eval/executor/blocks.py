"""Cuts a model's samples into Arrow blocks for Ray Data.

A block holds only keys and numbers. The problems that they point to are in one table for all
models, from which a generate actor reads those of the block in hand.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields

import numpy as np
import pyarrow as pa

from ray_eval.core.cell import CellName
from ray_eval.core.items import WorkItem
from ray_eval.core.sample import Problem, Sample
from ray_eval.executor.generate import Row
from ray_eval.plan.order import Order

# Each block costs the driver some milliseconds, so few should be small.
_BLOCK_ROWS = (16, 512)
# A node holds up to two blocks, which must be a small part of its share of the tokens.
_BLOCKS_A_NODE = 16


def cut(order: Order, places: Sequence[int], nodes: int) -> Iterator[Sequence[int]]:
    """Cut these places in the order into blocks, between families."""
    fewest, most = _BLOCK_ROWS
    tokens = np.diff(order.totals, prepend=0)[places].cumsum()
    start = 0
    while start < len(places):
        budget = (tokens[start - 1] if start else 0) + tokens[-1] / nodes / _BLOCKS_A_NODE
        end = min(max(int(tokens.searchsorted(budget)), start + fewest), start + most)
        family = order.families[places[min(end, len(places)) - 1]]
        while family and end < len(places) and order.families[places[end]] == family:
            end += 1
        yield places[start:end]
        start = end


class Problems:
    """The problems of a job's samples, each once, however many models and methods ask it."""

    def __init__(self, items: Iterable[WorkItem]) -> None:
        problems = {id(item.sample.problem): item.sample.problem for item in items}
        self._numbers = {identity: number for number, identity in enumerate(problems)}
        self._problems = list(problems.values())

    def to_table(self) -> pa.Table:
        """Give each field a column, in which what problems share, such as examples, stands once."""
        names = [field.name for field in fields(Problem)]
        return pa.table({it: _column([getattr(one, it) for one in self._problems]) for it in names})

    def block(
        self, number: int, order: Order, places: Sequence[int], cells: Sequence[CellName]
    ) -> pa.Table:
        items = [order.items[place] for place in places]
        cell_numbers = {cell: at for at, cell in enumerate(cells)}
        columns = {
            "block": [number] * len(items),
            "place": places,
            "family": [order.families[place] for place in places],
            "cell": [cell_numbers[item.cell] for item in items],
            "problem": [self._numbers[id(item.sample.problem)] for item in items],
            "repeat": [item.sample.repeat for item in items],
        }
        numbers = {name: pa.array(values, pa.int32()) for name, values in columns.items()}
        return pa.table({**numbers, "key": [item.key for item in items]})


def rows_of(block: pa.Table, problems: pa.Table, cells: Sequence[CellName]) -> list[Row]:
    """Read a block. Its samples have no gold, which generation never needs."""
    wanted = block["problem"].combine_chunks()
    asked = map(Problem, *(_values(column.chunk(0), wanted) for column in problems.columns))
    columns = (block[name].to_pylist() for name in ("place", "family", "cell", "repeat", "key"))
    return [
        Row(place, WorkItem(cells[cell], Sample("", problem, None, repeat=repeat), key, 0), family)
        for problem, place, family, cell, repeat, key in zip(asked, *columns, strict=True)
    ]


def _column(values: Sequence[object]) -> pa.DictionaryArray:
    """Values are pickled in transit only. Nothing that is stored ever is."""
    distinct = {id(value): value for value in values}
    numbers = {identity: number for number, identity in enumerate(distinct)}
    return pa.DictionaryArray.from_arrays(
        pa.array([numbers[id(value)] for value in values], pa.int32()),
        pa.array(map(pickle.dumps, distinct.values()), pa.large_binary()),
    )


def _values(column: pa.DictionaryArray, rows: pa.Array) -> list[object]:
    numbers = column.indices.take(rows)
    distinct = numbers.unique()
    loaded = map(pickle.loads, column.dictionary.take(distinct).to_pylist())
    values = dict(zip(distinct.to_pylist(), loaded, strict=True))
    return [values[number] for number in numbers.to_pylist()]
