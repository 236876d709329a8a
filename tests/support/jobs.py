"""Small jobs, and ways to run them and read what they stored."""

import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ray_eval.benchmarks.gsm8k import GSM8K
from ray_eval.config.reading import read_job
from ray_eval.plan.backlog import subtract_stored
from ray_eval.plan.models import Capacity, place_model
from ray_eval.plan.tasks import plan_model
from ray_eval.runner.preflight import preflight
from ray_eval.scorers.number import Number
from ray_eval.store import open_store
from ray_eval.store.runs import Run

ROOT = Path(__file__).parents[2]


def simulated(name="sim", *, args=None, **keys):
    quick = {"median_tokens": 10, "seconds_per_token": 0}
    return {"model": name, "engine": "simulated", "engine_args": quick | (args or {}), **keys}


def job(*models, benchmarks=("demo",), methods=("cot",), **keys):
    task = {"benchmarks": list(benchmarks), "methods": list(methods)}
    return {"models": list(models or [simulated()]), "tasks": [task], **keys}


def write_json_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def sums(path, count):
    """A file in GSM8K's format, whose question i has the answer i + 1."""
    rows = ({"question": f"What is {i} plus 1?", "answer": f"#### {i + 1}"} for i in range(count))
    return write_json_lines(path, rows)


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "ray_eval", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )


def stored_samples(run):
    store = open_store(run)
    files = [io.BytesIO(store.get(entry.key)) for entry in store.files("samples")]
    return pd.concat(map(pd.read_parquet, files), ignore_index=True)


def stored_json(run, name):
    return json.loads(open_store(run).get(name))


def counts(result):
    return {status: count for status, count in result.counts.items() if count}


def backlog_of(spec, store, data, run_id="new"):
    """What a run of the job's one model would have to do."""
    checked = preflight(read_job(spec, (), store), data, None, None)
    [model] = (place_model(it, Capacity(()), None) for it in checked.models)
    plan = plan_model(checked.job, model, checked.inputs.result().tasks)
    return subtract_stored(plan, Run(checked.store, run_id), other_runs=True)


def gsm8k_with(*, version=Number.version, **functions):
    """GSM8K, with other functions as its scorer's `parse` or `score`."""
    changed = {name: staticmethod(function) for name, function in functions.items()}
    scorer = type("Changed", (Number,), {"version": version, "__module__": __name__, **changed})
    return replace(GSM8K, scorer=scorer())
