"""The commands that send a job to a cluster, and a run's results to other services."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

import ray_eval
from ray_eval.cli.common import Json, RunAddress, print_as, reported
from ray_eval.core.errors import Exit, InputError

app = typer.Typer()


@app.command(context_settings={"ignore_unknown_options": True})
def submit(
    words: Annotated[
        list[str],
        Argument(
            metavar="JOB.yaml [ARGUMENT]...",
            help="For `ray-eval run`. Paths are relative to the working directory.",
        ),
    ],
    address: Annotated[
        str | None, Option(metavar="URL", help="The dashboard. Default: as for `ray job submit`.")
    ] = None,
    working_dir: Annotated[str, Option(metavar="FOLDER", help="The folder to upload.")] = ".",
    env: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="A variable for the job. Not for secrets: anyone who can list jobs can read it.",
        ),
    ] = None,
    submission_id: Annotated[
        str | None, Option(metavar="ID", help="Ray's name for the job.")
    ] = None,
) -> None:
    """Run a job on a cluster, follow its log, and exit with the driver's code."""
    from ray_eval.executor.submission import submit_job

    stdout = sys.stdout
    with reported():
        if not all("=" in setting for setting in env or ()):
            raise InputError("write each --env as NAME=VALUE.")
        variables = dict(setting.split("=", 1) for setting in env or ())
        job = submit_job(words, address, working_dir, variables, submission_id)
        print(f"submit: job {job.id} started")
        try:
            job.follow(stdout.write)
            ending = job.wait()
            message, code = f"job {job.id} {ending.status}", ending.code
            # A job that Ray could not start has no log, and only this says why.
            if code == Exit.FAILED and not ending.run:
                print(f"submit: {ending.cause}")
        except KeyboardInterrupt:
            message, code = f"the job goes on. Stop it: ray job stop {job.id}", Exit.INCOMPLETE
    print(f"submit: {message} (exit {code.value})", file=sys.stderr)
    sys.exit(code)


@app.command()
def export(
    run: RunAddress,
    mlflow: Annotated[str | None, Option(metavar="URI", help="An MLflow server.")] = None,
    wandb: Annotated[str | None, Option(metavar="PROJECT", help="A W&B project.")] = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", help="Write '${VARIABLE}' to keep it out of sight.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Send a run's results where its job's `export` says, or only where the options say."""
    named = {"mlflow": mlflow, "wandb": wandb, "webhook": webhook}
    with reported():
        done = ray_eval.export(run, [{name: it} for name, it in named.items() if it is not None])
    print_as(as_json, done, lambda _: print(*done, sep="\n"))
    sys.exit(Exit.FAILED if any(it.error for it in done) else Exit.DONE)
