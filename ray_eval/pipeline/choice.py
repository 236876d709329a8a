"""Chooses between Ray and this process. Ray is slow to import, and so loads only if chosen."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray_eval.engines.requirements import Software, software
from ray_eval.job.placement import Capacity
from ray_eval.job.schema import Job
from ray_eval.pipeline.executor import Executor
from ray_eval.pipeline.local import LocalExecutor
from ray_eval.pipeline.machine import this_machine
from ray_eval.store.base import Store


@contextmanager
def open_executor(job: Job, store: Store, began: float, *, local: bool) -> Iterator[Executor]:
    if local:
        yield LocalExecutor(job, began, *survey(job, store, local=True))
        return
    from ray_eval.pipeline import cluster
    from ray_eval.pipeline.fleet import Fleet

    with cluster.connected():
        fleet = Fleet(job, began, *cluster.survey(store, job.origins))
        try:
            yield fleet
        finally:
            fleet.release()


def survey(job: Job, store: Store, *, local: bool) -> tuple[Capacity, Software | None]:
    """What the job would run on. It starts no Ray."""
    if not local:
        from ray_eval.pipeline import cluster

        if cluster.exists():
            with cluster.connected():
                return cluster.survey(store, job.origins)
    return this_machine(local=local), software()
