"""Reads what an unfinished run has scored so far, from its parts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from ray_eval.core.cell import CellName
from ray_eval.core.errors import UnfinishedError
from ray_eval.core.results import PARTIAL
from ray_eval.store import in_parallel
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import Manifest, Run
from ray_eval.store.samples import best_first, with_columns
from ray_eval.store.sorting import Positions
from ray_eval.store.tables import SAMPLES, GoneError, get_table, rows_within, stacked

_CELL = ("model", "benchmark", "method", "context")

# Each part's key, with the numbers of its rows that count.
Rows = Sequence[tuple[str, Positions]]


@dataclass(frozen=True)
class PartialRun(ScoredRun):
    """Its cells hold the rows that were there when it was opened, whatever is scored later."""

    rows: Mapping[CellName, Rows] = field(default_factory=dict)

    def samples(self, cell: CellName, columns: Sequence[str]) -> pa.Table:
        return read_rows(self.run, self.rows[cell], columns)

    def _stored(
        self, cell: CellName, columns: Sequence[str], rows: Positions | None = None
    ) -> Iterator[pa.Table]:
        end = 0
        for key, kept in self.rows[cell]:
            start, end = end, end + len(kept)
            if rows is not None:
                kept = kept[rows_within(rows, start, end)]
            if len(kept):
                yield _read(self.run, columns, (key, kept))


def rows_so_far(run: Run, manifest: Manifest) -> dict[CellName, Rows]:
    """Choose one row for each sample that has any, by cell, in the order of the job."""
    folders = defaultdict(list)
    for part in run.store.files(run.key("parts")):
        folders[part.key.rpartition("/")[0]].append(part.key)
    # These hold no scored rows, but a rescoring's replies and a partial report.
    folders.pop(run.key("parts/replies"), None)
    folders.pop(run.key("parts"), None)
    found = {str(cell): (cell, rows) for cell, rows in (_best(run, it) for it in folders.values())}
    # The judge's verdicts are among the parts, and are no cell of the job.
    return dict(found[name] for name in manifest.cells if name in found)


def read_rows(run: Run, rows: Rows, columns: Sequence[str]) -> pa.Table:
    tables = in_parallel(partial(_read, run, columns), rows)
    return stacked(SAMPLES, tables, columns).combine_chunks()


def _read(run: Run, columns: Sequence[str], rows: tuple[str, Positions]) -> pa.Table:
    with _while_running(run):
        table = get_table(run.store, rows[0], columns).take(rows[1])
    if "marks" not in columns:
        return table
    return with_columns(table, {"marks": [[PARTIAL, *it] for it in table["marks"].to_pylist()]})


def _best(run: Run, keys: Sequence[str]) -> tuple[CellName, Rows]:
    columns = [*_CELL, "id", "status", "scored_at"]
    with _while_running(run):
        tables = in_parallel(lambda key: get_table(run.store, key, columns), keys)
    table = stacked(SAMPLES, tables, columns)
    _, firsts = np.unique(table["id"].take(order := best_first(table)), return_index=True)
    counts = np.isin(np.arange(len(table)), order[firsts])
    by_part = np.split(counts, np.cumsum([len(it) for it in tables])[:-1])
    rows = [(key, np.flatnonzero(own)) for key, own in zip(keys, by_part, strict=True)]
    return CellName(*(table[it][0].as_py() for it in _CELL)), rows


@contextmanager
def _while_running(run: Run) -> Iterator[None]:
    try:
        yield
    except GoneError:
        raise UnfinishedError(f"{run.uri} moved on while it was read. Ask again.") from None
