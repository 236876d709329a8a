"""Whole runs on a cluster of a CPU head and two nodes with two logical GPUs each."""

import asyncio
import json
import os
import time

import pandas as pd
import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.executor import stream
from ray_eval.executor.cluster import live_nodes, this_node
from ray_eval.executor.replica import Replica
from ray_eval.executor.workers import Workers
from ray_eval.store import samples as stored
from tests.support.jobs import command, counts, job, simulated, stored_json, stored_samples
from tests.support.shared_cluster import FOUR_GPUS

pytestmark = FOUR_GPUS


def periods(samples):
    """When each model was generating."""
    return samples.groupby("model").generated_at.agg(["min", "max"]).sort_values("min")


def test_all_of_gsm8k_on_two_methods_and_two_models(real_data, bucket):
    # Slow enough that the engines set the pace, as GPUs do, and not the test machine's two cores.
    slow = {"max_num_seqs": 32, "median_tokens": 150, "seconds_per_token": 0.008}
    models = [simulated(name, args=slow, replicas=2) for name in "ab"]
    spec = job(
        *models, benchmarks=["gsm8k"], methods=["direct", "cot"], sampling={"max_tokens": 600}
    )
    results = ray_eval.run(spec, store=bucket, data=real_data)

    samples = stored_samples(results.run)
    assert results.complete
    assert len(samples) == len(samples.groupby(["model", "method", "id"])) == 1319 * 2 * 2
    shares = samples.groupby(["model", "replica"]).size()
    assert len(shares) == 4
    assert shares.min() > 200
    assert periods(samples)["min"].max() < periods(samples)["max"].min()
    early = samples.scored_at < samples.groupby("model").generated_at.transform("max")
    assert early.mean() > 0.5
    print(f"by replica: {shares.to_dict()}; scored during generation: {early.mean():.1%}")

    for result in results.results:
        cell = samples[(samples.model == result.model) & (samples.method == result.method)]
        assert result.value == pytest.approx(100 * (cell.prediction == cell.gold).mean())
        assert (result.n, result.marks) == (1319, ("simulated",))
        assert counts(result) == cell.status.value_counts().to_dict()
    assert ray_eval.show(f"{bucket}/latest") == results


def noting_where(monkeypatch, folder):
    """Has each generate actor note its node, and the replicas that it asks."""

    class Noting(stream.GenerateActor):
        async def _exchange(self, server, *arguments):
            if self.router.leases and server.name not in self._productive:
                there = await server.replica.placed.remote()
                (folder / f"fed {os.getpid()} {this_node()} {there}").touch()
            return await super()._exchange(server, *arguments)

    monkeypatch.setattr(stream, "GenerateActor", Noting)
    return lambda: [it.name.split()[1:] for it in folder.glob("fed *")]


STEADY = {"reply": "It is 1", "seconds_per_token": 0.05, "max_num_seqs": 4}


@pytest.mark.parametrize("shared", [True, False], ids=["a shared folder", "the head's own"])
def test_each_node_has_a_generate_actor_if_it_reaches_the_store(run, tmp_path, monkeypatch, shared):
    fed = noting_where(monkeypatch, tmp_path)
    if not shared:
        monkeypatch.setattr(Workers, "reaches_store", lambda _, node: node == this_node())
    results = run(simulated(args=STEADY, replicas=4), rows=600)
    assert (results.complete, stored_samples(results.run).replica.nunique()) == (True, 4)
    if shared:
        assert len({pid for pid, here, there in fed() if here == there != this_node()}) == 2
    else:
        assert len({(pid, here) for pid, here, _ in fed()}) == 1
        assert fed()[0][1] == this_node()


@pytest.mark.parametrize("seconds", [0, 0.05], ids=["instant", "steady"])
def test_the_blocks_of_a_node_whose_engine_never_starts_go_to_the_others(run, replica, seconds):
    stuck = next(node["NodeID"] for node in live_nodes() if node["Resources"].get("GPU"))

    @replica
    class Stuck(Replica):
        async def begin(self, name, config):
            if this_node() == stuck:
                await asyncio.Event().wait()
            return await super().begin(name, config)

    results = run(simulated(args=STEADY | {"seconds_per_token": seconds}, replicas=4), rows=300)
    assert (results.complete, stored_samples(results.run).replica.nunique()) == (True, 2)


def test_a_replica_that_is_slow_to_rest_or_close_holds_up_no_other_model(run, replica, tmp_path):
    @replica
    class Slow(Replica):
        """It lets go only once `b`, which it has not begun to answer by then, is scored."""

        async def generate(self, prompt, sampling):
            while self._engines.current.model == "b" and not (tmp_path / "resting").exists():
                await asyncio.sleep(0.05)
            return await super().generate(prompt, sampling)

        async def rest(self):
            (tmp_path / "resting").touch()
            while len(list(tmp_path.glob("store/runs/*/parts/*/*.parquet"))) < 2:
                await asyncio.sleep(0.05)
            (tmp_path / f"{self._engines.current.model} rested").touch()
            return await super().rest()

    assert run(simulated("a"), simulated("b")).complete
    assert (tmp_path / "a rested").exists()


