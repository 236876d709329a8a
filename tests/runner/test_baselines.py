"""A gate's baseline is measured as its candidate is: by one scorer, one judge and one engine."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.benchmarks.gsm8k import GSM8K
from tests.support.checkpoints import tiny_checkpoint
from tests.support.jobs import (
    command,
    gsm8k_with,
    job,
    simulated,
    stored_json,
    stored_samples,
    sums,
    write_json_lines,
)
from tests.support.pages import contents
from tests.support.served import Served, serving
from tests.support.shared_cluster import on_both_executors


@pytest.fixture
def model():
    with serving(Served(90)) as served:
        yield served


def figures(gate):
    first = gate.comparisons[0]
    return gate.verdict, round(first.base), round(first.candidate)


def page(results):
    return Path(results.run, "gate.md").read_text()


def misses_even_answers(reply, problem):
    answer = GSM8K.scorer.parse(reply, problem)
    return answer if int(answer) % 2 else None


@pytest.fixture
def monday(run, model, monkeypatch):
    """A run in which 90 of 100 are right, and an older parser of the same version found 45."""
    with monkeypatch.context() as patch:
        patch.setitem(BENCHMARKS, "gsm8k", gsm8k_with(parse=misses_even_answers))
        patch.setattr("ray_eval.runner.manifest.code_key", lambda: "older")
        results = run(model.entry(), rows=100, run_id="monday")
    assert results.results[0].value == 45
    return results.run


@pytest.mark.parametrize(("right", "verdict"), [(50, "regression"), (90, "pass")])
def test_a_jobs_gate_scores_its_baseline_again(run, model, monday, right, verdict):
    model.right, model.asked = right, 0
    results = run(model.entry(), rows=100, keys={"gate": monday})
    assert (figures(results.gate), model.asked) == ((verdict, 90, right), 100)
    assert (results.gate.base, ray_eval.show(monday).results[0].value) == (monday, 45)


def test_the_baseline_that_was_scored_again_stays_with_the_run(run, model, monday, tmp_path):
    model.right = 50
    results = run(model.entry(), rows=100, keys={"gate": monday}, run_id="tuesday")
    assert (
        run(model.entry(), rows=100, keys={"gate": monday}, run_id="tuesday").gate == results.gate
    )
    assert [it.value for it in ray_eval.history(tmp_path / "store").points] == [45, 50]

    shutil.rmtree(monday)
    words = next(it for it in page(results).splitlines() if "ray-eval samples" in it)
    assert len(json.loads(command(*shlex.split(words)[1:], "--json").stdout)) == 40
    cells = contents(ray_eval.write_report(results.run))["cells"]
    assert [it["model"] for it in cells] == ["m", "m in monday"]
    assert not list(Path(results.run).rglob("parts/*/*"))


def test_stored_runs_of_two_scorers_get_no_verdict_until_one_is_rescored(run, model, monday):
    model.right = 50
    tuesday = run(model.entry(), rows=100).run
    found = ray_eval.gate(monday, tuesday)
    assert (figures(found), "Rescore" in found.doubts[0]) == (("inconclusive", 45, 50), True)
    assert ray_eval.compare(monday, tuesday).comparisons[0].verdict == "not_comparable"
    assert ray_eval.history(Path(monday).parents[1]).points[1].changed == ("scorer",)
    rescored = ray_eval.rescore(monday, local=True).run
    assert figures(ray_eval.gate(rescored, tuesday)) == ("regression", 90, 50)


def test_a_run_that_is_resumed_by_other_code_is_scored_anew(run, monkeypatch):
    args = {"reply": "Final Answer: 2"}
    with monkeypatch.context() as patch:
        patch.setitem(BENCHMARKS, "gsm8k", gsm8k_with(parse=misses_even_answers))
        patch.setattr("ray_eval.runner.manifest.code_key", lambda: "older")
        first = run(simulated(args=args | {"fail_on": "is 7 plus"}))
    second = run(simulated(args=args))
    assert (second.run, first.results[0].value, second.results[0].value) == (first.run, 0, 5)
    assert stored_samples(second.run).cached.sum() == 19


@on_both_executors
def test_a_baseline_in_another_store_with_other_rows_and_golds(run, tmp_path, bucket, local):
    data = sums(tmp_path / "then.jsonl", 32)
    data.write_text(data.read_text().replace('# 1"', '# 9"').replace("is 5 plus", "is five plus"))
    sim = simulated(args={"reply": "Final Answer: 1"})
    base = ray_eval.run(job(sim, benchmarks=["gsm8k"]), store=bucket, data=data, local=local)
    found = run(sim, rows=30, keys={"gate": base.run}).gate
    [compared] = found.comparisons
    assert (found.verdict, compared.n, compared.missing) == ("inconclusive", 29, 3)
    assert (base.results[0].value, compared.base, compared.delta) == (0, pytest.approx(100 / 29), 0)


SCORER = """
import ray_eval

