"""What a job's gate holds its models against, and which of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ray_eval.core.comparison import Policy
from ray_eval.core.errors import DamagedError, InputError, NewerFormatError, unknown
from ray_eval.job.plan import Task
from ray_eval.job.policy import check_metrics
from ray_eval.job.schema import Job
from ray_eval.store.addresses import is_address
from ray_eval.store.finished import Finished
from ray_eval.store.gates import read_gate
from ray_eval.store.latest import open_baseline
from ray_eval.store.runs import Record, Run, newest_first


@dataclass(frozen=True)
class Gating:
    policy: Policy
    # A model of the job, or another run.
    baseline: str | Finished


def plan_gate(
    job: Job, tasks: Sequence[Task], run_id: str | None, limit: int | None
) -> Gating | None:
    """Before the run, so that a mistake costs no GPU time, and `latest` is not the run itself."""
    if not job.gate:
        return None
    policy, name = job.gate.policy, job.gate.baseline
    names = [model.label for model in job.models]
    benchmarks = {task.dataset.benchmark.name for task in tasks}
    if lacking := [it for it in policy.required or () if it not in benchmarks]:
        raise InputError(f"gate.required has {lacking[0]}, and no task does. Add it to one.")
    check_metrics(policy, {metric.name for task in tasks for metric in task.benchmark.metrics})
    if name in names:
        if len(names) == 1:
            raise InputError(f"gate.baseline is {name}, the only model. Add one to hold to it.")
        return Gating(policy, name)
    if not is_address(name):
        raise InputError(f"gate.baseline: {unknown('model', name, names)} Or write RUN@name.")
    is_cut = limit and any(len(task.dataset.samples) > limit for task in tasks)
    cells = [task.cell_name(model) for model in names for task in tasks]
    try:
        baseline = open_baseline(name, job.name, limit if is_cut else None, cells, before=run_id)
    except InputError as error:
        raise InputError(f"gate.baseline: {error} For a first run, add gate=null.") from error
    # A pattern's checkpoints have new names every night, so the newest stands for them all.
    is_one_series = list(baseline.models) in (baseline.record.get("series") or ())
    if is_one_series and not set(names).issubset(baseline.models):
        baseline = replace(baseline, models=baseline.models[-1:])
    if len(baseline.models) > 1 and (strange := [it for it in names if it not in baseline.models]):
        raise InputError(
            f"gate.baseline has several models, and none named {strange[0]}. "
            f"Pick one, as in {name}@{baseline.models[0]}."
        )
    if {cell.column for cell in baseline.cells}.isdisjoint(task.column for task in tasks):
        raise InputError(
            f"gate.baseline has none of the job's cells, such as {tasks[0].column}. "
            "Name a run of the same tasks, or make one with gate=null and `ray-eval accept` it."
        )
    return Gating(policy, baseline)


def candidates_of(run: Run, record: Record, gating: Gating) -> list[str]:
    """Leaves out a pattern's checkpoints that have had a verdict, once it has a newer one."""
    models = [it for it in record["models"] if it != gating.baseline]
    series = record.get("series") or ()
    decided = _decided(run, record, gating) if any(names[1:] for names in series) else set()
    settled = set()
    for names in series:
        settled |= decided.intersection(names[:-1] if decided.issuperset(names) else names)
    return [it for it in models if it not in settled] or models


def _decided(this: Run, today: Record, gating: Gating) -> set[str]:
    """The checkpoints on which an earlier night has passed a verdict, under the same gate."""
    checkpoints = {name for names in today["series"] for name in names}
    undecided = set(checkpoints)

    def shares(record: Record, model: str) -> bool:
        cells = (f"{model}/{column}" for column in today["prompts"])
        return all(record["cells"].get(it) == today["cells"][it] for it in cells)

    for run, record in newest_first(this.store, readable_only=True):
        # A run that had the same newest checkpoints was this night's, and is being tried again.
        is_earlier = not all(shares(record, model) for model in today.get("newest") or checkpoints)
        same_gate = record["job"].get("gate") == today["job"].get("gate")
        same_base = not isinstance(gating.baseline, str) or shares(record, gating.baseline)
        if is_earlier and same_gate and same_base:
            with suppress(DamagedError, NewerFormatError):
                alike = [model for model in undecided if shares(record, model)]
                if alike and (gate := read_gate(run)):
                    undecided -= {
                        it for it in alike if gate.verdicts.get(it) in ("pass", "regression")
                    }
    return checkpoints - undecided
