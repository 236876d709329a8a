#!/usr/bin/env python3
"""Runs `ray-eval run` on a cluster through `ray job submit`, and exits with the driver's code.

By itself, `ray job submit` exits 1 for any failure and 0 for a job that was stopped.
Other arguments go to `ray-eval run`; paths in them are relative to the working directory.
"""

import argparse
import json
import subprocess
import sys
import time
import uuid
from pathlib import Path

from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

PACKAGE = Path(__file__).resolve().parent.parent / "ray_eval"
BAD_INPUT, INCOMPLETE, FAILED = 2, 3, 4
POLL_SECONDS = 2


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [options] JOB.yaml [ARGUMENT ...]", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--address", help="the dashboard's URL (default: as for `ray job submit`)")
    parser.add_argument("--working-dir", default=".", help="the folder to upload (default: .)")
    parser.add_argument("--submission-id", default=f"ray-eval-{uuid.uuid4().hex[:12]}")
    parser.add_argument(
        "--env",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable for the job. Not for secrets: anyone who can list jobs can read it",
    )
    options, job = parser.parse_known_args()
    if not job or not all("=" in setting for setting in options.env):
        parser.error("name a job file, and write each --env as NAME=VALUE")

    runtime_env = {
        "working_dir": options.working_dir,
        "env_vars": dict(setting.split("=", 1) for setting in options.env),
        # A copy of this script outside a checkout relies on what the cluster has installed.
        **({"py_modules": [str(PACKAGE)]} if PACKAGE.is_dir() else {}),
    }
    submit = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit"]
    submit += ["--address", options.address] if options.address else []
    submit += ["--submission-id", options.submission_id]
    submit += ["--runtime-env-json", json.dumps(runtime_env)]
    try:
        client = JobSubmissionClient(options.address)
        if any(known.submission_id == options.submission_id for known in client.list_jobs()):
            parser.error(f"the submission id {options.submission_id} has been used before")
        subprocess.run([*submit, "--", "python", "-m", "ray_eval", "run", *job])
        details = wait_for(client, options.submission_id)
        code = exit_code(details, client.get_job_logs(options.submission_id))
    except KeyboardInterrupt:
        return report(f"the job goes on. Stop it: ray job stop {options.submission_id}", INCOMPLETE)
    except Exception as error:
        return report(f"cannot submit or follow the job: {error}", FAILED)
    return report(f"job {options.submission_id} {details.status.value.lower()}", code)


def wait_for(client: JobSubmissionClient, submission_id: str) -> JobDetails:
    """`ray job submit` also returns when its stream of logs breaks."""
    while not (details := client.get_job_info(submission_id)).status.is_terminal():
        time.sleep(POLL_SECONDS)
    return details


def exit_code(details: JobDetails, log: str) -> int:
    if details.status == JobStatus.STOPPED:
        return INCOMPLETE
    code = details.driver_exit_code
    # Python itself exits 1 when it cannot start ray_eval, and a signal gives yet other codes.
    if code is not None and (code in (0, BAD_INPUT) or f" (exit {code})" in log):
        return code
    return FAILED


def report(message: str, code: int) -> int:
    print(f"submit: {message} (exit {code})", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main())
