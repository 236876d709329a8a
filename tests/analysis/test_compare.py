"""`compare` on stored runs: what pairs, what is named, and why a metric moved."""

import json
import shlex
from dataclasses import replace

import pytest

import ray_eval
from perf.stores import guesser, job_of, scripted_run
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.benchmarks.gsm8k import GSM8K
from ray_eval.core.generation import Reply
from ray_eval.core.scorer import Metric
from ray_eval.methods import METHODS
from ray_eval.scorers.number import Number
from tests.support import vlue
from tests.support.jobs import command, gsm8k_with, simulated, sums
from tests.support.scripted import play

BASE = {"wrong": range(200)}


def only(found):
    [comparison] = found.comparisons
    return comparison


def between(run, **options):
    return ray_eval.compare(f"{run}@base", f"{run}@new", **options)


def test_six_up_and_eight_down_is_no_regression(tmp_path):
    found = only(between(play(tmp_path, "r", {"base": BASE, "new": {"wrong": range(6, 208)}})))
    assert (found.gained, found.lost, found.verdict) == (6, 8, "not_significant")
    assert found.ci_low < found.delta < 0 < found.ci_high
    assert found.detectable_drop > -found.delta


def test_twelve_down_and_one_up_is_one(tmp_path):
    run = play(tmp_path, "r", {"base": BASE, "new": {"wrong": range(1, 212)}})
    done = command("compare", f"{run}@base", f"{run}@new", "--json")
    [found] = json.loads(done.stdout)["comparisons"]
    assert (done.returncode, found["verdict"], found["test"]) == (0, "regression", "mcnemar")
    assert (found["base"], found["candidate"]) == pytest.approx((80, 78.9))
    assert found["p"] == found["p_adjusted"] == pytest.approx(0.0034, abs=5e-5)


def test_a_difference_is_split_by_cause_and_its_flips_are_one_command_away(tmp_path):
    base = {"wrong": range(10), "unparsed": [10, 11, 12]}
    new = {"wrong": [20, 12], "truncated": range(5, 20), "too_long": [30, 31], "unparsed": [40]}
    run = play(tmp_path, "r", {"base": base, "it's new": new}, rows=100)
    found = only(ray_eval.compare(f"{run}@base", run))
    assert found.causes == {"wrong": 4, "unparsed": -1, "truncated": -7, "too_long": -2}
    assert (found.delta, found.gained, found.lost) == (pytest.approx(-6), 5, 11)

    shown = command("compare", f"{run}@base", run).stdout
    assert "wrong +4.00, unparsed -1.00, truncated -7.00, too_long -2.00" in shown
    flips = command(*shlex.split(shown.partition("to see the flips: ray-eval")[2]), "--json")
    assert [int(row["id"]) for row in json.loads(flips.stdout)] == [*range(13, 21), 30, 31, 40]


def test_two_methods_of_one_model(tmp_path):
    models = {("m", "direct"): {"wrong": range(30)}, ("m", "comat"): {"wrong": [50]}}
    run = play(tmp_path, "r", models, rows=100, methods=["direct", "cot", "comat"])
    found = ray_eval.compare(run, base_method="cot")
    assert [(it.base_method, it.method, it.lost, it.notes) for it in found.comparisons] == [
        ("cot", "direct", 30, ()),
        ("cot", "comat", 1, ()),
    ]
    assert (
        only(ray_eval.compare(run, base_method="direct", method="comat")).verdict == "improvement"
    )
    with pytest.raises(InputError, match="Did you mean 'comat'"):
        ray_eval.compare(run, base_method="comet")
    with pytest.raises(InputError, match="both sides are the same cells"):
        ray_eval.compare(run)


def test_two_contexts_of_one_model(tmp_path):
    shots = {"count": [0, 2], "split": "test"}
    tasks = [{"benchmarks": "gsm8k", "methods": "direct"}]
    run = play(
        tmp_path, "r", {"m": {}}, rows=20, keys={"tasks": [*tasks, tasks[0] | {"shots": shots}]}
    )
    labels = [it.context for it in ray_eval.show(run).results]
    found = ray_eval.compare(run, base_context="none")
    assert [(it.base_context, it.context) for it in found.comparisons] == [
        ("", it) for it in labels[1:]
    ]
    assert found.complete
    assert (
        only(ray_eval.compare(run, base_context=labels[1], context=labels[2].replace(" ", ""))).n
        == 20
    )


