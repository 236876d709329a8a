"""`history`: each metric over a store's runs and checkpoints."""

import os
from fnmatch import fnmatchcase

from ray_eval.analysis.history import points_of
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.history import History
from ray_eval.store import open_store
from ray_eval.store.base import in_parallel
from ray_eval.store.finished import Finished, chosen, finished_or_why
from ray_eval.store.runs import Run, age


def history(
    store: str | os.PathLike[str],
    *,
    model: str | None = None,
    benchmark: str | None = None,
    method: str | None = None,
    context: str | None = None,
    metric: str | None = None,
    subset: str = "all",
) -> History:
    """Of every finalised run. `model` may be a pattern, such as `step-*`."""
    opened = open_store(os.fspath(store))
    opened.check()
    if not (ids := opened.folders("runs")):
        raise InputError(f"{opened.uri} holds no run. Check the store's address.")
    read = in_parallel(finished_or_why, [Run(opened, run_id) for run_id in ids])
    runs = [it for it in read if isinstance(it, Finished)]
    runs.sort(key=lambda it: (age(it.record), it.record["started_at"]))
    points = list(points_of(runs))
    if points:
        cells = {it.cell for it in points}
        cells = set(chosen(cells, benchmark=benchmark, method=method, context=context))
        points = [it for it in points if it.cell in cells]
    for part, name in (("model", model), ("metric", metric), ("subset", subset)):
        if name is not None and (known := {getattr(it, part) for it in points}):
            wanted = {it for it in known if it == name or fnmatchcase(it, name)}
            if not (points := [it for it in points if getattr(it, part) in wanted]):
                raise InputError(unknown(part, name, known))
    notes = tuple(f"left out: {it}" for it in read if isinstance(it, str))
    return History(store=opened.uri, points=tuple(points), notes=notes)
