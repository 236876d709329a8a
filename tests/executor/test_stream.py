"""Whole runs on a cluster of a CPU head and two nodes with two logical GPUs each."""

import asyncio
import json

import pandas as pd
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.executor.replica import Replica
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
    }
    assert {path.name for path in folder.iterdir()} == {
        "run.json",
        "metrics.json",
        "metrics.parquet",
        "report.html",
        "samples",
    }
    assert list(pd.read_parquet(folder / "metrics.parquet").model) == ["x", "y"]
    row = pd.read_parquet(folder / "samples").set_index(["model", "id"]).loc["x", "0"]
    assert (row.reply, row.prediction, row.gold) == ("Final Answer: 12", "12", "12")
    assert dict(row.scores) == {"exact_match": 1}
    assert row.question in row.calls[0]["prompt"][-1]["content"]

    shown = command("show", "results/latest@x", cwd=tmp_path).stdout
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
