"""`index/runs.json`: a few facts of every run, so that finding one takes no request for each.

It is derived. The folders under `runs/` say which runs exist, one that the index lacks is read,
and whatever decides a result comes from the run's own manifest.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import TypeAdapter

from ray_eval.core import FORMAT
from ray_eval.core.cell import benchmark_in
from ray_eval.core.errors import DamagedError, NewerFormatError, RayEvalError
from ray_eval.core.keys import digest
from ray_eval.store import Folder, Store, in_parallel
from ray_eval.store.runs import Manifest, Run, read_manifest

_FILE = "index/runs.json"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a run's manifest said when the run last began."""

    name: str
    started_at: str
    age: str
    # Its `--limit`, if that left any sample out.
    limit: int | None
    is_simulated: bool
    has_gate: bool
    # The id of the run that it is a rescoring of.
    rescored_from: str | None
    code: str | None
    # A hash of its cells, which two runs of one job have in common.
    cells: str
    benchmarks: tuple[str, ...]
    columns: tuple[str, ...]
    # Each model's key, by its name.
    models: Mapping[str, str]
    # In a folder, what tells whether the manifest has changed since.
    stamp: str = ""


@dataclass(frozen=True)
class Entry:
    run: Run
    facts: Facts
    # This is set if the facts are not from the index.
    source: Manifest | None = field(default=None, compare=False)

    @cached_property
    def manifest(self) -> Manifest | None:
        """This is read on first use, and is None if the run has been deleted."""
        manifest = self.source or _read(self.run)
        if manifest and manifest.started_at != self.facts.started_at:
            raise DamagedError(
                f"{self.run.uri} has been replaced by another run. Delete "
                f"{self.run.store.uri}/{_FILE}, which the next job writes anew."
            )
        return manifest


def facts_of(manifest: Manifest, stamp: str = "") -> Facts:
    limit, engines = manifest.limit, [*manifest.models.values(), manifest.judge]
    return Facts(
        name=manifest.name,
        started_at=manifest.started_at,
        age=manifest.age,
        limit=limit if limit and any(it.rows > limit for it in manifest.data.values()) else None,
        is_simulated=any(it and it.engine == "simulated" for it in engines),
        has_gate="gate" in manifest.job,
        rescored_from=manifest.rescored_from.id if manifest.rescored_from else None,
        code=manifest.code,
        cells=digest({name: vars(cell) for name, cell in manifest.cells.items()}),
        benchmarks=tuple(dict.fromkeys(map(benchmark_in, manifest.data))),
        columns=tuple(manifest.prompts),
        models={name: model.key for name, model in manifest.models.items()},
        stamp=stamp,
    )


def newest_first(store: Store, *, readable_only: bool = False) -> list[Entry]:
    """A run that cannot be read raises, since it may be the newest, or need what is cached."""
    return _listed(store, _known(store), readable_only)


def read_all(store: Store) -> list[tuple[Run, Manifest]]:
    """Read every run's manifest, the newest first. This needs no index."""
    return [(it.run, manifest) for it, manifest in with_manifests(_listed(store, {}, False))]


def with_manifests(
    entries: Iterable[Entry], *, readable_only: bool = False
) -> Iterator[tuple[Entry, Manifest]]:
    """Read the runs' manifests one by one, and only as far as they are asked for."""
    for entry in entries:
        manifest = None
        with suppress(DamagedError, NewerFormatError) if readable_only else nullcontext():
            manifest = entry.manifest
        if manifest:
            yield entry, manifest


def update_index(run: Run) -> None:
    """Enter a run that has just begun, and any that are missing. Another job may undo that."""
    with suppress(RayEvalError):
        known = {id_: facts for id_, facts in _known(run.store).items() if id_ != run.id}
        entries = _listed(run.store, known, readable_only=True)
        runs = _FACTS.dump_python({it.run.id: it.facts for it in entries}, mode="json")
        run.store.put(_FILE, json.dumps({"format": FORMAT, "runs": runs}).encode())


_FACTS = TypeAdapter(dict[str, Facts])


def _known(store: Store) -> dict[str, Facts]:
    """An index that cannot be read is as good as none."""
    with suppress(ValueError, KeyError, TypeError):
        stored = json.loads(store.get(_FILE) or b"")
        if stored["format"] <= FORMAT:
            return _FACTS.validate_python(stored["runs"])
    return {}


def _listed(store: Store, known: Mapping[str, Facts], readable_only: bool) -> list[Entry]:
    def read(run: Run) -> Entry | None:
        stamp = _stamp(run)
        with suppress(DamagedError, NewerFormatError) if readable_only else nullcontext():
            if manifest := _read(run):
                return Entry(run, facts_of(manifest, stamp), manifest)
        return None

    entries, unknown = [], []
    for run in (Run(store, id_) for id_ in store.folders("runs")):
        if run.id in known and known[run.id].stamp == _stamp(run):
            entries.append(Entry(run, known[run.id]))
        else:
            unknown.append(run)
    entries += filter(None, in_parallel(read, unknown))
    entries.sort(key=lambda it: it.run.id)
    return sorted(entries, key=lambda it: (it.facts.age, it.facts.started_at), reverse=True)


def _stamp(run: Run) -> str:
    """On S3 this would take the very request that the index is to save."""
    return run.store.stamp(run.key("run.json")) if isinstance(run.store, Folder) else ""


def _read(run: Run) -> Manifest | None:
    """Raise if a folder with no manifest has rows. A run writes its manifest before any row."""
    if manifest := read_manifest(run):
        return manifest
    # Files decide, since some services go on listing the folders of a run that was deleted.
    if not any(run.store.files(run.key(folder)) for folder in ("parts", "samples")):
        return None
    # It may have begun since the first look.
    if manifest := read_manifest(run):
        return manifest
    raise DamagedError(
        f"{run.uri}/run.json is missing. Restore it, or move the run out of the store."
    )
