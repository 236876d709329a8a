"""`rescore`: today's parsers, scorers and judge over a run's replies."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from ray_eval.config.job import Job, ModelSpec
from ray_eval.config.reading import read_job
from ray_eval.core.errors import InputError
from ray_eval.core.results import Results
from ray_eval.core.secrets import MASK
from ray_eval.data.load import data_address
from ray_eval.executor import open_executor
from ray_eval.plan.tasks import load_tasks
from ray_eval.report.html import report_run
from ray_eval.report.terminal import reporting
from ray_eval.runner.judge import pin_judge, resolve_judge
from ray_eval.runner.lock import locked
from ray_eval.runner.manifest import new_manifest, new_run, rescored_manifest
from ray_eval.runner.rescore import plan_rescoring, stage
from ray_eval.runner.run import RunPlan, execute
from ray_eval.scorers.rubric import is_pairwise
from ray_eval.store import Address
from ray_eval.store.finished import find_run
from ray_eval.store.runs import Manifest, Run, write_manifest

_MAY_CHANGE = re.compile(
    r"(?:judge|plugins|tasks\.[^=]*\.(?:path|corpus|gold|scorer|name|include_path))[.=]"
)


def rescore(
    run: Address,
    overrides: Sequence[str] = (),
    *,
    data: Address | None = None,
    local: bool = False,
    quiet: bool = False,
) -> Results:
    """Score a run's replies afresh, as a new run. No model but the judge is asked anything.

    `overrides` may change the judge, the paths of data and plug-ins, and an own benchmark's
    `gold` and `scorer`. With `local`, it runs in this process with no Ray.
    """
    began = time.monotonic()
    source, earlier, model = find_run(run, latest_is_complete=False)
    if model is not None:
        raise InputError(f"a run is rescored whole. Remove @{model}.")
    if earlier.state == "running":
        origin = earlier.rescored_from
        remedy = f"Rescore {origin.id}" if origin else "Run its job again, and then rescore it"
        raise InputError(f"{source.uri} is not finished. {remedy}.")
    job = _job(source, earlier, overrides)
    mirror = data_address(data or _recorded_data(source, earlier))
    tasks = load_tasks(job, mirror, earlier.limit)
    if earlier.baseline_keys and any(is_pairwise(task.benchmark.scorer) for task in tasks):
        raise InputError(
            f"{source.uri} was judged against another run's replies. Run its job again, which "
            "takes the replies from the cache and scores them afresh."
        )
    work = plan_rescoring(source, earlier, job, tasks)
    found_judge = resolve_judge(job, tasks)

    with (
        open_executor(job, source.store, began, local=local) as executor,
        reporting(quiet=quiet, bars=not local) as reporter,
    ):
        judge = executor.place(found_judge) if found_judge else None
        plans = [it.plan for it in work]
        today = new_manifest(job, tasks, plans, judge, mirror, earlier.limit, earlier.use_cache)
        manifest = rescored_manifest(source.id, earlier, today)
        judge, manifest = pin_judge(judge, manifest)
        this = new_run(source.store, job.name)
        with locked(this, reporter) as lock:
            # Rows without a record would look like a damaged run.
            write_manifest(this, manifest)
            backlogs = [stage(this, rescoring) for rescoring in work]
            replies = sum(backlog.total for backlog in backlogs)
            lock.say(f"starting {this.uri}: {replies:,} replies of {source.id}")
            results = execute(RunPlan(this, manifest, plans, judge), backlogs, executor, lock)
        report_run(this, reporter)
    return results


def _job(source: Run, manifest: Manifest, overrides: Sequence[str]) -> Job:
    for assignment in overrides:
        if not _MAY_CHANGE.match(assignment):
            raise InputError(
                f"`{assignment.partition('=')[0]}` cannot change in a rescoring, which generates "
                "nothing. Only `judge`, `plugins`, and paths, `gold` and `scorer` under `tasks`, "
                "can. Use `run` for the rest."
            )
    # A rescoring exports nothing, and so needs none of the variables that an export may.
    job = read_job(manifest.job | {"export": None}, overrides, source.store.uri)
    if isinstance(job.judge, ModelSpec) and MASK in job.judge.model_dump_json():
        raise InputError(
            "the judge's settings hold a secret, which is not stored. Give it again, "
            "as in judge.base_url='${JUDGE_URL}'."
        )
    return job


def _recorded_data(source: Run, manifest: Manifest) -> str | None:
    address: str | None = manifest.data_address
    # The default data in its place could have other golds.
    if address and "://" not in address and not Path(address).exists():
        raise InputError(f"{source.uri} read its data from {address}, which is gone. Add --data.")
    return address
