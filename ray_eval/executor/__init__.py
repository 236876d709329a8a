"""Carries out a plan: on Ray, with one Ray Data stream for each model, or in this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ray_eval.config.job import Job
from ray_eval.engines.base import Software, software
from ray_eval.executor.base import Executor
from ray_eval.executor.local import LocalExecutor, this_machine
from ray_eval.plan.models import Capacity
from ray_eval.store import Store

# Under `uv run`, Ray would upload the current folder and start every worker through uv.
# It reads this setting when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")


@contextmanager
def open_executor(job: Job, store: Store, began: float, *, local: bool) -> Iterator[Executor]:
    if local:
        yield LocalExecutor(job, began, *resources(job, store, local=True))
        return
    from ray_eval.executor import cluster
    from ray_eval.executor.fleet import Fleet

    with cluster.connected():
        fleet = Fleet(job, began, *cluster.resources(store, job.plugin_sources))
        try:
            yield fleet
        finally:
            fleet.release()


def resources(job: Job, store: Store, *, local: bool) -> tuple[Capacity, Software | None]:
    """What the job would run on. It starts no Ray."""
    if not local:
        from ray_eval.executor import cluster

        if cluster.exists():
            with cluster.connected():
                return cluster.resources(store, job.plugin_sources)
    return this_machine(local=local), software()
