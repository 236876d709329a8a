"""Turns a model whose address has wildcards into the checkpoints that it matches."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ray_eval.core.errors import InputError
from ray_eval.engines.completeness import shortfall
from ray_eval.job.models import about
from ray_eval.job.registry import registry_of
from ray_eval.job.schema import WILDCARD, Job, ModelSpec
from ray_eval.job.section import checked
from ray_eval.store import open_store
from ray_eval.store.base import Store

_PATTERN_KEYS = {"newest", "ready"}


class Expanded(NamedTuple):
    job: Job
    # For each pattern, its checkpoints' names, the oldest first.
    series: Sequence[Sequence[str]]
    warnings: Sequence[str]


def expand_patterns(job: Job) -> Expanded:
    if not any(spec.is_pattern for spec in job.models):
        return Expanded(job, (), ())
    written = job.to_dict()
    models, series, warnings = [], [], []
    for spec, entry in zip(job.models, written["models"], strict=True):
        if not spec.is_pattern:
            models.append(entry)
            continue
        with about(spec):
            found, skipped = _complete(spec)
        common = {key: value for key, value in entry.items() if key not in _PATTERN_KEYS}
        models += [common | {"name": name, "model": address} for name, address in found]
        series.append([name for name, _ in found])
        warnings += [f"skipped as incomplete: {why}." for why in skipped]
    registry = registry_of(job.plugins, Path())
    return Expanded(
        checked(Job, written | {"models": models}, "the job", registry), series, warnings
    )


def _complete(spec: ModelSpec) -> tuple[list[tuple[str, str]], list[str]]:
    """The names and addresses of the newest that are complete, and why any newer ones are not."""
    fixed = spec.model[: spec.model.index(WILDCARD)]
    root, slash, _ = fixed.rpartition("/")
    if root.endswith(":/"):
        raise InputError("a bucket's name cannot be a pattern. Write s3://bucket/step-*.")
    parts = spec.model.removeprefix(root + slash).strip("/").split("/")
    store = open_store(root or slash or ".")
    store.check()
    found: list[tuple[str, str]] = []
    skipped = []
    named = {path: _varying(path, parts) for path in _matches(store, (), parts)}
    for path in sorted(named, key=lambda path: _by_number(named[path]), reverse=True):
        address = "/".join([store.uri, *path])
        own_tokenizer = "tokenizer" not in spec.engine_args
        if lack := shortfall(open_store(address), spec.ready, needs_tokenizer=own_tokenizer):
            skipped.append(f"{address} {lack}")
            continue
        found.append(("-".join(filter(None, [spec.name, *named[path]])), address))
        if len(found) == spec.newest:
            break
    if not found:
        raise InputError(
            f"none of its {len(skipped):,} checkpoint(s) is complete: {skipped[0]}."
            if skipped
            else f"{spec.model} matches no folder. Check the pattern."
        )
    return found[::-1], skipped


def _matches(
    store: Store, path: tuple[str, ...], parts: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    if not parts:
        yield path
        return
    pattern = ".*".join(map(re.escape, parts[0].split(WILDCARD)))
    for name in store.folders("/".join(path)):
        # As in a shell. Trainers write to a hidden folder, and rename it when they are done.
        is_hidden = name.startswith(".") and not parts[0].startswith(".")
        if re.fullmatch(pattern, name) and not is_hidden:
            yield from _matches(store, (*path, name), parts[1:])


def _varying(path: Sequence[str], parts: Sequence[str]) -> list[str]:
    return [name for name, part in zip(path, parts, strict=True) if WILDCARD in part]


def _by_number(names: Sequence[str]) -> tuple[list[list[int]], Sequence[str]]:
    """The innermost folder's numbers decide, since times would not survive a copy.

    A name without any, such as step-best, is the oldest: as the newest it would hide all others.
    """
    return [[*map(int, re.findall(r"\d+", name))] for name in reversed(names)], names