class Listed(ray_eval.ScorerPlugin):
    name = "listed"
    metrics = {{"listed": bool}}

    def score(self, prediction, gold):
        return {{"listed": gold in open({accepted!r}).read().split()}}
"""


def test_a_plug_ins_scores_are_never_carried_over(tmp_path):
    accepted = tmp_path / "accepted.txt"
    (tmp_path / "listed.py").write_text(SCORER.format(accepted=str(accepted)))
    rows = write_json_lines(tmp_path / "rows.jsonl", [{"q": f"{n}?", "a": n} for n in range(20)])
    mine = {"name": "mine", "path": str(rows), "prompt": "{{ q }}", "gold": "a", "scorer": "listed"}

    def run(count, fail_on=None, **keys):
        accepted.write_text(" ".join(map(str, range(count))))
        model = simulated(args={"reply": "Final Answer: 1", "fail_on": fail_on})
        spec = job(model, benchmarks=[mine], plugins=[str(tmp_path / "listed.py")], **keys)
        return ray_eval.run(spec, store=tmp_path / "store", local=True)

    run(0, fail_on="19?")
    resumed, later = run(10), run(20)
    assert (resumed.results[0].value, later.results[0].value) == (50, 100)
    assert "a plug-in scored each run" in ray_eval.gate(resumed.run, later.run).caveats[0]
    gated = run(15, gate=later.run).gate
    assert figures(gated) == ("pass", 75, 75)
    assert gated.caveats == (
        "the baseline's sim/mine/cot has listed 75, and had 100 in its own run",
    )


@pytest.fixture
def judged(tmp_path):
    """Runs models on a benchmark that only a judge can score."""
    rows = [{"question": f"What is {n} plus 1?"} for n in range(50)]
    mine = {"name": "mine", "path": str(write_json_lines(tmp_path / "rows.jsonl", rows))}
    mine |= {"prompt": "{{ question }}", "scorer": {"name": "judge", "rubric": "It is right."}}

    def run(*models, judge, run_id=None, **keys):
        spec = job(*models, benchmarks=[mine], methods=[], judge=judge, **keys)
        return ray_eval.run(spec, store=tmp_path / "store", run_id=run_id, local=True)

    return run


def strict(case):
    """Wrongly fails the first ten sums."""
    return str(int(fair(case) == "1" and not any(f"is {n} plus" in case for n in range(10))))


def fair(case):
    return str(int("-1" not in case))


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("in_the_job", [False, True])
def test_both_sides_have_one_judge(judged, in_the_job, dated):
    with (
        serving(Served(50)) as base,
        serving(Served(40)) as worse,
        serving(Served(verdict=strict, snapshot="m-2026-01-05" if dated else "m")) as judge,
    ):
        pinned = base.entry("base", revision="1")
        monday = judged(pinned, judge=judge.entry())
        judge.verdict, judge.snapshot = fair, judge.snapshot.replace("-01-", "-02-")
        models, gate = ([pinned], "base") if in_the_job else ([], monday.run)
        tuesday = judged(*models, worse.entry("new"), judge=judge.entry(), gate=gate)
    assert (monday.results[0].value, figures(tuesday.gate)) == (80, ("regression", 100, 80))
    stored = ray_eval.gate(monday.run, f"{tuesday.run}@new")
    assert (stored.verdict, "the judge may have changed" in stored.doubts[0]) == (
        "inconclusive",
        True,
    )


@pytest.mark.parametrize(
    ("snapshot", "revision", "asked"), [("m", None, 50), ("m", "1", 0), ("m-20260105", None, 0)]
)
def test_only_a_pinned_judges_verdicts_are_reused(judged, model, snapshot, revision, asked):
    with serving(Served(verdict=fair, snapshot=snapshot)) as judge:
        runs = []
        for _ in range(2):
            judge.asked = 0
            runs.append(judged(model.entry(), judge=judge.entry(revision=revision)).run)
    assert (judge.asked, ray_eval.compare(*runs).complete) == (asked, not asked)


def test_a_judge_that_changes_during_a_run_or_before_it_is_resumed(judged, model):
    def changing(case):
        judge.snapshot = "m-2026-02-05" if judge.asked > 20 else judge.snapshot
        return strict(case)

    with serving(Served(verdict=changing, snapshot="m-2026-01-05")) as judge:
        first = judged(model.entry(), judge=judge.entry(concurrency=1))
        judge.verdict, judge.asked = fair, 0
        second = judged(model.entry(), judge=judge.entry())
    assert "has changed from m-2026-01-05 to m-2026-02-05" in first.failures[0]
    assert (second.run, judge.asked, second.results[0].value) == (first.run, 50, 100)


@pytest.mark.parametrize(("hours", "asked"), [(12, 1), (0, 50)])
def test_a_resumed_run_keeps_an_unpinned_judges_verdicts_for_some_hours(
    judged, model, monkeypatch, hours, asked
):
    monkeypatch.setattr("ray_eval.runner.judge.FRESH_HOURS", hours)
    with serving(Served(verdict=lambda case: "?" if "is 7 plus" in case else "1")) as judge:
        assert not judged(model.entry(), judge=judge.entry(), run_id="r").complete
        judge.verdict, judge.asked = fair, 0
        assert judged(model.entry(), judge=judge.entry(), run_id="r").complete
    assert judge.asked == asked


def test_a_judge_that_fails_everything_hides_no_drop(judged, model):
    with serving(Served(verdict=fair)) as judge:
        base = judged(model.entry(), judge=judge.entry()).run
        model.right, judge.verdict = 5, lambda _: "0"
        found = judged(model.entry(), judge=judge.entry(), gate=base).gate
    assert figures(found) == ("inconclusive", 0, 0)
    assert "has judge_pass 0, and had 100. Check the scorer and the judge" in found.doubts[0]


def test_a_failure_on_the_baselines_side_leaves_the_run_to_be_resumed(judged, model):
    with serving(Served(verdict=fair)) as judge:
        model.right = 40
        base = judged(model.entry(), judge=judge.entry()).run
        model.right, judge.verdict = 50, lambda case: "?" if "-1" in case else "1"
        first = judged(model.entry(), judge=judge.entry(), gate=base, run_id="r")
        judge.verdict = fair
        second = judged(model.entry(), judge=judge.entry(), gate=base, run_id="r")
    assert first.failures[0].startswith("the baseline's m/mine/verbatim: 10 unscored")
    assert (first.gate.verdict, figures(second.gate)) == ("inconclusive", ("pass", 80, 100))


@pytest.mark.parametrize(
    ("names", "asked"), [((None, None), 20), (("a", "b"), 20), (("prod", "prod"), 0)]
)
def test_replies_pass_to_another_address_only_under_the_same_name(run, model, names, asked):
    run(model.entry(names[0], revision="v1"))
    with serving(Served(10)) as other:
        value = run(other.entry(names[1], revision="v1")).results[0].value
    assert (other.asked, value) == (asked, 50 if asked else 100)
    assert run(model.entry("renamed", revision="v1")).results[0].value == 100
    assert model.asked == 20


def test_a_run_does_not_go_on_at_another_server(run, model):
    model.say = lambda question: "1" if "is 7 plus" not in question else (400, {})
    run(model.entry(revision="v1"), run_id="r")
    with serving(Served()) as other, pytest.raises(InputError, match="is at another address"):
        run(other.entry(revision="v1"), run_id="r")


@pytest.fixture
def upgrade(replica, tmp_path):
    """Sets the engine's version and device. Under version 1, no model gives a right answer."""
    from ray_eval.core.generation import Runtime
    from ray_eval.executor.replica import Replica

    file = tmp_path / "runtime"

    @replica
    class Versioned(Replica):
        async def start(self, config):
            engine = await super().start(config)
            engine.runtime = Runtime(*file.read_text().split(", "))
            return engine

        async def generate(self, prompt, sampling):
            reply, text = await super().generate(prompt, sampling), file.read_text()
            if "broken" in text:
                raise RuntimeError("the engine is broken")
            return replace(reply, text="Final Answer: 0") if text.startswith("v1") else reply

    return file.write_text