def test_models_of_two_runs_pair_by_name(tmp_path):
    first = play(tmp_path, "first", {"a": {}, "b": {}, "gone": {}}, rows=20)
    second = play(tmp_path, "second", {"b": {"wrong": [1]}, "a": {}, "new": {}}, rows=20)
    found = ray_eval.compare(first, second)
    assert [(it.base_model, it.model, it.lost) for it in found.comparisons] == [
        ("b", "b", 1),
        ("a", "a", 0),
    ]
    assert found.notes == (
        "not compared, since the base has no match for: new/gsm8k/cot",
        "not compared, since the candidate has no model named: gone",
    )
    with pytest.raises(InputError, match="Pick one, as in RUN@a"):
        ray_eval.compare(first, f"{second}@new")


def test_samples_pair_by_id_and_content_and_the_rest_are_named(tmp_path):
    first = play(tmp_path, "first", {"m": {"error": [2]}}, rows=30)
    data = sums(tmp_path / "edited.jsonl", 28)
    data.write_text(data.read_text().replace("is 5 plus", "is five plus").replace('# 10"', '# 99"'))
    second = play(tmp_path, "second", {"m": {"error": [2, 3], "wrong": [5, 9]}}, data=data)
    found = only(ray_eval.compare(first, second))
    assert (found.n, found.missing, found.delta) == (24, 6, 0)
    assert found.notes == (
        "the data's fingerprints differ",
        "2 sample(s) only in the base, first id 28",
        "2 sample(s) with another question or gold, first id 5",
        "1 sample(s) unscored in the base, first id 2",
        "2 sample(s) unscored in the candidate, first id 2",
    )
    done = command("compare", first, second)
    assert (done.returncode, found.notes[2] in done.stdout) == (3, True)


def test_a_limit_changes_no_prompt_and_leaves_rows_out(tmp_path):
    whole, part = (play(tmp_path, f"r{it}", {"m": {}}, rows=30, limit=it) for it in (None, 10))
    found = only(ray_eval.compare(whole, part))
    assert (found.n, found.missing, found.verdict) == (10, 20, "not_significant")
    assert "limited" in found.marks


def reworded(path, subset):
    for it in GSM8K.load(path, subset):
        yield replace(it, problem=replace(it.problem, instruction="Think hard."))


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (
            {"scorer": gsm8k_with(version=99).scorer},
            f"the scorer's version was {Number.version} and is 99",
        ),
        ({"load": reworded}, "the prompts of 30 sample(s) differ"),
        ({}, "the method's wording or version differs"),
    ],
)
def test_a_change_that_may_not_be_the_models_gets_no_verdict(change, note, tmp_path, monkeypatch):
    first = play(tmp_path, "first", {"m": {}}, rows=30)
    monkeypatch.setitem(BENCHMARKS, "gsm8k", replace(GSM8K, **change))
    if not change:
        monkeypatch.setattr(METHODS["cot"], "version", 99)
    second = play(tmp_path, "second", {"m": BASE}, rows=30, keys={"sampling": {"max_tokens": 9}})
    found = only(ray_eval.compare(first, second))
    assert (found.delta, found.verdict, found.p_adjusted) == (-100, "not_comparable", None)
    assert [it for it in found.notes if it.startswith(note)]
    assert "max_tokens was 3500 and is 9" in found.notes
    assert ray_eval.gate(first, second).verdict == "inconclusive"
    assert ray_eval.history(tmp_path / "store").points[1].changed != ("sampling",)


def test_other_data_under_another_method_gets_no_verdict(tmp_path):
    first = play(tmp_path, "first", {"m": {}}, rows=30, methods=["direct"])
    second = play(tmp_path, "second", {"m": {}}, rows=31)
    assert only(ray_eval.compare(first, second, base_method="direct")).verdict == "not_comparable"


