"""What made a run, from its record, in which secrets are already masked."""

from typing import Any

import yaml

from ray_eval.core.cell import benchmark_in
from ray_eval.store.finished import Finished
from ray_eval.store.runs import model_entries

_JOB_CHARACTERS = 100_000


def provenance_of(run: Finished) -> dict[str, Any]:
    record, benchmarks = run.record, {cell.benchmark_name for cell in run.cells}
    specs = model_entries(record)
    job = yaml.safe_dump(record["job"], sort_keys=False, allow_unicode=True)
    return {
        "job": job[:_JOB_CHARACTERS]
        + "\n# The rest is in run.json." * (len(job) > _JOB_CHARACTERS),
        "versions": record["versions"],
        "models": [
            {"name": name, "model": specs[name]["model"], **record["models"][name]}
            for name in run.models
        ],
        "data": [
            {"name": label, **it}
            for label, it in record["data"].items()
            if benchmark_in(label) in benchmarks
        ],
        # An early run has none of these.
        **{name: record.get(name) for name in ("judge", "limit", "rescored_from")},
    }
