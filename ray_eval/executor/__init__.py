"""Carries out a plan: on Ray, with one Ray Data stream for each model, or in this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

# Every Ray actor imports this package, so all else is imported only where it is used.
if TYPE_CHECKING:
    from ray_eval.config.job import Job
    from ray_eval.engines.base import Software
    from ray_eval.executor.base import Executor
    from ray_eval.plan.models import Capacity
    from ray_eval.store import Store

# Under `uv run`, Ray would upload the current folder and start every worker through uv.
# It reads this setting when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")


@contextmanager
def open_executor(job: "Job", store: "Store", began: float, *, local: bool) -> Iterator["Executor"]:
    if local:
        from ray_eval.executor.local import LocalExecutor

        yield LocalExecutor(job, store, began, *available(job, store, local=True))
        return
    from ray_eval.executor.cluster import connected, resources
    from ray_eval.executor.fleet import Fleet

    with connected():
        fleet = Fleet(job, store, began, *resources(store, job.plugin_sources))
        try:
            yield fleet
        finally:
            fleet.release()


def available(job: "Job", store: "Store", *, local: bool) -> "tuple[Capacity, Software | None]":
    """Return what the job would run on, without starting Ray."""
    from ray_eval.engines.base import software
    from ray_eval.executor.local import this_machine

    if not local:
        from ray_eval.executor.cluster import connected, exists, resources

        if exists():
            with connected():
                return resources(store, job.plugin_sources)
    return this_machine(local=local), software()
