"""A driver that is told to stop, on a Ray of its own or in one process."""

import json
import os
import signal
import sys

import pandas as pd
import pytest

import ray_eval
from tests.support.jobs import command, job, simulated, stored_samples, sums
from tests.support.servers import is_gone, process, wait_until

# With Ctrl-C in its default state, which a job in the background does not inherit.
DRIVER = (
    "import os, signal; os.setsid(); signal.signal(signal.SIGINT, signal.default_int_handler); "
    "from ray_eval.cli import main; main()"
)


@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.kill(pid, signal.SIGTERM), lambda pid: os.killpg(pid, signal.SIGINT)],
    ids=["SIGTERM", "Ctrl-C"],
)
@pytest.mark.parametrize(
    "flags",
    [pytest.param(["--local"], id="local"), pytest.param([], id="ray", marks=pytest.mark.heavy)],
)
def test_it_leaves_a_run_to_resume_and_no_process(tmp_path, monkeypatch, stop, flags):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    slow = {"reply": "It is 1", "seconds_per_token": 0.03, "max_num_seqs": 2}
    spec = job(simulated(args=slow), benchmarks=["gsm8k"], store=str(tmp_path / "store"))
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    arguments = ["run", tmp_path / "job.yaml", "--data", sums(tmp_path / "sums.jsonl", 800)]
    with process([sys.executable, "-c", DRIVER, *arguments, *flags], tmp_path / "log") as driver:
        wait_until(lambda: list(tmp_path.glob("store/runs/*/parts/*/*.parquet")), "a score")
        family = driver.children(recursive=True)
        stop(driver.pid)
        assert driver.wait(60) == 3
        wait_until(lambda: all(map(is_gone, family)), "the driver's processes to end", 30)
    [folder] = (tmp_path / "store/runs").iterdir()
    *progress, last = (tmp_path / "log").read_text().splitlines()
    assert f"{folder} interrupted" in last
    assert all(line[2] == ":" for line in progress), progress
    assert ray_eval.status(folder).state == "interrupted"

    faster = ["models.0.engine_args.seconds_per_token=0", "models.0.engine_args.max_num_seqs=64"]
    assert command(*arguments, *faster, "--local").returncode == 0
    samples = stored_samples(str(folder))
    assert samples.id.nunique() == len(pd.read_parquet(tmp_path / "store/cache")) == 800