def test_a_store_that_fails_the_scorers_ends_the_model_after_one_batch(run, monkeypatch, tmp_path):
    def score(*_):
        (tmp_path / f"tried {time.time()}").touch()
        time.sleep(0.5)
        raise InfrastructureError("the store is away")

    run(rows=640)
    monkeypatch.setattr("ray_eval.executor.lane.score", score)
    monkeypatch.setattr("ray_eval.plan.backlog.code_key", lambda: "edited")
    monkeypatch.setattr("ray_eval.executor.workers._PATIENCE_SECONDS", 999)
    with pytest.raises(InfrastructureError, match="scoring failed: the store is away"):
        run(rows=640)
    assert len(list(tmp_path.glob("tried *"))) <= 2


def test_large_cells_are_finalised_by_tasks(run, monkeypatch):
    driver = os.getpid()

    def not_here(collected):
        assert os.getpid() != driver
        from ray_eval.store.samples import write_samples

        write_samples(collected)

    monkeypatch.setattr(stored, "_LARGE_CELL_BYTES", 0)
    monkeypatch.setattr(stored, "write_samples", not_here)
    assert list(stored_samples(run().run).id) == [*map(str, range(20))]


def test_what_a_run_stores_and_prints(tmp_path):
    flags = ["--model", "x", "--model", "y", "--engine", "simulated", "--benchmarks", "demo"]
    reply = 'models.0.engine_args.reply="Final Answer: 12"'
    done = command("run", *flags, reply, "--run-id", "first", "--json", cwd=tmp_path)
    folder = tmp_path / "results/runs/first"
    assert done.returncode == 0, done.stderr
    assert done.stderr.splitlines()[-1] == f"ray-eval: run {folder} complete (exit 0)"
    assert len(done.stderr.splitlines()) < 10

    metrics = json.loads(done.stdout)
    assert metrics == stored_json(str(folder), "metrics.json")
    assert metrics["results"][0] == {
        "model": "x",
        "benchmark": "demo",
        "method": "cot",
        "context": "",
        "subset": "all",
        "metric": "exact_match",
        "primary": True,
        "unit": "percent",
        "n": 6,
        "value": pytest.approx(100 / 3),
        "ci_low": pytest.approx(9.68, abs=0.01),
        "ci_high": pytest.approx(70.0, abs=0.01),
        "counts": {
            "ok": 6,
            "unparsed": 0,
            "truncated": 0,
            "too_long": 0,
            "judge_failed": 0,
            "error": 0,
        },
        "marks": ["simulated", "demo"],
        "flags": {},
        "judge": "",
        "documents": "",
        "lower_is_better": False,
        "step": None,
    }
    assert {path.name for path in folder.iterdir()} == {
        "run.json",
        "metrics.json",
        "metrics.parquet",
        "report.html",
        "summary.json",
        "samples",
    }
    assert list(pd.read_parquet(folder / "metrics.parquet").model) == ["x", "y"]
    row = pd.read_parquet(folder / "samples").set_index(["model", "id"]).loc["x", "0"]
    assert (row.reply, row.prediction, row.gold) == ("Final Answer: 12", "12", "12")
    assert dict(row.scores) == {"exact_match": 1}
    assert row.question in row.calls[0]["prompt"][-1]["content"]

    shown = command("show", "results/latest@x", "--all", cwd=tmp_path).stdout
    assert "33.3  [9.7, 70.0]" in shown
    assert "made up by the simulated engine" in shown
    assert "\ny " not in shown


def test_models_share_a_gpu_or_wait_for_one(run):
    slow = {"reply": "It is 1", "seconds_per_token": 0.1, "max_num_seqs": 1}
    wide = simulated("wide", args=slow | {"tensor_parallel_size": 2})
    halves = [simulated(f"half{i}", args=slow, gpus=0.5, replicas=2) for i in range(2)]
    results = run(
        wide, *halves, simulated("late", args=slow | {"tensor_parallel_size": 2}), rows=30
    )
    assert results.complete
    record, times = stored_json(results.run, "run.json"), periods(stored_samples(results.run))
    assert [model["gpus"] for model in record["models"].values()] == [2, 0.5, 0.5, 2]
    # The four ask for six GPUs, so they cannot all have run at once.
    assert times["min"].max() > times["max"].min()
    assert times["min"].iloc[1] < times["max"].iloc[0]


def test_a_slow_model_is_given_idle_gpus(run):
    slow = {"reply": "It is 1", "seconds_per_token": 0.15, "max_num_seqs": 2}
    assert 1 < stored_samples(run(simulated(args=slow), rows=120).run).replica.nunique() <= 4


def test_a_small_job_spreads_over_replicas_that_could_each_hold_all_of_it(run, replica):
    @replica
    class Late(Replica):
        async def begin(self, name, config):
            await asyncio.sleep(0 if name == "replica-0" else 3)
            return await super().begin(name, config)

    wide = {"reply": "It is 1", "seconds_per_token": 5, "max_num_seqs": 1024}
    samples = stored_samples(run(simulated(args=wide, replicas=2), rows=300).run)
    assert list(samples.groupby("replica").size()) == [150, 150]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (simulated(replicas=5), "the cluster has at most 4 GPUs"),
        (simulated(args={"tensor_parallel_size": 4}), "the cluster's largest has 2"),
    ],
)
def test_more_gpus_than_there_are(run, tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        run(model)
    assert not (tmp_path / "store").exists()
