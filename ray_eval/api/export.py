"""`export`: a stored run's results, sent to its job's destinations or to others."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ray_eval.config.document import expand
from ray_eval.config.exports import ExportSpec
from ray_eval.config.sections import checked
from ray_eval.core.errors import InputError
from ray_eval.core.results import Export
from ray_eval.core.secrets import MASK
from ray_eval.exports import export_run
from ray_eval.store import Address
from ray_eval.store.finished import open_finished


def export(run: Address, to: Sequence[Mapping[str, Any]] = ()) -> list[Export]:
    """`to` has entries as a job's `export` does, and by default is that of the run's own job.

    An export that fails raises nothing, and keeps no other from being made: check each `error`.
    """
    found = open_finished(run)
    if found.overtaken:
        print(f"warning: {found.overtaken}", file=sys.stderr)
    if to:
        return export_run(found.address, [*map(_spec, to)])
    if not (entries := found.manifest.job.get("export")):
        raise InputError(
            f"the job of {found.run.uri} has no `export`. Add --mlflow, --wandb or --webhook."
        )
    specs: list[ExportSpec] = []
    refused = []
    for entry in entries:
        [service] = entry
        try:
            if MASK in str(entry):
                raise InputError("its address holds a secret, which is not stored.")
            specs.append(_spec(entry))
        except InputError as error:
            refused.append(Export(service=service, error=f"{error} Give it in --{service}."))
    return [*export_run(found.address, specs), *refused]


def _spec(entry: Mapping[str, Any]) -> ExportSpec:
    return checked(ExportSpec, expand(entry), "the export")
