"""Weights & Biases: one of its runs for each checkpoint, grouped by training run.

One run for a whole training run would lose figures. W&B drops a step that comes after a higher
one, and in its offline mode cannot add to a run at all.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from ray_eval.config.exports import WandbSpec
from ray_eval.core.keys import digest
from ray_eval.exports.records import Record
from ray_eval.store import local_cache
from ray_eval.store.finished import ScoredRun

_FINISH_SECONDS = 300
_NAME_CHARACTERS = 128
# Offline there is no server to ask, so a run's folder gets this file once it is whole.
_DONE = "ray_eval.done"
# By default W&B also records the machine, the code and the command line, which may hold a secret.
_SETTINGS = {
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "silent": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "finish_timeout": _FINISH_SECONDS,
    "finish_timeout_raises": True,
}


def send(spec: WandbSpec, run: ScoredRun, records: Sequence[Record], report: Path | None) -> int:
    """Log the records that W&B lacks, and return how many those were."""
    return sum(_send(spec, run, record, report) for record in records)


def _send(spec: WandbSpec, run: ScoredRun, record: Record, report: Path | None) -> bool:
    import wandb

    project = spec.project or os.environ.get("WANDB_PROJECT") or run.manifest.name
    # W&B's own default is the working directory, which Ray deletes with any offline runs in it.
    folder = Path(spec.dir or os.environ.get("WANDB_DIR") or local_cache()).expanduser().absolute()
    is_offline = (spec.mode or os.environ.get("WANDB_MODE")) in ("offline", "dryrun")
    # The same figures have the same id, whichever night's run they are from.
    id_ = digest(spec.entity, project, record.curve, record.step, record.figures)
    if is_offline and any(folder.glob(f"wandb/offline-run-*-{id_}/{_DONE}")):
        return False
    with wandb.init(
        entity=spec.entity,
        project=project,
        dir=folder,
        id=id_,
        name=record.model,
        group=record.group[:_NAME_CHARACTERS],
        job_type="eval",
        config={"step": record.step, **record.facts},
        mode=spec.mode,
        resume=None if is_offline else "allow",
        # The caller may be a training loop with a run of its own.
        reinit="create_new",
        settings=_SETTINGS,
    ) as target:
        if target.resumed and target.step > record.step:
            return False
        if report:
            target.log_artifact(report, f"report-{run.run.id}"[:_NAME_CHARACTERS], "report")
        figures = {name: value for it in record.figures.values() for name, value in it.items()}
        target.log(figures, step=record.step, commit=True)
        files = Path(target.dir)
    if is_offline:
        (files.parent / _DONE).touch()
    return True
