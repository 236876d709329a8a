"""One fault at a time, in one process or on a cluster with one logical GPU."""

import asyncio
import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import ray.data

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.benchmarks.gsm8k import GSM8K
from ray_eval.executor import stream
from ray_eval.executor.replica import Replica
from ray_eval.scorers.process import ScorerLimits
from tests.support.jobs import (
    command,
    counts,
    gsm8k_with,
    job,
    simulated,
    stored_json,
    stored_samples,
    sums,
)
from tests.support.servers import completion, http_server, is_preflight, process, wait_until
from tests.support.shared_cluster import ONE_GPU, on_both_executors

SLOW = {"reply": "It is 1", "seconds_per_token": 0.05, "max_num_seqs": 2}


def parts(tmp_path):
    return list(tmp_path.glob("store/cache/*/*/*.parquet"))


def test_a_bad_row_ends_nothing_and_is_all_that_a_rerun_generates(run):
    first = run(simulated(args={"reply": "It is 1", "fail_on": "is 7 plus"}))
    [result] = first.results
    assert (first.complete, result.n, counts(result)) == (False, 19, {"ok": 19, "error": 1})
    assert "first id 7: RuntimeError: simulated failure" in first.failures[0]
    before = stored_samples(first.run)

    second = run(simulated(args={"reply": "It is 1"}))
    after = stored_samples(second.run)
    assert (second.run, second.complete, second.results[0].value) == (first.run, True, 5)
    assert list(after.id[after.generated_at != before.generated_at]) == ["7"]

    assert run(simulated(args={"reply": "It is 1"}), run_id=Path(first.run).name) == second
    with pytest.raises(
        InputError, match=r"sim/gsm8k/cot differs in its sampling \(max_tokens was \d+ and is 9\)"
    ):
        run(
            simulated(args={"reply": "It is 1"}),
            sampling={"max_tokens": 9},
            run_id=Path(first.run).name,
        )


@on_both_executors
def test_an_engine_that_dies_is_replaced(run):
    results = run(simulated(args={"die_after": 20}, replicas=1), rows=100)
    samples = stored_samples(results.run)
    assert results.complete
    assert (samples.id.nunique(), samples.replica.nunique()) == (100, 5)


@on_both_executors
def test_a_row_that_kills_its_engine_takes_no_other_with_it(run):
    results = run(simulated(args={"die_on": "is 7 plus", "seconds_per_token": 0.02}), rows=12)
    assert counts(results.results[0]) == {"ok": 11, "error": 1}
    assert "first id 7: replicas keep dying on it" in results.failures[0]


