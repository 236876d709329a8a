"""What is left of a model's plan once the replies and scores in the store are subtracted."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache as memoised
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.cell import UNSCORED, Cell, CellName, Flag
from ray_eval.core.errors import DamagedError, NewerFormatError
from ray_eval.core.generation import Runtime
from ray_eval.core.items import WorkItem
from ray_eval.core.keys import code_key
from ray_eval.core.secrets import redact
from ray_eval.plan.models import PlacedModel, check_endpoint
from ray_eval.plan.tasks import ModelPlan
from ray_eval.scorers.process import LOST
from ray_eval.store import Store, cache, in_parallel, samples
from ray_eval.store.run_index import Entry, newest_first, with_manifests
from ray_eval.store.runs import Manifest, Run, read_manifest
from ray_eval.store.tables import SAMPLES, get_row_groups, get_table


@dataclass(frozen=True)
class Backlog:
    model: PlacedModel
    cells: Mapping[CellName, Cell]
    total: int
    to_generate: Sequence[WorkItem]
    # Items that have a stored reply and no score, by the part that holds the reply.
    to_score: Mapping[str, Sequence[WorkItem]]
    # By cell and id, those on which a scorer has hung or died.
    lost_by_scorer: frozenset[tuple[CellName, str]] = frozenset()
    # The addresses of the parts of the cache that could not be read.
    damaged: Sequence[str] = ()

    @property
    def answered(self) -> int:
        return self.total - len(self.to_generate)


def backlogs_of(plans: Sequence[ModelPlan], run: Run, *, use_cache: bool) -> list[Backlog]:
    return [subtract_stored(it, run, other_runs=use_cache and it.model.is_pinned) for it in plans]


def check_endpoints(backlogs: Sequence[Backlog]) -> None:
    """Try the endpoint of each model that will be asked something."""
    for backlog in backlogs:
        asked = {item.cell for item in backlog.to_generate}
        check_endpoint(backlog.model, (backlog.cells[name].sampling for name in asked))


def discard_outdated_scores(run: Run, plans: Sequence[ModelPlan], *, same_code: bool) -> None:
    """Leave a resumed run with one scorer for all its rows. A plug-in's may have read anything."""
    for cell in (cell for plan in plans for cell, _ in plan.cells):
        if cell.benchmark.scorer.plugin or not same_code:
            samples.discard(run, cell.name, samples.tried(run, cell.name)[0])


def subtract_stored(
    plan: ModelPlan,
    run: Run,
    *,
    other_runs: bool,
    usable: cache.Usable | None = None,
    outdated: Collection[str] = (),
) -> Backlog:
    """`usable` narrows which stored replies count, and the score keys `outdated` count as to do."""
    to_generate, to_score = [], defaultdict(list)
    lost: set[tuple[CellName, str]] = set()
    # The cells of a sweep differ only in their prompts, and so share their parts.
    stored: dict[str, cache.Index] = {}
    index = partial(
        cache.index,
        run.store,
        run.id,
        other_runs=other_runs,
        unseen_template=bool(plan.model.config.endpoint or plan.model.config.plugin),
        usable=usable or _of_this_endpoint(plan.model, run.store),
    )
    for cell, items in plan.cells:
        scored, errors = samples.tried(run, cell.name)
        lost |= {(cell.name, id_) for id_, error in errors if error.startswith(LOST)}
        scored.difference_update(outdated)
        for item in (item for item in items if not scored or item.score_key not in scored):
            if cell.key not in stored:
                alike = (own for other, own in plan.cells if other.key == cell.key)
                stored[cell.key] = index(cell, wanted=[it.key for own in alike for it in own])
            if part := stored[cell.key].parts.get(item.key):
                to_score[part].append(item)
            else:
                to_generate.append(item)
    cells = {cell.name: cell for cell, _ in plan.cells}
    total = sum(len(items) for _, items in plan.cells)
    damaged = [part for found in stored.values() for part in found.damaged]
    return Backlog(plan.model, cells, total, to_generate, dict(to_score), frozenset(lost), damaged)


def damage_warnings(backlogs: Sequence[Backlog]) -> list[str]:
    return [
        f"{part} is damaged, so its replies are generated again. It can be deleted."
        for part in dict.fromkeys(part for backlog in backlogs for part in backlog.damaged)
    ]


