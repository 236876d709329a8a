"""Every wait ends, with its cause and with nothing lost."""

import asyncio
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.config.job import Timeouts
from ray_eval.core.generation import Sampling
from ray_eval.engines.base import EngineConfig
from ray_eval.engines.plugin import _Plugged
from ray_eval.executor import pool, replica
from ray_eval.executor.replica import Replica
from tests.support.jobs import counts, job, simulated, stored_samples
from tests.support.servers import completion, http_server, is_preflight
from tests.support.shared_cluster import ONE_GPU, on_both_executors


@on_both_executors
def test_a_start_that_hangs_ends_and_one_that_fails_once_is_tried_again(run, replica, monkeypatch):
    @replica
    class Unlucky(Replica):
        async def begin(self, name, config):
            if config.model == "stuck":
                await asyncio.Event().wait()
            if name == "replica-0":
                raise InfrastructureError("the hub is busy")
            return await super().begin(name, config)

    monkeypatch.setattr(pool.Member, "can_serve", lambda *_: False)
    results = run(simulated("stuck"), simulated(), rows=6, keys={"timeouts": {"start": 3}})
    assert [result.n for result in results.results] == [0, 6]
    assert "cannot load: its start has not ended in 3s (timeouts.start)" in results.failures[0]


@on_both_executors
def test_a_reply_that_hangs_ends_and_a_slow_one_does_not(run, replica):
    @replica
    class Hanging(Replica):
        async def generate(self, prompt, sampling):
            if "is 3 plus" in prompt[-1].content:
                await asyncio.Event().wait()
            return await super().generate(prompt, sampling)

    slow = {"reply": "It is 1", "seconds_per_token": 2}
    results = run(simulated(args=slow), rows=6, keys={"timeouts": {"stall": 1}})
    assert counts(results.results[0]) == {"ok": 5, "error": 1}
    assert "first id 3: replicas keep dying on it: no token has come for 1s" in results.failures[0]
    assert set(stored_samples(results.run).replica.dropna()) == {"replica-0"}


@ONE_GPU
def test_a_replica_whose_process_is_frozen_is_replaced(run, replica, monkeypatch, tmp_path):
    @replica
    class Freezing(Replica):
        async def generate(self, prompt, sampling):
            if not (tmp_path / "frozen").exists():
                (tmp_path / "frozen").touch()
                time.sleep(999)
            return await super().generate(prompt, sampling)

    monkeypatch.setattr(pool, "_REPORT_SLACK", 4)
    results = run(simulated(), rows=6, keys={"timeouts": {"stall": 2}})
    assert results.complete
    assert "replica-0" not in set(stored_samples(results.run).replica)


def test_a_plug_in_engine_that_blocks_is_not_taken_for_frozen():
    class Blocking(ray_eval.EnginePlugin):
        name = "blocking"

        async def generate(self, prompt, sampling):
            turns.append("call")
            return ray_eval.Reply("It is 1", "stop")

    async def report():
        while turns.count("call") < 5:
            turns.append("report")
            await asyncio.sleep(0)

    async def play():
        engine = _Plugged(Blocking("m"), None, None)
        await asyncio.gather(*(engine.generate((), Sampling(9)) for _ in range(5)), report())

    turns = []
    asyncio.run(play())
    assert ("call", "call") not in pairwise(turns)


def test_an_endpoint_that_only_fails_is_given_up_and_a_rerun_goes_on(run):
    asked, is_mended = [], False

    def respond(request):
        asked.append(request)
        if is_mended or len(asked) <= 11:
            return completion("It is 1")
        time.sleep(0.5)
        return 500, {"error": "the upstream is down"}

    with http_server(respond) as url:
        model = {"model": "m", "engine": "openai", "base_url": url, "concurrency": 4}
        model["engine_args"] = {"max_retries": 0}
        first = run(model, rows=300, keys={"timeouts": {"errors": "2s"}})
        assert counts(first.results[0]) == {"ok": 10, "error": 290}
        assert "every request has failed for 2s (timeouts.errors)" in first.failures[0]
        assert "the upstream is down" in first.failures[0]
        assert len(asked) < 200

        asked[:], is_mended = [], True
        assert run(model, rows=300).complete
        assert sum(not is_preflight(it) for it in asked) == 290


@ONE_GPU
def test_a_judge_that_refuses_its_settings_does_so_before_any_engine_starts(tmp_path, monkeypatch):
    requested = []
    monkeypatch.setattr(pool.Pool, "resize", lambda _, count: requested.append(count))
    (data := tmp_path / "data.jsonl").write_text('{"question": "?", "final_answer": ["1"]}')
    said = "Unsupported value: 'temperature' does not support 0 with this model."
    with http_server(lambda _: (400, {"error": {"message": said}})) as url:
        judge = {"model": "o3", "engine": "openai", "base_url": url}
        spec = job(benchmarks=["olympiadbench_en"], judge=judge)
        with pytest.raises(InputError, match=r"judge o3: the endpoint refuses .*temperature: null"):
            ray_eval.run(spec, store=tmp_path / "store", data=data)
    assert requested == []


@on_both_executors
def test_a_deadline_keeps_what_is_done_and_a_rerun_does_the_rest(run, monkeypatch, tmp_path):
    def has_passed(deadline):
        return deadline.seconds == 5400 and any(tmp_path.glob("store/cache/*/*/*.parquet"))

    monkeypatch.setattr("ray_eval.executor.base.Deadline.has_passed", property(has_passed))
    slow = {"reply": "It is 1", "seconds_per_token": 0.05, "max_num_seqs": 2}
    models = simulated("a", args=slow), simulated("b", args=slow)
    first = run(*models, rows=400, keys={"deadline": "1h30m"})
    done = sum(result.n for result in first.results)
    assert 0 < done < 400
    assert all("the job's deadline of 1h30m has passed" in it for it in first.failures)

    before = stored_samples(first.run).generated_at
    second = run(*(simulated(it, args={"reply": "It is 1"}) for it in "ab"), rows=400)
    assert (second.run, second.complete) == (first.run, True)
    assert (stored_samples(second.run).generated_at == before).sum() == done


def test_a_few_failures_among_long_replies_are_borne(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(replica, "time", clock)
    dog = replica.Watchdog(Timeouts(), EngineConfig("vllm", "m"), slots=4)
    for now in (0, 1000, 2000, 3000):
        dog.note_failure(ValueError("a bad row"))
        assert dog.complaint(progress=now, busy_seconds=now) == ""
    assert dog.complaint(progress=now, busy_seconds=now + 899) == ""
    assert "no token has come for 15m" in dog.complaint(progress=now, busy_seconds=now + 901)


def test_an_outage_that_has_ended_is_borne_while_the_next_replies_are_long(monkeypatch):
    monkeypatch.setattr(replica, "time", SimpleNamespace(monotonic=lambda: now))
    dog = replica.Watchdog(Timeouts(), EngineConfig("openai", "m"), slots=4)
    for now in (*range(120), 600):
        dog.note_failure(ValueError("503"))
        assert dog.complaint(progress=now, busy_seconds=now) == ""
