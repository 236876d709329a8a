"""What made a run, from its record, in which secrets are already masked."""

from typing import Any

import yaml

from ray_eval.store.finished import Finished

_JOB_CHARACTERS = 100_000


def provenance_of(run: Finished) -> dict[str, Any]:
    record, benchmarks = run.record, {cell.benchmark_name for cell in run.cells}
    specs = dict(zip(record["models"], record["job"]["models"], strict=True))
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
            if label.partition("(")[0] in benchmarks
        ],
        # An early run has none of these.
        **{name: record.get(name) for name in ("judge", "limit", "rescored_from")},
    }