def test_a_metric_that_one_run_lacks_is_not_compared(tmp_path, monkeypatch):
    first = play(tmp_path, "first", {"m": {}}, rows=10)

    class Newer(Number):
        metrics = (*Number.metrics, Metric("new"))

        def score(self, prediction, sample):
            return {**super().score(prediction, sample), "new": 1}

    newer = replace(GSM8K, scorer=Newer())
    monkeypatch.setitem(BENCHMARKS, "gsm8k", newer)
    second = play(tmp_path, "second", {"m": {}}, rows=10)
    assert only(ray_eval.compare(first, second)).metric == "exact_match"


def test_judges(real_data, tmp_path):
    def run(run_id, judge, **args):
        job = job_of(["m"], [{"benchmarks": "olympiadbench_en"}])
        job["judge"] = simulated(judge, args=args) | {"name": "j"} if judge else "none"
        return scripted_run(job, answer, tmp_path, run_id, data=real_data, limit=6)

    def answer(cell, sample):
        ids.append(sample.id)
        return Reply(f"No idea about [{sample.id}].", "stop")

    def compared(*runs):
        found = ray_eval.compare(*runs).comparisons
        return [(it.metric, it.primary, it.n, it.verdict, it.notes[:1]) for it in found]

    ids = []
    first = run("first", "j")
    judged, symbolic = compared(first, run("mute", "j", fail_on=f"[{ids[0]}]"))
    assert (judged[:3], symbolic[:3]) == (
        ("judge_alignment", True, 5),
        ("symbolic_accuracy", False, 6),
    )
    assert compared(first, run("other", "k"))[0][3:] == (
        "not_comparable",
        ("the judge has other weights or wording. Rescore one run",),
    )
    assert compared(run("a", None), run("b", None)) == [
        ("symbolic_accuracy", True, 6, "not_significant", ())
    ]


def test_every_metric_of_real_benchmarks_is_what_the_run_reports(real_data, tmp_path):
    names = [
        "aqua",
        "gaokao",
        "mgsm",
        "felm",
        "race_middle",
        "webq",
        "xquad_vi",
        "vihos",
        "ud_vtb_pos",
    ]
    answer = guesser(lambda cell: 0.8 if cell.name.model == "base" else 0.3)
    job = job_of(["base", "new"], [{"benchmarks": names}])
    run = scripted_run(job, answer, tmp_path, "r", data=real_data, limit=150)
    reported = {(it.cell, it.subset, it.metric): it.value for it in ray_eval.show(run).results}
    found = between(run, subsets=True)
    assert 2 * len(found.comparisons) == len(reported)
    for it in found.comparisons:
        sides = (replace(it.cell, model=model) for model in ("base", "new"))
        assert [it.base, it.candidate] == pytest.approx(
            [reported[c, it.subset, it.metric] for c in sides]
        )
        assert it.delta is None or sum(it.causes.values()) == pytest.approx(it.delta, abs=1e-9)
    totals = [it for it in found.comparisons if it.primary and it.subset == "all"]
    deltas = [it.delta * (1 if it.unit == "percent" else 100) * it.n for it in totals]
    assert found.overall[0].delta == pytest.approx(sum(deltas) / sum(it.n for it in totals))
    assert {it.benchmark: (it.verdict, it.test) for it in totals} == {
        name: ("regression", "mcnemar" if name in names[:2] else "permutation") for name in names
    }
    assert {it.benchmark for it in found.comparisons if it.primary and it.subset != "all"} == {
        "felm"
    }


def test_the_vlue_score_is_compared_too(real_data, tmp_path):
    vlue.mirror(data := tmp_path / "data")
    (data / "vihos").symlink_to(real_data / "vihos")
    answer = guesser(lambda cell: 0.9 if cell.name.model == "base" else 0.1)
    job = job_of(["base", "new"], [{"benchmarks": "vlue"}])
    run = scripted_run(job, answer, tmp_path, "r", data=data, limit=50)
    scores = [it.value for it in ray_eval.show(run).results if it.benchmark == "vlue"]
    [found] = [it for it in between(run).comparisons if it.benchmark == "vlue"]
    assert [found.base, found.candidate] == pytest.approx(scores)
    assert (found.primary, found.ci_high < 0) == (False, True)