@pytest.fixture
def night(tmp_path, local):
    """The base is always right, and any other model always wrong."""
    rows = [{"question": f"{n} to the power 0?", "answer": "#### 1"} for n in range(20)]
    data = write_json_lines(tmp_path / "ones.jsonl", rows)

    def night(*names, **keys):
        models = [
            simulated(it, args={"reply": f"Final Answer: {int(it == 'base')}"}) for it in names
        ]
        spec = job(*models, benchmarks=["gsm8k"], **keys)
        return ray_eval.run(spec, store=tmp_path / "store", data=data, local=local)

    return night


def started(results):
    return [it.model for it in results.timings[0].models if it.replicas]


@on_both_executors
def test_a_cached_baseline_from_an_older_engine_is_generated_again(upgrade, night):
    upgrade("v1, H100, bfloat16")
    night("base")
    upgrade("v2, H100, bfloat16")
    tuesday = night("base", "new", gate="base")
    assert (figures(tuesday.gate), tuesday.gate.caveats) == (("regression", 100, 0), ())
    assert {it["engine"] for it in stored_samples(tuesday.run).runtime} == {"v2"}
    wednesday = night("base", "newer", gate="base")
    assert (figures(wednesday.gate), started(wednesday)) == (("regression", 100, 0), ["newer"])


