"""Finds a run by its address, such as `<store>/latest@<model>`, and opens it to be read.

In a gate, `latest` passes over trials and nights that failed.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
    first_few,
    unknown,
)
from ray_eval.core.results import Results
from ray_eval.store import Address, Store, checked_store
from ray_eval.store.runs import (
    Manifest,
    Run,
    check_run_id,
    is_accepted,
    is_done,
    newest_first,
    read_gate,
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
        """Return each sample's first prompt as one text, or null if it was never asked."""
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
    """Open the run with all of its models, or return why it cannot be read."""
    try:
        manifest = read_manifest(run)
        if manifest is None or manifest.state == "running":
            return f"{run.uri} is not finished."
        return FinishedRun(run, manifest, read_results(run), list(manifest.models))
    except (DamagedError, NewerFormatError) as error:
        return str(error)


def overtaken_by(run: Run) -> str:
    """Warn if a newer run is not complete, lest the night before be taken for a failed one."""
    for newer, other in takewhile(lambda pair: pair[0].id != run.id, newest_first(run.store)):
        if not other.rescored_from:
            return f"`latest` is {run.id}, since the newer run {newer.uri} is not complete"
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


Stored = tuple[Run, Manifest]


def open_sides(base: Address, candidate: Address) -> tuple[FinishedRun, FinishedRun]:
    """Whichever side is named guides the choice of the other."""
    store, named, model = parse_address(base)
    before = open_finished(base) if named else None
    after = open_candidate(candidate, before)
    if before:
        if is_latest(candidate) and before.address == after.address:
            raise UnfinishedError(f"{after.caveats[0]}. That is the base itself.")
        return before, after
    is_one_store = store.uri == after.run.store.uri
    if is_one_store and is_latest(candidate):
        # `latest@base latest@tuned` means two models of one run.
        return _open(after.run, model), after
    before = open_baseline(base, after.manifest.name, _limit(after.manifest), after.cells)
    if is_one_store and before.manifest.age > after.manifest.age:
        raise InputError(f"the base `latest` is {before.run.id}, a later run. Name an earlier one.")
    return before, after


def open_baseline(
    address: Address,
    name: str,
    limit: int | None,
    cells: Sequence[CellName],
    before: str | None = None,
) -> FinishedRun:
    """Open the job's baseline. If the run `before` exists, `latest` is an earlier one."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    runs = newest_first(store)
    ids = [run.id for run, _ in runs]
    runs = runs[ids.index(before) + 1 :] if before in ids else runs
    if not (done := [it for it in runs if is_done(*it)]):
        raise UnfinishedError(f"{store.uri} holds no complete run.")
    columns, models = {it.column for it in cells}, {model} if model else {it.model for it in cells}

    def rank(stored: Stored) -> tuple[object, ...]:
        """A run of only some of the tasks or models would leave the others without a baseline."""
        manifest = stored[1]
        shared = columns & manifest.prompts.keys(), models & manifest.models.keys()
        return _fitness(manifest, limit), manifest.name == name, *map(len, shared)

    # The sort is stable, so that of equally fit runs the newest comes first.
    done.sort(key=rank, reverse=True)
    if not (run := next((run for run, manifest in done if _has_passed(run, manifest, runs)), None)):
        raise InputError(
            f"no run of {store.uri} has passed its gate. To take one as the baseline all the same, "
            f"use `ray-eval accept {done[0][0].uri}`."
        )
    return replace(_open(run, model), caveats=(_choice("baseline", run, runs),))


def open_candidate(address: Address, base: FinishedRun | None = None) -> FinishedRun:
    """`latest` may be in any state, so that a night that failed does not pass on the one before."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    # A rescoring that was stopped is never resumed, and says nothing of the job.
    runs = [
        (run, manifest)
        for run, manifest in newest_first(store)
        if manifest.finished_at or not manifest.rescored_from
    ]
    if not runs:
        raise InputError(f"{store.uri} holds no run. Check the store's address.")
    limit = _limit(base.manifest) if base else None
    best = max(_fitness(manifest, limit) for _, manifest in runs)
    fit = [it for it in runs if _fitness(it[1], limit) == best]
    place = next((i for i, (_, manifest) in enumerate(fit) if base and _follows(manifest, base)), 0)
    run = fit[place][0]
    found = replace(_open(run, model), caveats=(_choice("candidate", run, runs),))
    columns = {cell.column for cell in found.cells}
    rivals = [run for run, manifest in fit[:place] if columns & manifest.prompts.keys()]
    if not rivals:
        return found
    doubt = f"{rivals[0].id}, of another job, is newer and has the same tasks. Name the run to gate"
    return replace(found, doubt=doubt)


def _open(run: Run, model: str | None) -> FinishedRun:
    return open_finished(f"{run.uri}@{model}" if model else run.uri)


def _fitness(manifest: Manifest, limit: int | None) -> tuple[bool, bool, bool]:
    """Real runs come first, and of those the ones with the other side's `--limit`, or with none."""
    return not _is_simulated(manifest), _limit(manifest) == limit, _limit(manifest) is None


def _is_simulated(manifest: Manifest) -> bool:
    models = [*manifest.models.values(), manifest.judge]
    return any(it and it.engine == "simulated" for it in models)


def _limit(manifest: Manifest) -> int | None:
    """Return the run's `--limit`, if that left any sample out."""
    limit: int | None = manifest.limit
    return limit if limit and any(it.rows > limit for it in manifest.data.values()) else None


def _follows(manifest: Manifest, base: FinishedRun) -> bool:
    return manifest.name == base.manifest.name and manifest.age > base.manifest.age


def _has_passed(run: Run, manifest: Manifest, runs: Sequence[Stored]) -> bool:
    """A run needs no verdict only until its job has first had a gate."""
    if is_accepted(run):
        return True
    if gate := read_gate(run):
        return gate.verdict == "pass"
    # A rescoring has no gate of its own, and stands or falls with the run whose replies it has.
    source = manifest.rescored_from and manifest.rescored_from.id
    if stored := next((it for it in runs if it[0].id == source), None):
        return _has_passed(*stored, runs)
    so_far = (it for _, it in runs if it.name == manifest.name and it.age <= manifest.age)
    return not any("gate" in it.job for it in so_far)


def _choice(side: str, chosen: Run, runs: Sequence[Stored]) -> str:
    place = [run for run, _ in runs].index(chosen)
    newer = [f"{it[0].id} ({_why_not(*it, runs[place][1], runs)})" for it in runs[:place]]
    passed_over = f", and not the newer {first_few(newer)}" if newer else ""
    return f"the {side} `latest` is {chosen.id}{passed_over}"


def _why_not(run: Run, manifest: Manifest, taken: Manifest, runs: Sequence[Stored]) -> str:
    if _is_simulated(manifest) and not _is_simulated(taken):
        return "simulated"
    if _limit(manifest) != _limit(taken):
        return f"--limit {manifest.limit}" if _limit(manifest) else "no --limit"
    if manifest.name != taken.name:
        return "of another job"
    if not is_done(run, manifest):
        return "not complete"
    return "has fewer of the cells" if _has_passed(run, manifest, runs) else "has passed no gate"
