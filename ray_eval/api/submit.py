"""`submit`: a job that runs on a cluster while the caller goes on."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ray_eval.core.errors import Exit, InfrastructureError, InputError
from ray_eval.core.results import Results
from ray_eval.store import Address

if TYPE_CHECKING:
    from ray_eval.executor.submission import RayJob


@dataclass(frozen=True)
class Submission:
    _job: "RayJob"

    @property
    def id(self) -> str:
        """The name by which `ray job logs` and `ray job stop` know it."""
        return self._job.id

    def status(self) -> str:
        """Return pending, running, complete, incomplete, interrupted or failed, without waiting."""
        if ending := self._job.ending():
            return "failed" if ending.state == "not started" else ending.state
        return "pending" if self._job.is_pending() else "running"

    def result(self, timeout: float | None = None) -> Results:
        """Wait for the job, and return or raise what `run` would. This reads the job's store.

        After `timeout` seconds it raises TimeoutError, and the job goes on.
        """
        from ray_eval.api.runs import show

        ending = self._job.wait(timeout)
        if ending.run and ending.state in ("complete", "incomplete"):
            return show(ending.run)
        kind = InputError if ending.code == Exit.BAD_INPUT else InfrastructureError
        how = "was stopped" if ending.state == "interrupted" else f"failed: {ending.cause}"
        raise kind(f"the job {self.id} {how} (see `ray job logs {self.id}`)")


def submit(
    job: Address | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    address: str | None = None,
    working_dir: Address | None = None,
    env: Mapping[str, str] | None = None,
    submission_id: str | None = None,
    store: Address | None = None,
    data: Address | None = None,
    run_id: str | None = None,
    limit: int | None = None,
    cache: bool = True,
) -> Submission:
    """Start a job on the cluster whose dashboard is at `address`, and return at once.

    `working_dir` is uploaded, and relative paths start there. By default it is the current folder
    for a job file, and nothing is uploaded for a mapping. Anyone who can list the cluster's jobs
    can read `env` and `overrides`, so keep secrets out of them. The rest is as for `run`.
    """
    from ray_eval.executor.submission import submit_job

    options = {"store": store, "data": data, "run-id": run_id, "limit": limit}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    with _packed(job, working_dir) as (folder, file):
        arguments = [file, *overrides, *flags, *["--no-cache"] * (not cache)]
        return Submission(submit_job(arguments, address, folder, env or {}, submission_id))


@contextmanager
def _packed(
    job: Address | Mapping[str, Any], working_dir: Address | None
) -> Iterator[tuple[str, str]]:
    """Give the folder to upload, and the path by which the driver finds the job."""
    if not isinstance(job, Mapping):
        folder = Path(working_dir or "").absolute()
        found = (it for it in (folder / job, Path(job).absolute()) if it.is_file())
        file = next((it.relative_to(folder) for it in found if it.is_relative_to(folder)), None)
        # An absolute path may be one on the head node.
        if not (file or Path(job).is_absolute()):
            raise InputError(f"{job} is not in {folder}, which is uploaded. Check `working_dir`.")
        yield str(folder), str(file or job)
        return
    # It travels as a file, since a command line is shown to anyone who lists the jobs.
    with (
        nullcontext(os.fspath(working_dir)) if working_dir else TemporaryDirectory() as name,
        NamedTemporaryFile("w", encoding="utf-8", dir=name, prefix="job-", suffix=".yaml") as draft,
    ):
        json.dump({"name": "run", **job}, draft, ensure_ascii=False, default=os.fspath)
        draft.flush()
        yield name, Path(draft.name).name