def test_a_stored_baseline_from_another_device_is_generated_again(upgrade, night, tmp_path):
    upgrade("v2, A100, bfloat16")
    monday = night("base").run
    upgrade("v2, H100, bfloat16")
    tuesday = night("new", gate=monday)
    assert started(tuesday) == ["new", "baseline base"]
    assert (tuesday.gate.caveats, started(night("newer", gate=monday))) == ((), ["newer"])

    found = ray_eval.gate(monday, tuesday.run, markdown=tmp_path / "gate.md")
    heading, caveat, *_ = (tmp_path / "gate.md").read_text().split("\n\n")
    assert (found.verdict, heading) == ("regression", "## Gate: regression")
    assert caveat.endswith("were v2, A100, bfloat16 and are v2, H100, bfloat16")


def test_a_cached_candidate_is_brought_up_to_date_too(upgrade, night):
    upgrade("v1, H100, bfloat16")
    night("base")
    upgrade("v2, H100, bfloat16")
    night("new")
    upgrade("v3, H100, bfloat16")
    results = night("base", "new", gate="base")
    assert started(results) == ["base", "new"]
    again = night("base", "new", gate="base")
    assert started(again) == []
    assert {it["engine"] for it in stored_samples(again.run).runtime} == {"v3"}


def test_outdated_replies_never_stand_in_for_those_that_failed(upgrade, night):
    upgrade("v1, H100, bfloat16")
    night("base")
    upgrade("v2, H100, bfloat16")
    night("new")
    upgrade("v2, H100, broken")
    failed = night("base", "new", gate="base")
    upgrade("v2, H100, bfloat16")
    again = night("base", "new", gate="base")
    assert (failed.gate.verdict, again.run, again.gate.verdict) == (
        "inconclusive",
        failed.run,
        "regression",
    )


def test_a_real_engine_says_what_it_is_and_a_lost_baseline_cannot_pass(
    run, tmp_path, hub_model, monkeypatch
):
    def night(folder, gate=None):
        entry = {"model": str(tmp_path / folder), "name": "m"}
        return run(entry, rows=2, sampling={"max_tokens": 2}, keys={"gate": gate})

    for seed, folder in enumerate("ab"):
        tiny_checkpoint(tmp_path / folder, hub_model, seed=seed, window=512)
    with monkeypatch.context() as patch:
        patch.setattr("transformers.__version__", "4.99")
        monday = night("a").run
    [runtime] = stored_json(monday, "run.json")["models"]["m"]["runtimes"]
    assert (runtime.startswith("transformers 4.99 on torch"), "float32" in runtime) == (True, True)
    assert started(night("b", monday)) == ["m", "baseline m"]

    tiny_checkpoint(tmp_path / "a", hub_model, seed=3, window=512)
    assert not [it for it in night("b", monday).gate.doubts if "run again" in it]
    shutil.rmtree(tmp_path / "store/cache")
    [doubt, *_] = night("b", monday).gate.doubts
    assert "cannot be run again" in doubt
    assert "has other weights or settings now" in doubt