def _of_this_endpoint(model: PlacedModel, store: Store) -> cache.Usable | None:
    """A `revision` takes the address out of the key, and two servers may both serve a "v1"."""
    if not (model.config.endpoint and model.spec.revision):
        return None
    own = model.config.endpoint.runtime

    @memoised
    def was_in_job(run_id: str) -> bool:
        """0.1.0 stored no runtime with a reply, so the run that wrote it must tell."""
        with suppress(DamagedError, NewerFormatError):
            manifest = read_manifest(Run(store, run_id))
            entries = _entries_with_key(manifest, model.key) if manifest else []
            address = redact(model.spec.base_url or "")
            return any(
                it.get("base_url", "") == address or it.get("name") == own.name != ""
                for it in entries
            )
        return False

    def usable(runtime: Runtime, run_id: str) -> bool:
        if not runtime.server:
            return was_in_job(run_id)
        return runtime.server == own.server or runtime.name == own.name != ""

    return usable


def _entries_with_key(manifest: Manifest, key: str) -> list[dict[str, Any]]:
    """Return the entries of a stored job, for models or for the judge, that had this key."""
    entries = [it for name, it in manifest.entries.items() if manifest.models[name].key == key]
    is_judges = manifest.judge and manifest.judge.key == key
    return [*entries, manifest.job["judge"]] if is_judges else entries


_CELLS_AT_ONCE = 4
_RUNS_TRIED = 10


def without_known_scores(run: Run, backlogs: Sequence[Backlog]) -> list[Backlog]:
    """Copy the scores that earlier runs gave the same replies, and return what is left."""
    if not any(backlog.to_score for backlog in backlogs):
        return list(backlogs)
    earlier = [
        it for it in newest_first(run.store, readable_only=True) if it.facts.code == code_key()
    ]
    return [_reduced(run, backlog, earlier) for backlog in backlogs]


def _reduced(run: Run, backlog: Backlog, earlier: Sequence[Entry]) -> Backlog:
    by_cell: dict[CellName, dict[str, list[WorkItem]]] = defaultdict(lambda: defaultdict(list))
    for part, items in backlog.to_score.items():
        for item in items:
            by_cell[item.cell][part].append(item)

    def take_over(name: CellName) -> list[tuple[str, WorkItem]]:
        cell, stored, taken = backlog.cells[name], by_cell[name], set()
        # A plug-in or an lm-eval task may read files or services, whose changes no key shows.
        is_foreign = cell.benchmark.scorer.plugin or cell.benchmark.is_lm_evals
        if not is_foreign and (file := next(_files(cell, earlier), None)):
            # Whatever cannot be read here is scored afresh.
            with suppress(DamagedError):
                for score_keys in _copy(run, cell, stored, file):
                    taken.update(score_keys)
        rows = ((part, item) for part in stored for item in stored[part])
        return [row for row in rows if not taken or row[1].score_key not in taken]

    left = defaultdict(list)
    for rest in in_parallel(take_over, by_cell, _CELLS_AT_ONCE):
        for part, item in rest:
            left[part].append(item)
    return replace(backlog, to_score=dict(left))


def _files(cell: Cell, earlier: Sequence[Entry]) -> Iterator[str]:
    """Give earlier runs' samples of the same weights and task, unless a judge scored them."""
    likely = (
        it
        for it in earlier
        if cell.model_key in it.facts.models.values() and cell.name.column in it.facts.columns
    )
    for entry, manifest in with_manifests(islice(likely, _RUNS_TRIED), readable_only=True):
        is_usable = manifest.finished_at and manifest.code == code_key()
        for model, known in manifest.models.items() if is_usable else ():
            name = replace(cell.name, model=model)
            info = manifest.cells.get(str(name))
            if info and (known.key, info.method, info.judge) == (cell.model_key, cell.key, None):
                yield samples.samples_key(entry.run, name)


def _copy(
    run: Run, cell: Cell, stored: Mapping[str, Sequence[WorkItem]], file: str
) -> Iterator[list[str]]:
    """Copy the file's rows that still apply into the run, and give their score keys."""
    times = cache.generated_at(run.store, stored)
    wanted = {item.score_key: times[item.key] for items in stored.values() for item in items}
    table = get_table(run.store, file, ["score_key", "status", "generated_at", "scores"])
    columns = (table["score_key"], table["status"], table["generated_at"].cast(pa.int64()))
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    applies = [status not in UNSCORED and wanted.get(key) == {at} for key, status, at in rows]
    # A check that ran out of time may not do so again.
    is_decided = pc.map_lookup(table["scores"], Flag.UNDECIDED.value, "first").is_null()
    kept = np.flatnonzero(np.logical_and(applies, is_decided))
    changed = {"model": cell.name.model, "marks": cell.marks, "cached": True}
    for group in get_row_groups(run.store, file, SAMPLES.names, kept):
        copy = samples.with_columns(
            group, {name: [it] * len(group) for name, it in changed.items()}
        )
        samples.write_part(run, cell.name, copy)
        yield copy["score_key"].to_pylist()
