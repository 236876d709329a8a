"""`cache ls` and `cache prune`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from ray_eval.core.errors import InputError, unknown
from ray_eval.store import Address, FileInfo, Store, cache, checked_store, in_parallel, runs
from ray_eval.store.cache import CacheEntry
from ray_eval.store.run_index import read_all
from ray_eval.store.runs import Manifest

_DAY = 86_400


def list_cache(store: Address) -> list[CacheEntry]:
    """List the entries of the cache, the most recently used first."""
    return [entry for entry, _ in _entries(_open(store))]


def prune_cache(
    store: Address,
    *,
    older_than_days: float = 30,
    models: Sequence[str] = (),
    dry_run: bool = False,
) -> list[CacheEntry]:
    """Delete the entries that have not been used for that long, and say which they were.

    `models` narrows it to those names or keys. Runs hold their own replies, and lose nothing.
    """
    if not older_than_days >= 0:
        raise InputError(f"the age is {older_than_days:g} days. Give 0 or more.")
    opened, now = _open(store), datetime.now(UTC)
    found = _entries(opened)
    known = {name for entry, _ in found for name in (entry.key, *entry.names)}
    wanted = {models} if isinstance(models, str) else set(models)
    if strange := wanted - known:
        raise InputError(f"{opened.uri}: {unknown('cached model', min(strange), known)}")
    pruned = []
    for entry, parts in found:
        idle = (now - datetime.fromisoformat(entry.last_used)).total_seconds() / _DAY
        chosen = not wanted or wanted.intersection([entry.key, *entry.names])
        if chosen and max(idle, 0) >= older_than_days and not entry.needed_by:
            if not dry_run:
                in_parallel(opened.delete, [part.key for part in parts])
            pruned.append(entry)
    return pruned


def _open(address: Address) -> Store:
    store = checked_store(address)
    if not {"runs", "cache"}.intersection(store.folders("")):
        raise InputError(f"{store.uri} is not a store: it has no runs/ and no cache/ below it.")
    return store


def _entries(store: Store) -> list[tuple[CacheEntry, list[FileInfo]]]:
    # The parts first, so that every run that may have written one is seen.
    contents = cache.contents(store)
    users, resumable = defaultdict(list), set()
    for run, manifest in read_all(store):
        if not runs.is_done(run, manifest) and not manifest.rescored_from:
            resumable.add(run.id)
        for key, name in _keys(manifest):
            users[key].append((name, run.id, manifest))
    found = []
    for key, parts in contents.items():
        times = [datetime.fromtimestamp(part.modified, UTC) for part in parts]
        times += [datetime.fromisoformat(it.finished_at or it.started_at) for *_, it in users[key]]
        needy = (id_ for _, id_, _ in users[key] if id_ in resumable)
        entry = CacheEntry(
            key=key,
            names=tuple(dict.fromkeys(name for name, *_ in users[key])),
            parts=len(parts),
            bytes=sum(part.size for part in parts),
            last_used=max(times).isoformat(timespec="seconds"),
            needed_by=tuple(dict.fromkeys(needy)),
        )
        found.append((entry, parts))
    return sorted(found, key=lambda pair: (pair[0].last_used, pair[0].key), reverse=True)


def _keys(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Return each entry that the run reads, with its name."""
    if judge := manifest.judge:
        yield judge.key, judge.name
    if manifest.rescored_from:
        return
    for name, model in manifest.models.items():
        yield model.key, name
    for name, key in manifest.baseline_keys.items():
        yield key, name
    if highlighter := manifest.highlighter:
        yield highlighter.scorer.key, "highlighter"
        yield f"highlights/{highlighter.recaller}", "highlighter"
