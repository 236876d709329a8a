"""The way that users run jobs: `ray job submit` to a head with token authentication, into S3."""

import asyncio
import json
import subprocess
import sys

import pytest

from ray_eval.core.generation import Message, Sampling
from ray_eval.engines import checkpoints, start_engine
from ray_eval.engines.base import EngineConfig
from tests.support.jobs import ROOT, job, simulated, stored_json, stored_samples
from tests.support.servers import RAY, process, ray_cluster, wait_until


@pytest.fixture(scope="module")
def dashboard():
    with ray_cluster(dashboard=True) as cluster:
        yield cluster.dashboard


@pytest.fixture
def submit(dashboard, tmp_path, monkeypatch):
    """Writes a job, and gives the command that submits it with the script."""
    monkeypatch.chdir(tmp_path)

    def submit(spec, *arguments):
        (tmp_path / "job.yaml").write_text(json.dumps(spec))
        script = [sys.executable, ROOT / "jobs/submit.py", "--address", dashboard]
        return [*script, "job.yaml", *arguments]

    return submit


def finish(command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_real_vllm_answers_real_questions(
    real_data, vllm_args, hub_model, dashboard, bucket, tmp_path
):
    model = {
        "model": hub_model,
        "engine": "vllm",
        "engine_args": vllm_args | {"max_model_len": 1024},
    }
    spec = job(model, benchmarks=["gsm8k"], methods=["direct", "cot"], sampling={"max_tokens": 32})
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    done = finish(
        [
            *(*RAY, "job", "submit", "--address", dashboard, "--working-dir", tmp_path, "--"),
            *("python", "-m", "ray_eval", "run", "job.yaml", "--store", bucket),
            *("--data", real_data, "--limit", "4", "--run-id", "real"),
        ]
    )
    run = f"{bucket}/runs/real"
    assert done.returncode == 0, done.stdout
    assert f"ray-eval: run {run} complete (exit 0)" in done.stdout
    assert "EngineCore" not in done.stdout

    metrics, samples = stored_json(run, "metrics.json"), stored_samples(run)
    assert [(row["method"], row["n"], row["marks"]) for row in metrics["results"]] == [
        ("direct", 4, ["limited"]),
        ("cot", 4, ["limited"]),
    ]
    assert (samples.status == "ok").any()
    assert samples.reply.nunique() > 4

    async def with_transformers():
        engine = start_engine(EngineConfig("transformers", "", weights=checkpoints.find(hub_model)))
        prompts = [tuple(Message(**turn) for turn in calls[0]["prompt"]) for calls in samples.calls]
        return await asyncio.gather(*(engine.generate(prompt, Sampling(32)) for prompt in prompts))

    replies = asyncio.run(with_transformers())
    assert [reply.text for reply in replies] == list(samples.reply)
    assert [reply.completion_tokens for reply in replies] == list(samples.completion_tokens)


def test_the_script_gives_the_drivers_exit_code(submit, bucket):
    name = "a $HOME; `b` c"
    done = finish(
        submit(
            job(simulated(args={"fail_on": "ducks"})), "--store", bucket, f"models.0.name={name}"
        )
    )
    assert done.returncode == 3, done.stdout
    assert f"{name}/demo/cot: 1 unscored" in done.stdout


def test_a_store_that_ray_would_delete_is_refused(submit):
    done = finish(submit(job()))
    assert done.returncode == 2
    assert "which Ray deletes afterwards" in done.stdout


def test_a_driver_that_cannot_start_does_not_look_like_a_regression(submit, tmp_path):
    (tmp_path / "typer.py").write_text("raise ImportError('not installed on this node')")
    done = finish(submit(job()))
    assert (done.returncode, "not installed on this node" in done.stdout) == (4, True)


def test_a_stopped_job_fails(submit, dashboard, bucket, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "submit.log"
    spec = job(simulated(args={"start_seconds": 600}), store=bucket)
    with process(submit(spec, "--submission-id", "stopped"), log) as script:
        wait_until(lambda: "starting s3://" in log.read_text(), "the run to start")
        finish([*RAY, "job", "stop", "--address", dashboard, "stopped"])
        assert script.wait(60) == 3
    assert log.read_text().endswith("submit: job stopped stopped (exit 3)\n")
