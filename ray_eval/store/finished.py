"""Finds a run by its address, such as `<store>/latest@<model>`, and opens it to be read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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
from ray_eval.core.results import Results
from ray_eval.store import Address, Store, open_store
from ray_eval.store.manifest import Manifest
from ray_eval.store.runs import (
    Run,
    check_run_id,
    is_done,
    newest_first,
    read_manifest,
    read_results,
)
from ray_eval.store.samples import samples_key
from ray_eval.store.tables import SAMPLES, get_table, stacked

_ADDRESS = re.compile(r"(?:(.*?)/)??(?:runs/([^/@]+)(/baseline)?|latest)/?(?:@(.+))?")


class NoCompleteRunError(InputError):
    """The store has runs, and none of them is complete."""


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def is_latest(address: Address) -> bool:
    match = _ADDRESS.fullmatch(os.fspath(address))
    return bool(match and not match[2])


def parse_address(address: Address) -> tuple[Store, Run | None, str | None]:
    """The store, the run unless that is `latest`, and the model that the address picks."""
    match = _ADDRESS.fullmatch(address := os.fspath(address))
    if not match:
        raise InputError(
            f"{address!r} is not a run. Write <store>/runs/<run-id> or <store>/latest."
        )
    root, run_id, inner, model = match.groups()
    store = open_store("." if root is None else root or "/")
    store.check()
    return store, Run(store, run_id, inner=inner or "") if run_id else None, model


def find_run(
    address: Address, *, latest_is_complete: bool = True
) -> tuple[Run, Manifest, str | None]:
    """The run, its record, and the model that the address picks."""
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
    if not (runs := newest_first(store)):
        kind = "complete run" if complete else "run"
        raise InputError(f"{store.uri} holds no {kind}. Check the store's address.")
    for run, manifest in runs:
        # A rescoring that was stopped is never resumed, and says nothing of the job.
        if is_done(run, manifest) or not (complete or manifest.rescored_from):
            return run, manifest
    raise NoCompleteRunError(
        f"{store.uri} holds no complete run. Its newest run is {runs[0][0].uri}."
    )


# How to name the empty context, which a shell makes awkward.
_NO_CONTEXT = "none"


@dataclass(frozen=True)
class FinishedRun:
    run: Run
    manifest: Manifest
    results: Results
    # Those that its address picks.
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

    def samples(self, cell: CellName, columns: Sequence[str]) -> pa.Table:
        table = get_table(self.run.store, samples_key(self.run, cell), columns)
        return stacked(SAMPLES, [table], columns).combine_chunks()

    def first_prompts(self, cell: CellName) -> pa.Array:
        """Each sample's, as one text. Null for a sample that was never asked."""
        table = get_table(
            self.run.store, samples_key(self.run, cell), ["calls.list.element.prompt"]
        )
        firsts = pc.list_slice(table["calls"].combine_chunks(), 0, 1)
        prompts = pc.list_flatten(firsts).field("prompt")
        contents = prompts.values.field("content").cast(pa.large_string())
        turns = pa.ListArray.from_arrays(prompts.offsets, contents)
        rows = pc.index_in(np.arange(len(table)), pc.list_parent_indices(firsts))
        return pc.binary_join(turns, pa.scalar("\0", contents.type)).take(rows)


def open_finished(address: Address) -> FinishedRun:
    try:
        run, manifest, model = find_run(address)
    except NoCompleteRunError as error:
        raise UnfinishedError(str(error)) from None
    if manifest.state == "running":
        raise UnfinishedError(
            f"{run.uri} is still running, or it was stopped. `ray-eval status` tells which. "
            "Running the same job again finishes it."
        )
    models = [model] if model else list(manifest.models)
    overtaken = overtaken_by(run) if is_latest(address) else ""
    return FinishedRun(run, manifest, read_results(run), models, overtaken)


def finished_or_why(run: Run) -> FinishedRun | str:
    """With all of its models, or the reason why it cannot be read."""
    try:
        manifest = read_manifest(run)
        if manifest is None or manifest.state == "running":
            return f"{run.uri} is not finished."
        return FinishedRun(run, manifest, read_results(run), list(manifest.models))
    except (DamagedError, NewerFormatError) as error:
        return str(error)


def overtaken_by(run: Run) -> str:
    """A warning, lest the night before be taken for a night that failed."""
    for newer, other in takewhile(lambda pair: pair[0].id != run.id, newest_first(run.store)):
        if not other.rescored_from:
            return f"`latest` is {run.id}, since the newer run {newer.uri} is not complete"
    return ""


def chosen(cells: Iterable[CellName], **wanted: str | None) -> list[CellName]:
    """Those with the given benchmark, method or context. A name that none has is an error."""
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
