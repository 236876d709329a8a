"""A job on a cluster's job server, which is where `ray job submit` puts one."""

import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ray.job_submission import JobStatus, JobSubmissionClient

from ray_eval.core.errors import Exit, InfrastructureError, InputError, explain
from ray_eval.core.processes import run_in_thread

_PACKAGE = Path(__file__).resolve().parent.parent
_POLL_SECONDS = 2
# Of the ways to name a cluster, Ray puts this first, and RAY_ADDRESS before any argument.
_ADDRESS = "RAY_API_SERVER_ADDRESS"
_LAST_LINE = re.compile(
    r"^ray-eval: run (?:(.+) )?(complete|incomplete|interrupted|failed|not started)"
    r"(?:, gate: \w+)? \(exit (\d)\)",
    re.MULTILINE,
)
_ERROR_LINE = re.compile(r"^(?:error: |\w+(?:Error|Exception): )(.+)", re.MULTILINE)


@dataclass(frozen=True)
class Ending:
    # What Ray calls it: succeeded, failed or stopped.
    status: str
    code: Exit
    # What the driver's last line says. The run is None if it began none, or said nothing.
    state: str
    run: str | None
    cause: str


@dataclass(frozen=True)
class RayJob:
    client: JobSubmissionClient
    id: str

    def is_pending(self) -> bool:
        with _explained("ask after"):
            return self.client.get_job_status(self.id) == JobStatus.PENDING

    def ending(self) -> Ending | None:
        """Return None while it goes on. Ray itself tells only success from failure."""
        with _explained("ask after"):
            if not (details := self.client.get_job_info(self.id)).status.is_terminal():
                return None
            log = self.client.get_job_logs(self.id)
        run, state, said = [("", "failed", ""), *_LAST_LINE.findall(log)][-1]
        code = details.driver_exit_code
        if details.status == JobStatus.STOPPED:
            state, code = "interrupted", Exit.INCOMPLETE
        # Python itself exits 1 when it cannot start ray_eval, and a signal gives yet other codes.
        elif code not in (Exit.DONE, Exit.BAD_INPUT) and str(code) != said:
            state, code = "failed", Exit.FAILED
        cause = [details.message or "", *_ERROR_LINE.findall(log)][-1]
        return Ending(details.status.value.lower(), Exit(code or 0), state, run or None, cause)

    def wait(self, seconds: float | None = None) -> Ending:
        deadline = None if seconds is None else time.monotonic() + seconds
        while not (ending := self.ending()):
            left = _POLL_SECONDS if deadline is None else deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"the job {self.id} has not ended, and goes on.")
            time.sleep(min(left, _POLL_SECONDS))
        return ending

    def follow(self, write: Callable[[str], object]) -> None:
        """Pass its log on as it grows. The stream may break off before the job's end."""

        async def stream() -> None:
            async for lines in self.client.tail_job_logs(self.id):
                write(lines)

        with suppress(Exception):
            run_in_thread(stream())


def submit_job(
    arguments: Sequence[str],
    address: str | None,
    working_dir: str,
    env: Mapping[str, str],
    submission_id: str | None,
) -> RayJob:
    """Upload the folder and this package, and start `ray-eval run` there with the arguments."""
    if not Path(working_dir).is_dir() and "://" not in working_dir:
        raise InputError(f"there is no folder {working_dir}. Name the one to upload.")
    id_ = submission_id or f"ray-eval-{uuid.uuid4().hex[:12]}"
    with _explained("submit"):
        with _preferring(address):
            client = JobSubmissionClient(address)
        if submission_id and any(it.submission_id == id_ for it in client.list_jobs()):
            raise InputError(f"the submission id {id_} has been used before. Choose another.")
        client.submit_job(
            entrypoint=shlex.join(["python", "-m", "ray_eval", "run", *arguments]),
            submission_id=id_,
            runtime_env={
                "working_dir": working_dir,
                "env_vars": dict(env),
                "py_modules": [str(_PACKAGE)],
            },
        )
    return RayJob(client, id_)


@contextmanager
def _preferring(address: str | None) -> Iterator[None]:
    """A training loop that runs on Ray would otherwise submit to its own cluster."""
    before = os.environ.get(_ADDRESS, "")
    os.environ[_ADDRESS] = address or before
    try:
        yield
    finally:
        os.environ[_ADDRESS] = before
        if not before:
            del os.environ[_ADDRESS]


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InfrastructureError(
            f"cannot {verb} the job: {explain(error)} Check the address and Ray's token."
        ) from error
