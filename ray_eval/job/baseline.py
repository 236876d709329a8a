"""What a job's gate holds its models against, and which of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ray_eval.core.comparison import Policy
from ray_eval.core.errors import DamagedError, InputError, NewerFormatError, unknown
from ray_eval.job.plan import Task
from ray_eval.job.schema import Job
from ray_eval.store.addresses import is_address
from ray_eval.store.finished import Finished, open_finished
from ray_eval.store.gates import read_gate
from ray_eval.store.runs import Record, newest_first


@dataclass(frozen=True)
class Gating:
    policy: Policy
    # A model of the job, or another run.
    baseline: str | Finished


def plan_gate(job: Job, tasks: Sequence[Task], run_id: str | None) -> Gating | None:
    """Before the run, so that a mistake costs no GPU time, and `latest` is not the run itself."""
    if not job.gate:
        return None
    policy, name = job.gate.policy, job.gate.baseline
    names = [model.label for model in job.models]
    benchmarks = {task.dataset.benchmark.name for task in tasks}
    if lacking := [it for it in policy.required or () if it not in benchmarks]:
        raise InputError(f"gate.required has {lacking[0]}, and no task does. Add it to one.")
    if name in names:
        if len(names) == 1:
            raise InputError(f"gate.baseline is {name}, the only model. Add one to hold to it.")
        return Gating(policy, name)
    if not is_address(name):
        raise InputError(f"gate.baseline: {unknown('model', name, names)} Or write RUN@name.")
    try:
        baseline = open_finished(name, but=run_id)
    except InputError as error:
        raise InputError(f"gate.baseline: {error} For a first run, add gate=null.") from error
    if len(baseline.models) > 1 and (strange := [it for it in names if it not in baseline.models]):
        raise InputError(
            f"gate.baseline has several models, and none named {strange[0]}. "
            f"Pick one, as in {name}@{baseline.models[0]}."
        )
    if {cell.column for cell in baseline.cells}.isdisjoint(task.column for task in tasks):
        raise InputError(
            f"gate.baseline has none of the job's cells, such as {tasks[0].column}. "
            "Name a run of the same tasks."
        )
    return Gating(policy, baseline)


def candidates_of(this: Finished, gating: Gating) -> list[str]:
    """Of a pattern, the newest and those without a verdict: an old regression alarms only once."""
    models = [it for it in this.models if it != gating.baseline]
    settled = _settled(this, gating)
    return [it for it in models if it not in settled] or models


def _settled(this: Finished, gating: Gating) -> set[str]:
    """Those on which an earlier night has passed a verdict, under the same gate."""
    series = this.record.get("series") or ()
    unsettled = older = {name for names in series for name in names[:-1]}
    newest = [names[-1] for names in series]

    def shares(record: Record, model: object) -> bool:
        cells = (str(cell) for cell in this.cells if cell.model == model)
        return all(record["cells"].get(it) == this.record["cells"][it] for it in cells)

    for run, record in newest_first(this.run.store, readable_only=True) if older else ():
        # A run with the same newest checkpoints was this night's, and is being tried again.
        is_earlier = not all(shares(record, model) for model in newest)
        same_gate = record["job"].get("gate") == this.record["job"].get("gate")
        if is_earlier and same_gate and shares(record, gating.baseline):
            with suppress(DamagedError, NewerFormatError):
                alike = [model for model in unsettled if shares(record, model)]
                if alike and (gate := read_gate(run)):
                    decided = (
                        it for it in alike if gate.verdicts.get(it) in ("pass", "regression")
                    )
                    unsettled = unsettled.difference(decided)
    return older - unsettled
