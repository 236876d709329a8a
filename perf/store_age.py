"""The requests that a night, and `gate`, make to an S3 store of few runs and of many.

The server is moto on loopback. One real night is copied to make the store's past.
"""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import boto3
from botocore.endpoint import Endpoint
from moto.server import ThreadedMotoServer

import ray_eval
from perf.stores import job_of
from perf.workload import sums
from ray_eval.store import Store, in_parallel, open_store

_TASKS = [{"benchmarks": ["gsm8k"], "methods": ["direct", "cot"]}]


@contextmanager
def s3_server() -> Iterator[str]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "perf")
    settings["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
    try:
        with patch.dict(os.environ, settings, AWS_DEFAULT_REGION="us-east-1"):
            boto3.client("s3").create_bucket(Bucket="evals")
            yield "s3://evals"
    finally:
        server.stop()


def requests_of(work: Callable[[], object]) -> int:
    send = Endpoint.make_request
    with patch.object(Endpoint, "make_request", autospec=True, side_effect=send) as sent:
        work()
    return sent.call_count


def add_past(store: Store, run_id: str, nights: int) -> None:
    """Copy a run's manifest and results to each of that many earlier nights."""
    files = {it: store.get(f"runs/{run_id}/{it}") or b"" for it in ("run.json", "metrics.json")}

    def copy(night: int) -> None:
        began = (datetime.now(UTC) - timedelta(days=night)).isoformat(timespec="microseconds")
        manifest = json.dumps(json.loads(files["run.json"]) | {"started_at": began}).encode()
        for name, data in (files | {"run.json": manifest}).items():
            store.put(f"runs/past-{night}/{name}", data)

    in_parallel(copy, range(1, nights + 1))


def requests_with(runs: int, address: str) -> tuple[int, int]:
    """Return the requests of a gated night with a new checkpoint, and then those of `gate`."""
    with tempfile.TemporaryDirectory() as folder:
        data = sums(Path(folder, "sums.jsonl"), 100)

        def night(step: int) -> object:
            job = job_of(["base", f"step-{step}"], _TASKS) | {"gate": "base"}
            return ray_eval.run(
                job, store=address, data=data, run_id=f"n{step}", local=True, quiet=True
            )

        night(1)
        add_past(open_store(address), "n1", runs - 3)
        night(2)
        nightly = requests_of(lambda: night(3))
    latest = f"{address}/latest"
    return nightly, requests_of(lambda: ray_eval.gate(f"{latest}@base", f"{latest}@step-3"))
