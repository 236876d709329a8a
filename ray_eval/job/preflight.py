"""Everything about a job that can be checked without a cluster."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ray_eval.core.errors import InputError
from ray_eval.datasets.load import data_address
from ray_eval.job.highlighting import Highlighter, locate_highlighter
from ray_eval.job.judging import locate_judge
from ray_eval.job.models import Located, locate
from ray_eval.job.plan import Task, load_tasks
from ray_eval.job.schema import Job, read_job
from ray_eval.store import open_store, runs
from ray_eval.store.base import Store

Address = str | os.PathLike[str]


@dataclass(frozen=True)
class Checked:
    job: Job
    store: Store
    data: str | None
    tasks: Sequence[Task]
    models: Sequence[Located]
    judge: Located | None
    highlighter: Highlighter | None

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for task in self.tasks for warning in task.warnings))


def preflight(
    source: Address | Mapping[str, Any],
    overrides: Sequence[str],
    store: Address | None,
    data: Address | None,
    run_id: str | None,
    limit: int | None,
) -> Checked:
    """The checks come in the order of their cost, so that a mistake shows within seconds."""
    job = read_job(source, overrides, os.fspath(store) if store else None)
    if run_id is not None:
        runs.check_run_id(run_id)
    if limit is not None and limit < 1:
        raise InputError(f"the limit is {limit}. Give 1 or more, or none for all samples.")
    target, mirror = _open(job.store), data_address(data)
    tasks = load_tasks(job, mirror, limit)
    models = [locate(model) for model in job.models]
    judge = locate_judge(job, tasks)
    highlights = any(task.view.context.highlight for task in tasks)
    highlighter = locate_highlighter(job.highlighter, mirror) if highlights else None
    return Checked(job, target, mirror, tasks, models, judge, highlighter)


def _open(uri: str) -> Store:
    store = open_store(uri)
    if "/runtime_resources/working_dir_files/" in store.uri:
        raise InputError(
            f"the store {uri!r} is inside the job's working directory, which Ray deletes "
            "afterwards. Name s3://bucket/prefix, or an absolute path on the head node."
        )
    store.check()
    return store
