"""Finds a run by its address, such as `<store>/latest@<model>`, and opens it to be read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.cell import CellName
from ray_eval.core.errors import (
    DamagedError,
    InputError,
    NewerFormatError,
    UnfinishedError,
    unknown,
)
from ray_eval.core.keys import digest
from ray_eval.core.results import Results, Timings
from ray_eval.store import Address, Store, checked_store
from ray_eval.store.run_index import newest_first, with_manifests
from ray_eval.store.runs import Manifest, Run, check_run_id, is_done, read_manifest, read_results
from ray_eval.store.samples import samples_key
from ray_eval.store.sorting import Positions
from ray_eval.store.tables import SAMPLES, get_row_groups, get_table, stacked

_ADDRESS = re.compile(r"(?:(.*?)/)??(?:runs/([^/@]+)(/baseline)?|latest)/?(?:@(.+))?")


class NoCompleteRunError(InputError):
    """The store has runs, and none of them is complete."""


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def is_latest(address: Address) -> bool:
    match = _ADDRESS.fullmatch(os.fspath(address))
    return bool(match and not match[2])


def parse_address(address: Address) -> tuple[Store, Run | None, str | None]:
    """Return the store, the run unless that is `latest`, and the model that the address picks."""
    match = _ADDRESS.fullmatch(address := os.fspath(address))
    if not match:
        raise InputError(
            f"{address!r} is not a run. Write <store>/runs/<run-id> or <store>/latest."
        )
    root, run_id, inner, model = match.groups()
    store = checked_store("." if root is None else root or "/")
    return store, Run(store, run_id, inner=inner or "") if run_id else None, model


def find_run(
    address: Address, *, latest_is_complete: bool = True
) -> tuple[Run, Manifest, str | None]:
    """Return the run, its record, and the model that the address picks."""
    store, named, model = parse_address(address)
    run, manifest = _named(named) if named else _latest(store, latest_is_complete)
    if model is not None and model not in manifest.models:
        raise InputError(unknown("model", model, manifest.models))
    return run, manifest, model


def _named(run: Run) -> tuple[Run, Manifest]:
    check_run_id(run.id)
    if manifest := read_manifest(run):
        return run, manifest
    if run.inner:
        raise InputError(
            f"{run.uri} is not there: the run's gate had no other run as its baseline."
        )
    raise InputError(f"{run.store.uri}: {unknown('run', run.id, run.store.folders('runs'))}")


def _latest(store: Store, complete: bool) -> tuple[Run, Manifest]:
    newest = None
    for entry, manifest in with_manifests(newest_first(store)):
        # A rescoring that was stopped is never resumed, and says nothing of the job.
        if is_done(entry.run, manifest) or not (complete or manifest.rescored_from):
            return entry.run, manifest
        newest = newest or entry.run
    if not newest:
        kind = "complete run" if complete else "run"
        raise InputError(f"{store.uri} holds no {kind}. Check the store's address.")
    raise NoCompleteRunError(f"{store.uri} holds no complete run. Its newest run is {newest.uri}.")


# How to name the empty context, which a shell makes awkward.
_NO_CONTEXT = "none"
_ROWS_AT_ONCE, _MOST_CELLS_AT_ONCE = 100_000, 4


@dataclass(frozen=True)
class ScoredRun:
    """A run with its results, opened to be read."""

    run: Run
    manifest: Manifest
    results: Results
    # The models that its address picks.
    models: Sequence[str]
    # A warning, if `latest` led here past a newer run.
    overtaken: str = ""
    # For a gate: what to say of this run first, such as why it is `latest`, and any reason why it
    # cannot support a pass.
    caveats: tuple[str, ...] = ()
    doubt: str = ""

    @property
    def address(self) -> str:
        picks_one = len(self.models) == 1 < len(self.manifest.models)
        return f"{self.run.uri}@{self.models[0]}" if picks_one else self.run.uri

    @property
    def is_partial(self) -> bool:
        return self.manifest.state == "running"

    @property
    def is_whole(self) -> bool:
        """Whether it has all of the run's models."""
        return not self.unpicked

    @cached_property
    def unpicked(self) -> set[str]:
        """The run's other models. Neither the judge nor a model of another run is among them."""
        return self.manifest.models.keys() - set(self.models)

    @property
    def timings(self) -> tuple[Timings, ...]:
        return tuple(
            replace(it, models=tuple(one for one in it.models if one.model not in self.unpicked))
            for it in self.results.timings
        )

    @cached_property
    def confidential(self) -> set[str]:
        """The benchmarks whose questions must not be published."""
        cells = (it for it in self.cells if self.manifest.data_of(it)[0].confidential)
        return {it.benchmark_name for it in cells}

    @cached_property
    def cells(self) -> list[CellName]:
        # Some results, such as the VLUE score, are of no one cell.
        named = dict.fromkeys(result.cell for result in self.results.results)
        return [it for it in named if it.model in self.models and str(it) in self.manifest.cells]

    @cached_property
    def metrics(self) -> Mapping[CellName, set[str]]:
        names = defaultdict(set)
        for result in self.results.results:
            names[result.cell].add(result.metric)
        return names

    @cached_property
    def cells_at_once(self) -> int:
        """How many of its cells to work on side by side: several, unless they are large."""
        largest = max((result.n for result in self.results.results), default=0)
        return min(max(_ROWS_AT_ONCE // max(largest, 1), 1), _MOST_CELLS_AT_ONCE)

    def samples(self, cell: CellName, columns: Sequence[str]) -> pa.Table:
        table = get_table(self.run.store, samples_key(self.run, cell), columns)
        return stacked(SAMPLES, [table], columns).combine_chunks()

    def row_groups(
        self, cell: CellName, columns: Sequence[str], rows: Positions | None = None
    ) -> Iterator[pa.Table]:
        """Give the samples a row group at a time, or only these rows, whose numbers must ascend."""
        return (stacked(SAMPLES, [it], columns) for it in self._stored(cell, columns, rows))

    def _stored(
        self, cell: CellName, columns: Sequence[str], rows: Positions | None = None
    ) -> Iterator[pa.Table]:
        return get_row_groups(self.run.store, samples_key(self.run, cell), columns, rows)

    def take(self, cell: CellName, columns: Sequence[str], rows: pa.Array) -> pa.Table:
        """Return the rows of these numbers in this order. A null gives a row of nulls."""
        wanted = np.unique(rows.drop_null()).astype(np.int64)
        table = stacked(SAMPLES, self.row_groups(cell, columns, wanted), columns)
        return table.take(pc.index_in(rows, pa.array(wanted, rows.type)))

    def first_prompts(self, cell: CellName) -> pa.Array:
        """Return a hash of each sample's first prompt, or null if it was never asked."""
        column = "calls.list.element.prompt"
        hashes = [
            digest([turn["content"] for turn in calls[0]["prompt"]]) if calls else None
            for group in self._stored(cell, [column])
            for calls in pc.list_slice(group["calls"], 0, 1).to_pylist()
        ]
        return pa.array(hashes, pa.string())


def open_finished(address: Address) -> ScoredRun:
    try:
        run, manifest, model = find_run(address)
    except NoCompleteRunError as error:
        raise UnfinishedError(str(error)) from None
    if manifest.state == "running":
        raise UnfinishedError(
            f"{run.uri} is still running, or it was stopped. `ray-eval status` tells which. "
            "Running the same job again finishes it."
        )
    return opened(address, run, manifest, model)


def opened(address: Address, run: Run, manifest: Manifest, model: str | None) -> ScoredRun:
    """Open the finished run that `find_run` has found at the address."""
    models = [model] if model else list(manifest.models)
    overtaken = overtaken_by(run) if is_latest(address) else ""
    return ScoredRun(run, manifest, read_results(run), models, overtaken)


def finished_or_why(run: Run) -> ScoredRun | str:
    """Open the run with all of its models, or return why it cannot be read."""
    try:
        manifest = read_manifest(run)
        if manifest is None or manifest.state == "running":
            return f"{run.uri} is not finished."
        return ScoredRun(run, manifest, read_results(run), list(manifest.models))
    except (DamagedError, NewerFormatError) as error:
        return str(error)


def overtaken_by(run: Run) -> str:
    """Warn if a newer run is not complete, lest the night before be taken for a failed one."""
    newer = takewhile(lambda entry: entry.run.id != run.id, newest_first(run.store))
    for entry, _ in with_manifests(it for it in newer if not it.facts.rescored_from):
        return f"`latest` is {run.id}, since the newer run {entry.run.uri} is not complete"
    return ""


def chosen(cells: Iterable[CellName], **wanted: str | None) -> list[CellName]:
    """Keep the cells of that benchmark, method or context. A name that none has is an error."""
    kept = list(cells)
    for part, name in ((part, name) for part, name in wanted.items() if name is not None):
        known = {getattr(cell, part) or _NO_CONTEXT for cell in kept}
        kept = [cell for cell in kept if _is_named(cell, part, name)]
        if not kept:
            raise InputError(unknown(part, name, known))
    return kept


def _is_named(cell: CellName, part: str, name: str) -> bool:
    """Spaces do not count, and a benchmark's name alone covers all of its splits and options."""
    labels = [getattr(cell, part) or _NO_CONTEXT, *[cell.benchmark_name] * (part == "benchmark")]
    return (name or _NO_CONTEXT).replace(" ", "") in [it.replace(" ", "") for it in labels]
