"""The way that users run jobs: `ray job submit` to a head with token authentication, into S3."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
import yaml

import ray_eval
from ray_eval.core.generation import Message, Sampling
from ray_eval.engines import checkpoints, start_engine
from ray_eval.engines.base import EngineConfig
from ray_eval.store import open_store
from tests.support.checkpoints import parrot
from tests.support.jobs import ROOT, job, simulated, stored_json, stored_samples, write_json_lines
from tests.support.own import MINE, values
from tests.support.plugins import plugged
from tests.support.servers import RAY, free_port, process, ray_cluster, wait_until, webhook

pytestmark = pytest.mark.heavy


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


def ranks_in(call, name):
    """For each token of the reply, how many others transformers finds likelier."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template(
        list(call["prompt"]), add_generation_prompt=True
    ).input_ids
    reply = tokenizer.encode(call["reply"]["text"])
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return [int((row > row[token]).sum()) for row, token in zip(logits, reply, strict=True)]


def test_real_vllm_answers_real_questions(
    real_data, vllm_args, hub_model, dashboard, bucket, tmp_path
):
    model = {
        "model": hub_model,
        "engine": "vllm",
        "engine_args": vllm_args | {"max_model_len": 1024},
    }
    spec = job(model, benchmarks=["gsm8k"], methods=["direct", "cot"], sampling={"max_tokens": 32})
    # At this temperature, a word outside the likeliest three would soon come without `top_k`.
    sampled = {"benchmarks": [{"name": "gsm8k", "split": "train"}], "methods": ["cot"], "limit": 3}
    spec["tasks"].append(sampled | {"sampling": {"temperature": 2, "top_k": 3}})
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
        ("cot", 3, ["limited"]),
    ]
    [runtime] = stored_json(run, "run.json")["models"][samples.model[0]]["runtimes"]
    assert re.fullmatch(r"vllm \d\S+ on torch \d\S+, \S+ \w+, float32", runtime)
    ranks = [
        it
        for calls in samples.calls[samples.benchmark != "gsm8k"]
        for it in ranks_in(calls[0], hub_model)
    ]
    assert set(ranks) == {0, 1, 2}
    samples = samples[samples.benchmark == "gsm8k"]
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


def test_a_training_loop_submits_a_checkpoint_and_goes_on(dashboard, bucket, tmp_path, monkeypatch):
    # The loop may itself run on another cluster.
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with webhook() as (url, posts):
        spec = job(simulated(step=500), simulated("base"), gate="base", export={"webhook": url})
        handle = ray_eval.submit(spec, address=dashboard, store=bucket, limit=3, run_id="loop")
        assert handle.status() in ("pending", "running")
        with pytest.raises(TimeoutError):
            handle.result(timeout=0)
        results = handle.result()
    assert (handle.status(), results.run) == ("complete", f"{bucket}/runs/loop")
    assert [(it.step, it.n) for it in results.results] == [(500, 3), (None, 3)]
    assert [it["verdict"] for it in posts] == [results.gate.verdict]
    assert url not in repr(handle._job.client.list_jobs())

    (file := tmp_path / "jobs/bad.yaml").parent.mkdir()
    file.write_text(json.dumps(job(samplng={})))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ray_eval.InputError, match="yml is not in"):
        ray_eval.submit("jobs/bad.yml", address=dashboard)
    refused = ray_eval.submit("jobs/bad.yaml", address=dashboard, working_dir="jobs", store=bucket)
    with pytest.raises(ray_eval.InputError, match="unknown key 'samplng'"):
        refused.result()
    assert refused.status() == "failed"
    with pytest.raises(ray_eval.InfrastructureError, match="cannot submit the job"):
        ray_eval.submit(spec, address=f"http://127.0.0.1:{free_port()}")


def test_plug_ins_and_own_data_reach_the_workers(submit, bucket, tmp_path):
    spec = plugged(tmp_path, plugins=["mine.py"], store="${EVAL_STORE}")
    (tmp_path / "mine.csv").write_text("question,answer\nSay 007,7\nSay 8,9\n")
    spec["tasks"].append({"benchmarks": [MINE | {"path": "mine.csv"}]})
    done = finish(submit(spec, "--env", f"EVAL_STORE={bucket}"))
    assert done.returncode == 0, done.stdout
    found = values(ray_eval.show(f"{bucket}/latest"))
    assert (found["near"], found["exact_match"]) == (50, 50)


def test_three_nights(submit, bucket, hub_model, tmp_path_factory):
    """The shipped job, with real checkpoints that each give one answer to everything."""
    work, store = tmp_path_factory.mktemp("nights"), open_store(bucket)
    rows = ({"question": f"Riddle {i}?", "answer": f"#### {7 if i < 26 else 8}"} for i in range(30))
    spec = yaml.safe_load((ROOT / "jobs/nightly.yaml").read_text())
    spec |= {"store": f"{bucket}/evals", "tasks": [{"benchmarks": "gsm8k", "methods": "direct"}]}
    for model, path in zip(spec["models"], ("base", "run/step-*"), strict=True):
        model |= {"model": f"{bucket}/{path}", "engine": "transformers", "engine_args": {}}
    command = submit(spec, "--data", write_json_lines(work / "riddles.jsonl", rows))

    def upload(path, word, but=""):
        folder = parrot(work / path, hub_model, word)
        # Otherwise two that say the same would be one model.
        (folder / "step.txt").write_text(path)
        for file in (file for file in folder.iterdir() if file.name != but):
            store.put(f"{path}/{file.name}", file.read_bytes())

    def night(*flags):
        done = finish([*command, *flags])
        assert ", gate: " in done.stdout, done.stdout
        results = ray_eval.show(f"{bucket}/evals/latest")
        samples = stored_samples(results.run)
        assert stored_json(results.run, "gate.json")["verdicts"] == results.gate.verdicts
        return done, set(samples[~samples.cached].model), results.gate.verdicts

    upload("base", "7")
    upload("run/step-900", "7")
    upload("run/step-1000", "8", but="model.safetensors")
    done, generated, verdicts = night()
    assert (done.returncode, generated) == (0, {"base", "step-900"})
    assert verdicts == {"step-900": "pass"}
    assert (
        "step-1000 has no model.safetensors"
        in ray_eval.show(f"{bucket}/evals/latest").gate.notes[0]
    )

    upload("run/step-1000", "8")
    done, generated, verdicts = night("--local")
    assert (done.returncode, generated) == (1, {"step-1000"})
    assert verdicts == {"step-1000": "regression"}
    assert "complete, gate: regression (exit 1)" in done.stdout

    upload("run/step-1100", "7")
    done, generated, verdicts = night("--local")
    assert (done.returncode, generated, verdicts) == (0, {"step-1100"}, {"step-1100": "pass"})

    history = ray_eval.history(f"{bucket}/evals", model="step-*")
    assert list({it.model: round(it.value) for it in history.points}.items()) == [
        ("step-900", 87),
        ("step-1000", 13),
        ("step-1100", 87),
    ]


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
