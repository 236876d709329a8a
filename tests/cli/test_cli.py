"""Mistakes that are caught before Ray starts: one message, the right exit code, nothing stored."""

import json
import os
import subprocess
import sys

import boto3
import pytest

import ray_eval
from ray_eval.core import VERSION
from ray_eval.core.errors import nearest
from tests.support.jobs import command, job, simulated
from tests.support.servers import http_server


@pytest.fixture
def refused(tmp_path):
    def refused(spec, *arguments, code=2, **environment):
        (tmp_path / "job.yaml").write_text(json.dumps(spec))
        environment = {**os.environ, **environment}
        done = command("run", "job.yaml", *arguments, cwd=tmp_path, env=environment)
        message, last = done.stderr.splitlines()
        assert (done.returncode, done.stdout) == (code, "")
        assert last == f"ray-eval: run not started (exit {code})"
        assert not (tmp_path / "results").exists()
        return message

    return refused


def test_a_mistyped_key(refused):
    assert refused(job(samplng={})) == (
        "error: job.yaml: unknown key 'samplng'. Did you mean 'sampling'?"
    )


def test_a_mistyped_vllm_argument(refused, vllm_args):
    model = {"model": "m", "engine": "vllm", "engine_args": {"max_model_length": 9}}
    assert "Did you mean 'max_model_len'?" in refused(job(model))


def test_an_unknown_benchmark(refused):
    assert "Did you mean 'gsm8k'?" in refused(job(benchmarks=["gsm-8k"]))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ifeval", ""), ("arc", ""), ("gsm", "gsm8k"), ("mmlu", "mmlu_pro"), ("FLEM", "felm")],
)
def test_only_a_close_name_is_offered(typed, offered):
    known = ["felm", "gsm8k", "mgsm", "mmlu_pro", "race", "aqua"]
    assert nearest(typed, known) == f"Did you mean {offered!r}?" * bool(offered)


def test_the_version():
    assert command("--version").stdout == f"ray-eval {VERSION}\n"


def test_an_unknown_model(refused):
    assert "there is no folder ./missing" in refused(job({"model": "./missing"}))
    with http_server(lambda _: (404, b"", {"X-Error-Code": "RepoNotFound"})) as hub:
        message = refused(job({"model": "org/missing"}), HF_ENDPOINT=hub)
    assert "org/missing is neither a folder nor a model that the hub lets you read" in message


@pytest.mark.parametrize(
    ("engine", "module", "extra"),
    [("vllm", "vllm", "vllm"), ("transformers", "torch", "cpu"), ("openai", "openai", "openai")],
)
def test_a_missing_extra(refused, tmp_path, engine, module, extra):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    message = refused(job({"model": ".", "engine": engine}), "--local", PYTHONPATH=str(tmp_path))
    assert f"pip install '.[{extra}]'" in message


def test_a_missing_api_key(refused):
    model = {"model": "m", "engine": "openai", "base_url": "http://localhost/v1"}
    assert "MY_KEY is not set" in refused(job({**model, "api_key_env": "MY_KEY"}))


def test_a_judge_with_no_key(refused, tmp_path):
    (tmp_path / "rows").write_text('{"question": "?", "final_answer": ["1"]}')
    message = refused(job(benchmarks=["olympiadbench_en"]), "--data", "rows")
    assert "a judge is needed for olympiadbench_en" in message
    assert "OPENAI_API_KEY is not set" in message
    assert "`judge=none` to go on with symbolic_accuracy alone" in message


def test_a_missing_bucket(refused, s3):
    assert "the bucket 'missing' does not exist" in refused(job(), "--store", "s3://missing/x")
    assert "missing" not in [
        bucket["Name"] for bucket in boto3.client("s3").list_buckets()["Buckets"]
    ]


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(refused, bucket, checks_credentials, variable):
    assert "refused the credentials" in refused(job(), "--store", bucket, **{variable: "wrong"})


def test_a_run_id_cannot_leave_the_store(refused):
    assert "cannot be a run id" in refused(job(), "--run-id", "../up")


def test_a_cluster_that_is_down(refused):
    assert "no Ray cluster answers" in refused(job(simulated()), code=4)


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ray_eval", "--help"],
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in loaded) == (0, True)
    assert not loaded & {"ray", "torch", "numpy", "pyarrow", "pydantic", "boto3", "rich"}


def test_list():
    names = {entry["name"] for entry in json.loads(command("list", "--json").stdout)}
    assert names >= {"gsm8k", "direct", "cot", "vllm", "transformers", "openai", "simulated"}
    assert "Grade-school maths" in command("list").stdout


def test_a_closed_pipe_does_not_look_like_a_regression():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([sys.executable, "-m", "ray_eval", "list"], stdout=write)
    os.close(write)
    assert done.returncode == 4


def test_every_public_name_loads():
    assert [getattr(ray_eval, name).__name__ for name in ray_eval.__all__] == ray_eval.__all__
