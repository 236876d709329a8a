"""What a cell's replies took to generate, whichever run it was that generated them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.cell import CellName
from ray_eval.core.metric import Floats

COLUMNS = ("prompt_tokens", "completion_tokens", "seconds", "replica", "generated_at")


@dataclass(frozen=True)
class Cost:
    # None if an endpoint did not count those of some reply.
    prompt_tokens: int | None
    completion_tokens: int | None
    # Its share of the time for which the model's replicas were at work, start-up left out.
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
    """The length of the spans' union."""
    order = np.argsort(starts)
    reached = np.maximum.accumulate(ends[order])
    gaps = np.maximum(starts[order][1:] - reached[:-1], 0)
    return float(reached[-1] - starts.min() - gaps.sum())
