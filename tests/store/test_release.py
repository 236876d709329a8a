"""Stores that 0.1.0 wrote, which must never be edited."""

import shutil

import pytest

import ray_eval
from tests.support.jobs import ROOT, backlog_of, job, stored_json, stored_samples
from tests.support.served import Served, serving

GSM8K = {"name": "gsm8k", "path": "ones.jsonl"}


@pytest.fixture(autouse=True)
def store(request, tmp_path, monkeypatch):
    """By default, runs of 20 questions whose answer is 1."""
    name = getattr(request, "param", "release-0.1.0")
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stores" / name, tmp_path / "store"))


def job_of(*models, **keys):
    args = {"reply": "Final Answer: 1"}
    entries = [
        {"model": it, "engine": "simulated", "engine_args": args} if isinstance(it, str) else it
        for it in models
    ]
    return job(*entries, benchmarks=[GSM8K], methods=["direct"], **keys)


def run(*models, run_id=None, **keys):
    return ray_eval.run(job_of(*models, **keys), store=".", run_id=run_id, local=True)


def test_it_opens_and_its_runs_compare_with_each_other():
    assert ray_eval.show("runs/gated").gate.verdict == "pass"
    found = ray_eval.gate("runs/gated@base", "runs/borne@base")
    assert (found.verdict, "not recorded" in found.caveats[0]) == ("pass", True)
    assert [it.changed for it in ray_eval.history(".", model="base").points] == [(), ()]
    assert [run for it in ray_eval.list_cache(".") for run in it.needed_by] == ["stopped"]


def test_it_resumes_and_compares_with_todays_runs_once_it_is_rescored():
    resumed = run("other", name="stopped")
    assert (resumed.complete, stored_samples(resumed.run).cached.sum()) == (True, 19)
    [before] = ray_eval.compare("runs/gated@base", resumed.run).comparisons
    rescored = ray_eval.rescore("runs/gated", local=True).run
    [after] = ray_eval.compare(f"{rescored}@base", resumed.run).comparisons
    assert (before.delta, before.verdict, after.verdict) == (0, "not_comparable", "not_significant")


@pytest.mark.parametrize("baseline", ["base", "runs/gated@base"])
def test_its_replies_are_reused_but_a_gate_must_know_their_engine(baseline):
    def started(**keys):
        results = run(*["base"] * (baseline == "base"), "tuned", **keys)
        gates.append(results.gate)
        return sum(bool(it.replicas) for it in results.timings[0].models)

    gates = []
    assert [started(), started(gate=baseline), started(gate=baseline)] == [0, 2, 0]
    assert {(it.verdict, it.caveats) for it in gates[1:]} == {("pass", ())}


def test_an_endpoints_replies_are_reused_but_for_one_that_was_a_failure():
    [entry] = stored_json("runs/served", "run.json")["job"]["models"]
    assert len(backlog_of(job_of(entry | {"name": "renamed"}), ".", None).to_generate) == 1
    with serving(Served()) as moved:
        moved.say = lambda _: "Final Answer: 1"
        assert run(moved.entry("prod", revision="v1")).results[0].value == 100
        assert moved.asked == 1
        run(moved.entry("another", revision="v1"))
        assert moved.asked == 20


@pytest.mark.parametrize("store", ["release-0.1.0-methods"], indirect=True)
@pytest.mark.parametrize(
    ("name", "primary"), [("methods", 50), ("own", 200 / 3), ("plugged", 100 / 3)]
)
def test_every_method_the_judge_and_plugins_find_their_replies(name, primary):
    then = ray_eval.show(f"runs/{name}")
    assert then.results[0].value == pytest.approx(primary)
    rescored = ray_eval.rescore(then.run, local=True)
    now = ray_eval.run(f"{name}.yaml", store=".", local=True)
    assert rescored.results == now.results == then.results
    assert {it.samples - it.cached for it in now.timings[0].models} == {0}
    assert {it.delta for it in ray_eval.compare(then.run, now.run).comparisons} == {0}


@pytest.mark.parametrize("store", ["release-0.1.0-demo"], indirect=True)
def test_a_run_that_was_interrupted_is_finished():
    assert ray_eval.status("runs/unfinished").state == "interrupted"
    model = {"model": "sim", "engine": "simulated", "engine_args": {"reply": "Final Answer: 12"}}
    results = ray_eval.run(job(model), store=".", run_id="unfinished", local=True)
    assert (results.complete, results.timings[0].models[0].cached) == (True, 5)
    [compared] = ray_eval.compare("runs/complete", results.run).comparisons
    assert (compared.n, compared.delta, len([*ray_eval.samples("runs/complete")])) == (6, 0, 6)
