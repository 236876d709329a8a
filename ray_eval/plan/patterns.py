"""Turns a model whose address has wildcards into the checkpoints that it matches."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ray_eval.config.job import WILDCARD, Job, ModelSpec
from ray_eval.config.registry import registry_of
from ray_eval.config.sections import checked
from ray_eval.core.errors import InputError, first_few
from ray_eval.engines.inspection import shortfall
from ray_eval.plan.models import PlacedModel, naming_model
from ray_eval.store import Store, checked_store, open_store
from ray_eval.store.run_index import newest_first, with_manifests
from ray_eval.store.runs import is_done

_PATTERN_KEYS = {"newest", "ready"}


class Expanded(NamedTuple):
    job: Job
    # The names of each pattern's checkpoints, the oldest first.
    series: Sequence[Sequence[str]]
    # The newest checkpoint of each training run among them.
    newest: Sequence[str]
    warnings: Sequence[str]


class _Found(NamedTuple):
    name: str
    address: str
    # Whether it is the newest of its training run.
    is_newest: bool


def expand_patterns(job: Job) -> Expanded:
    if not any(spec.is_pattern for spec in job.models):
        return Expanded(job, (), (), ())
    written = job.to_dict()
    models, series, newest, warnings = [], [], [], []
    for spec, entry in zip(job.models, written["models"], strict=True):
        if not spec.is_pattern:
            models.append(entry)
            continue
        with naming_model(spec):
            found, skipped = _complete(spec)
        common = {key: value for key, value in entry.items() if key not in _PATTERN_KEYS}
        models += [common | {"name": it.name, "model": it.address} for it in found]
        series.append([it.name for it in found])
        newest += [it.name for it in found if it.is_newest]
        warnings += [f"skipped as incomplete: {why}." for why in skipped]
    registry = registry_of(job.plugins, Path())
    return Expanded(
        checked(Job, written | {"models": models}, "the job", registry), series, newest, warnings
    )


def nothing_new(
    store: Store,
    name: str,
    newest: Sequence[PlacedModel],
    run_id: str | None,
    limit: int | None,
) -> str:
    """Return a notice if an earlier run of the job had each training run's newest checkpoint."""
    keys = {model.key for model in newest}
    entries = newest_first(store, readable_only=True) if keys else ()
    alike = (it for it in entries if it.facts.name == name and keys <= {*it.facts.models.values()})
    for entry, manifest in with_manifests(alike, readable_only=True):
        if manifest.limit == limit and (run := entry.run).id != run_id and is_done(run, manifest):
            names = first_few([model.name for model in newest])
            return f"no new checkpoint: the run {run.id} already had {names}"
    return ""


def _complete(spec: ModelSpec) -> tuple[list[_Found], list[str]]:
    """Return the newest checkpoints that are complete, and why any newer ones are not.

    Each training run has its newest among them, since a new one's steps begin again at 0.
    """
    fixed = spec.model[: spec.model.index(WILDCARD)]
    root, slash, _ = fixed.rpartition("/")
    if root.endswith(":/"):
        raise InputError("a bucket's name cannot be a pattern. Write s3://bucket/step-*.")
    parts = spec.model.removeprefix(root + slash).strip("/").split("/")
    store = checked_store(root or slash or ".")
    found: list[_Found] = []
    skipped, seen = [], set()
    named = {path: _varying(path, parts) for path in _matches(store, (), parts)}
    training_runs = _training_runs(named, parts)
    for path in sorted(named, key=lambda path: _by_number(named[path]), reverse=True):
        is_newest = training_runs[path] not in seen
        if not is_newest and len(found) >= (spec.newest or len(named)):
            continue
        address = "/".join([store.uri, *path])
        own_tokenizer = "tokenizer" not in spec.engine_args
        if lack := shortfall(open_store(address), spec.ready, needs_tokenizer=own_tokenizer):
            skipped.append(f"{address} {lack}")
            continue
        seen.add(training_runs[path])
        found.append(_Found("-".join(filter(None, [spec.name, *named[path]])), address, is_newest))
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
    pattern = _expression(parts[0])
    for name in store.folders("/".join(path)):
        # Hidden folders are skipped: trainers write to one, and rename it when they are done.
        is_hidden = name.startswith(".") and not parts[0].startswith(".")
        if re.fullmatch(pattern, name) and not is_hidden:
            yield from _matches(store, (*path, name), parts[1:])


def _expression(pattern: str) -> str:
    return "([^/]*)".join(map(re.escape, pattern.split(WILDCARD)))


def _training_runs(
    paths: Collection[tuple[str, ...]], parts: Sequence[str]
) -> dict[tuple[str, ...], tuple[str, ...]]:
    """The last wildcard stands for the step, and the others for the training run.

    If it never stands for a number, as in `runs/*/final`, each match is a training run.
    """
    expression = re.compile(_expression("/".join(parts)))
    filled = {path: it.groups() for path in paths if (it := expression.fullmatch("/".join(path)))}
    has_steps = any(re.search(r"\d", texts[-1]) for texts in filled.values())
    return {path: texts[:-1] if has_steps else texts for path, texts in filled.items()}


def _varying(path: Sequence[str], parts: Sequence[str]) -> list[str]:
    return [name for name, part in zip(path, parts, strict=True) if WILDCARD in part]


def _by_number(names: Sequence[str]) -> tuple[list[list[int]], Sequence[str]]:
    """The innermost folder's numbers decide, since times would not survive a copy.

    A name without any, such as step-best, is the oldest: as the newest it would hide all others.
    """
    return [[*map(int, re.findall(r"\d+", name))] for name in reversed(names)], names
