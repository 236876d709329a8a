"""Ray and the local executor store the same, and each finishes what the other began."""

import pytest

import ray_eval
from tests.support.jobs import simulated, stored_json, stored_samples, write_json_lines
from tests.support.plugins import plugged
from tests.support.shared_cluster import FOUR_GPUS

pytestmark = FOUR_GPUS

# When and where a row was made.
CIRCUMSTANCES = ["seconds", "replica", "generated_at", "scored_at", "cached"]


@pytest.fixture
def spec(tmp_path, nlp):
    """It has every kind of pass, of plug-in, and of sample that ends without an error."""
    rows = [{"question": f"Is it {n} or {n + 1}?", "final_answer": [str(n)]} for n in range(12)]
    rows += [rows[0], {"question": "word " * 999, "final_answer": ["1"]}]
    maths = {"name": "olympiadbench_en", "path": write_json_lines(tmp_path / "maths.jsonl", rows)}
    row = {"question": "the river or the sea 1", "answers": ["1"], "passages": ["A river. A sea."]}
    reading = {"name": "nq", "path": write_json_lines(tmp_path / "nq.jsonl", [row])}
    spec = plugged(tmp_path, sampling={"max_tokens": 12, "temperature": 0.7})
    # On Ray each takes all four GPUs, so the judge starts only once the model has let them go.
    wide = {"replicas": 4, "args": {"max_model_len": 900}}
    spec |= {"models": [simulated(**wide)], "judge": simulated("referee", **wide)}
    spec["highlighter"] = {"scorer": simulated("scorer"), "graph": "none"}
    spec["tasks"] += [
        {"benchmarks": [maths], "methods": ["cove", {"name": "self_consistency", "samples": 3}]},
        {"benchmarks": [reading], "contexts": {"k": 1, "highlight": "word", "threshold": 1}},
    ]
    return spec


def assert_alike(results, other):
    assert (results.complete, results.results) == (True, other.results)
    samples, others = (
        stored_samples(it.run).drop(columns=CIRCUMSTANCES).to_json(orient="records", lines=True)
        for it in (results, other)
    )
    assert samples.splitlines() == others.splitlines()
    assert (
        stored_json(results.run, "run.json")["cells"] == stored_json(other.run, "run.json")["cells"]
    )


def test_both_store_the_same_samples_and_metrics(spec, tmp_path):
    on_ray = ray_eval.run(spec, store=tmp_path / "ray")
    local = ray_eval.run(spec, store=tmp_path / "local", local=True)
    assert_alike(local, on_ray)
    assert {"near", "judge_alignment"} <= {it.metric for it in local.results}
    samples = stored_samples(local.run)
    assert set(samples.status) == {"ok", "truncated", "too_long"}
    assert set(samples.verdict.dropna()) >= {"0", "1"}
    assert samples.calls.map(len).max() > 3
    assert not samples.cached.any()


@pytest.mark.parametrize("begins_locally", [True, False])
def test_either_finishes_the_others_run(spec, tmp_path, begins_locally):
    del spec["tasks"][-1]
    spec["models"][0]["replicas"] = spec["judge"]["replicas"] = 1
    whole = ray_eval.run(spec, store=tmp_path / "whole", local=True)
    failing = ["models.0.engine_args.fail_on=Is it 7"]
    first = ray_eval.run(spec, failing, store=tmp_path / "store", local=begins_locally)
    before = stored_samples(first.run)
    assert (first.complete, set(before.id[before.status == "error"])) == (False, {"7"})

    second = ray_eval.run(spec, store=tmp_path / "store", local=not begins_locally)
    after = stored_samples(second.run)
    assert second.run == first.run
    assert set(after.id[after.generated_at != before.generated_at]) == {"7"}
    assert_alike(second, whole)