def test_a_model_that_cannot_load_stops_no_other(run, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    broken = {"name": "broken", "model": str(tmp_path), "engine": "transformers", "gpus": 0}
    results = run(broken, simulated("dying", args={"die_after": 0}), simulated(), rows=200)
    assert [result.n for result in results.results] == [0, 0, 200]
    assert "broken/gsm8k/cot: 200 unscored, first id 0: cannot load" in results.failures[0]
    assert re.search(r"\(at \w+/\w+\.py:\d+\)$", results.failures[0])
    assert "simulated death" in results.failures[1]


@ONE_GPU
def test_a_row_or_a_constructor_that_kills_its_process_ends_with_the_cause(run, replica):
    @replica
    class Crashing(Replica):
        async def start(self, config):
            if config.model == "stillborn":
                os._exit(1)
            return await super().start(config)

        async def generate(self, prompt, sampling):
            if "is 7 plus" in prompt[-1].content:
                os._exit(1)
            return await super().generate(prompt, sampling)

    results = run(simulated(args=SLOW), simulated("stillborn", gpus=0), rows=12)
    assert [*map(counts, results.results)] == [{"ok": 11, "error": 1}, {"error": 12}]
    assert "first id 7: replicas keep dying on it" in results.failures[0]
    assert "its worker process has died" in results.failures[1]
    status = ray_eval.status(results.run)
    assert (status.state, status.failures) == ("incomplete", results.failures)
    assert [(it.answered, it.failed) for it in status.models] == [(11, 1), (0, 12)]


def test_a_scorer_that_raises_hangs_or_dies_loses_no_reply(run, monkeypatch):
    driver = os.getpid()

    def score(answer, sample):
        mishaps = {"1": lambda: 1 / 0, "2": lambda: time.sleep(999), "3": lambda: os._exit(1)}
        # The driver scores only the golds, for the self-check.
        if os.getpid() != driver:
            mishaps.get(sample.id, int)()
        return GSM8K.scorer.score(answer, sample)

    with monkeypatch.context() as patch:
        patch.setitem(BENCHMARKS, "gsm8k", gsm8k_with(score=score))
        patch.setattr("ray_eval.scorers.process.SECONDS", 8)
        first = run(run_id="broken")
    assert [line.partition("scoring failed: ")[2] for line in first.failures] == [
        "ZeroDivisionError: division by zero",
        "the scorer did not finish in 8 s",
        "the scorer exited with code 1",
    ]
    lost_before = []
    with monkeypatch.context() as patch:
        patch.setattr(
            ScorerLimits, "new", lambda lost: lost_before.extend(lost) or ScorerLimits("", 8)
        )
        assert run(run_id="broken").complete
    assert sorted(id_ for _, id_ in lost_before) == ["2", "3"]

    mended = run(run_id="mended")
    assert mended.complete
    assert stored_samples(mended.run).cached.all()
    assert stored_json(mended.run, "run.json")["models"]["sim"]["versions"] == {}


@pytest.mark.parametrize(
    ("refusal", "message"),
    [((401, {}), "key was refused"), ((429, {"error": {"code": "insufficient_quota"}}), "quota")],
)
@on_both_executors
def test_a_refused_key_or_quota_stops_the_model_at_once(run, refusal, message):
    asked = []

    def respond(request):
        asked.append(request.command)
        return completion("OK") if is_preflight(request) else refusal

    with http_server(respond) as url, pytest.raises(InputError, match=message) as raised:
        run({"model": "m", "engine": "openai", "base_url": url, "concurrency": 4}, rows=500)
    assert asked.count("POST") <= 7
    status = ray_eval.status(raised.value.__notes__[-1])
    assert (status.state, message in status.failures[-1]) == ("failed", True)


@ONE_GPU
def test_a_long_generation_is_not_timed_out_and_holds_back_no_other_row(
    run, tmp_path, replica, monkeypatch
):
    @replica
    class Lingering(Replica):
        async def generate(self, prompt, sampling):
            if "is 0 plus" in prompt[-1].content:
                while not (tmp_path / "go").exists():
                    await asyncio.sleep(0.1)
            return await super().generate(prompt, sampling)

    monkeypatch.setattr(ray.data.DataContext.get_current(), "execution_no_progress_timeout_s", 1)
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(run, rows=4, run_id="r")
        try:
            wait_until(lambda: sum(len(pd.read_parquet(it)) for it in parts(tmp_path)) == 3, "rows")
            address = tmp_path / "store/runs/r"
            wait_until(lambda: [it.answered for it in ray_eval.status(address).models] == [3], "it")
            time.sleep(3)
            assert ray_eval.status(address).state == "running"
        finally:
            (tmp_path / "go").touch()
    assert results.result().complete


@ONE_GPU
@pytest.mark.parametrize("told", [True, False], ids=["at once", "by another stream"])
def test_what_a_generate_actor_had_when_it_died_is_asked_again(
    run, cluster, tmp_path, replica, monkeypatch, told
):
    @replica
    class Lingering(Replica):
        """The first sample's block has long left Ray Data's hands when the actor is killed."""

        async def generate(self, prompt, sampling):
            if "is 0 plus" in prompt[-1].content and not (tmp_path / "killed").exists():
                await asyncio.Event().wait()
            return await super().generate(prompt, sampling)

    streams, start = [], stream.Stream.__init__
    monkeypatch.setattr(stream.Stream, "__init__", lambda *it: streams.append(start(*it)))
    if not told:
        monkeypatch.setattr(stream._Actor, "lost", property(lambda _: [], lambda *_: None), False)
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(run, simulated(args=SLOW | {"max_num_seqs": 4}), rows=160)
        wait_until(lambda: sum(len(pd.read_parquet(it)) for it in parts(tmp_path)) > 40, "replies")
        [actor] = cluster.processes("MapWorker(MapBatches(GenerateActor")
        (tmp_path / "killed").touch()
        actor.kill()
    assert (results.result().complete, len(streams)) == (True, 1 if told else 2)
    assert len(pd.read_parquet(tmp_path / "store/cache")) == 160


@ONE_GPU
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_an_actor_that_is_lost_with_the_last_sample_keeps_its_replica(
    run, cluster, tmp_path, replica, monkeypatch, how
):
    @replica
    class Lingering(Replica):
        async def generate(self, prompt, sampling):
            while "is 0 plus" in prompt[-1].content and not (tmp_path / "lost").exists():
                self._engines.engine._working = 1
                await asyncio.sleep(0.1)
            return await super().generate(prompt, sampling)

    monkeypatch.setattr(stream, "_LEAST_SILENCE", 6)
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(run, rows=80, keys={"timeouts": {"stall": 6}})
        wait_until(lambda: sum(len(pd.read_parquet(it)) for it in parts(tmp_path)) == 79, "replies")
        [actor] = cluster.processes("MapWorker(MapBatches(GenerateActor")
        actor.send_signal(how)
        (tmp_path / "lost").touch()
    assert results.result().complete
    assert set(stored_samples(results.result().run).replica) == {"replica-0"}


@ONE_GPU
def test_a_method_that_kills_its_generate_actor_ends_the_model_with_the_cause(run, monkeypatch):
    class Crashing(stream.GenerateActor):
        def start(self, *arguments):
            os._exit(1)

    monkeypatch.setattr(stream, "GenerateActor", Crashing)
    monkeypatch.setattr(stream, "_RESTARTS", 1)
    with pytest.raises(ray_eval.InfrastructureError, match="model sim: the stream failed: Actor"):
        run()


@on_both_executors
def test_an_interrupted_run_is_finished_by_the_same_command(tmp_path, local):
    slow = {"reply": "It is 1", "seconds_per_token": 0.1, "max_num_seqs": 2}
    spec = job(
        simulated(args=slow, replicas=1), benchmarks=["gsm8k"], store=str(tmp_path / "store")
    )
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    arguments = ["run", tmp_path / "job.yaml", "--data", sums(tmp_path / "sums.jsonl", 80)]
    arguments += ["--local"] * local
    with process([sys.executable, "-m", "ray_eval", *arguments], tmp_path / "log") as driver:
        wait_until(lambda: list(tmp_path.glob("store/cache/*/*/*.parquet")), "a stored reply")
        driver.send_signal(signal.SIGTERM)
        assert driver.wait(60) == 3
    [folder] = (tmp_path / "store/runs").iterdir()
    *progress, last = (tmp_path / "log").read_text().splitlines()
    assert f"{folder} interrupted" in last
    assert all(line[2] == ":" for line in progress), progress

    assert command(*arguments, "models.0.engine_args.seconds_per_token=0").returncode == 0
    samples = stored_samples(str(folder))
    assert samples.id.nunique() == len(pd.read_parquet(tmp_path / "store/cache")) == 80
    assert 0 < samples.cached.sum() < 80


def test_two_drivers_on_one_run_generate_each_reply_once(tmp_path):
    spec = job(simulated(args=SLOW), benchmarks=["gsm8k"], store=str(tmp_path / "store"))
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    driver = [sys.executable, "-m", "ray_eval", "run", tmp_path / "job.yaml", "--run-id", "r"]
    driver += ["--local", "--data", sums(tmp_path / "sums.jsonl", 40)]
    with process(driver, tmp_path / "log") as one, process(driver, tmp_path / "log") as two:
        assert (one.wait(200), two.wait(200)) == (0, 0)
    log = (tmp_path / "log").read_text()
    assert [log.count(it) for it in ("starting", "is held by", "is already complete")] == [1, 1, 1]
    assert len(pd.read_parquet(tmp_path / "store/cache")) == 40
    assert len(stored_samples(str(tmp_path / "store/runs/r"))) == 40


@ONE_GPU
def test_secrets_are_nowhere_in_the_store_the_logs_or_the_output(cluster, tmp_path):
    planted = {
        name: f"planted-{name.lower()}-value" for name in ("GATEWAY", "HF_TOKEN", "TENANT_KEY")
    }

    def respond(request):
        if "is 3 plus" in request.body.decode():
            # As servers do, and worse.
            quoted = [request.path, request.headers["Authorization"], "planted-1", "planted-2"]
            quoted += ["planted-password", "planted-query"] * ("?" in request.path)
            return 400, {"error": quoted}
        return completion("It is 1")

    with http_server(respond) as url:
        with_password = url.replace("://", "://user:planted-password@") + "?key=planted-query"
        models = [
            {"model": "m", "name": "a", "base_url": url + "/${TENANT_KEY}/v1"},
            {"model": "m", "name": "b", "base_url": with_password},
        ]
        common = {"engine": "openai", "api_key_env": "GATEWAY"}
        common["engine_args"] = {"extra_body": {"api_key": "planted-1", "accessToken": "planted-2"}}
        spec = job(
            *(it | common for it in models), benchmarks=["gsm8k"], store=str(tmp_path / "store")
        )
        (tmp_path / "job.yaml").write_text(json.dumps(spec))
        run = [
            "run",
            tmp_path / "job.yaml",
            "--data",
            sums(tmp_path / "sums.jsonl", 5),
            "--run-id",
            "r",
        ]
        address = tmp_path / "store/runs/r"
        codes = []
        for words in ([*run, "--dry-run"], run, ["show", address], ["status", address, "--json"]):
            with process(
                [sys.executable, "-m", "ray_eval", *words], tmp_path / "log", **planted
            ) as it:
                codes.append(it.wait(200))
    assert codes == [0, 3, 3, 3]
    assert (tmp_path / "log").read_text().count("Error code: 400") >= 6

    files = [
        tmp_path / "log",
        *(tmp_path / "store").rglob("*"),
        *cluster.folder.glob("*/logs/**/*"),
    ]
    for file in filter(Path.is_file, files):
        is_table = file.suffix == ".parquet"
        text = (
            pd.read_parquet(file).to_json(date_format="iso")
            if is_table
            else file.read_text(errors="replace")
        )
        for secret in ("planted-", "dXNlcjpwbGFudGVk", os.environ["AWS_SECRET_ACCESS_KEY"]):
            assert secret not in text, file
