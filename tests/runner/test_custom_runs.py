"""Users' own benchmarks and plug-ins, in whole runs."""

import json

import pytest

import ray_eval
from ray_eval import InputError
from tests.support.jobs import counts, job, simulated, stored_samples
from tests.support.own import definition, values
from tests.support.plugins import SOURCE, plugged


def test_an_edit_to_a_plug_in_redoes_what_depends_on_it_and_no_more(tmp_path):
    start, end = SOURCE.index("class Near"), SOURCE.index("class Echo")
    scorer, rest = f"import ray_eval\n{SOURCE[start:end]}", SOURCE[:start] + SOURCE[end:]

    def run(scorer, rest, **options):
        spec = plugged(tmp_path, rest)
        (tmp_path / "scorer.py").write_text(scorer)
        spec["plugins"].append(tmp_path / "scorer.py")
        results = ray_eval.run(spec, store=tmp_path, local=True, **options)
        return values(results).get("near"), set(stored_samples(results.run).cached), results

    assert run(scorer, rest, run_id="first")[:2] == (50, {False})
    assert run(scorer, rest)[:2] == (50, {True})
    stricter = scorer.replace("miss <=", "miss <")
    assert run(stricter, rest)[:2] == (25, {True})
    with pytest.raises(InputError, match="a scorer has changed"):
        run(stricter, rest, run_id="first")
    assert values(ray_eval.rescore(tmp_path / "runs/first", local=True))["near"] == 25

    # A scorer that breaks loses no reply.
    value, cached, broken = run(scorer.replace("1 + miss", "0"), rest.replace("+ self.plus", "* 2"))
    assert (value, cached, broken.complete) == (None, {False}, False)
    assert "Near of the plug-in" in broken.failures[0]
    value, cached, mended = run(scorer, rest.replace("+ self.plus", "* 2"))
    assert (value, cached, mended.run) == (25, {True}, broken.run)


def test_a_rubric_is_judged_and_a_new_one_generates_nothing(tmp_path):
    def run(rubric):
        keys = {"gold": None, "scorer": {"name": "judge", "rubric": rubric}}
        poems = definition(tmp_path, "question\nOn rain.\nOn snow.\n", **keys)
        judge = simulated("referee", args={"reply": "1", "fail_on": "snow"})
        spec = job(
            simulated(args={"reply": "Roses\nare red"}), benchmarks=[poems], methods=[], judge=judge
        )
        assert rubric in ray_eval.dry_run(spec, store=tmp_path, local=True).judge_prompt
        return ray_eval.run(spec, store=tmp_path, run_id=rubric, local=True)

    [result] = (first := run("Rhymes")).results
    assert (result.metric, result.value, result.judge) == ("judge_pass", 100, "referee")
    assert counts(result) == {"ok": 1, "judge_failed": 1}
    second = run("Scans")
    assert stored_samples(second.run).cached.all()
    assert "scorer's version" in ray_eval.compare(first.run, second.run).comparisons[0].notes[0]


def test_another_scorer_can_be_tried_on_a_finished_run(tmp_path):
    mine = definition(tmp_path, "question,answer\nWho?,the red fox\n")
    spec = job(simulated(args={"reply": "Final Answer: fox"}), benchmarks=[mine])
    exact = ray_eval.run(spec, store=tmp_path, local=True)
    rescored = ray_eval.rescore(exact.run, ["tasks.0.benchmarks.mine.scorer=token_f1"], local=True)
    assert values(exact) == {"exact_match": 0}
    assert values(rescored) == pytest.approx({"f1": 200 / 3, "exact_match": 0})


def test_a_run_whose_cells_were_trimmed_is_rescored_with_the_questions_that_it_asked(tmp_path):
    def write(*rows):
        data = [{"code": code, "answer": gold} for code, gold in rows]
        return definition(tmp_path, data, prompt="Code: {{ code }} <c>{{ code }}</c>")

    trimmed = ("return x\n    pass", "a"), ("if a:\n\t\tb", ["a", "b"]), ("a b", "b")
    indented = ("    return x\n    pass", "a"), ("\tif a:\n\t\tb", ["a", "b"]), ("a b", "b")
    then = ray_eval.run(job(benchmarks=[write(*trimmed)]), store=tmp_path / "store", local=True)
    write(*indented)
    now = ray_eval.rescore(then.run, local=True)
    assert now.results == then.results
    assert stored_samples(now.run).question.equals(stored_samples(then.run).question)

    for edited in [("    a b", "c"), ("    a c", "b"), ("    ab", "b")]:
        write(*indented[:2], edited)
        with pytest.raises(InputError, match=r"sample 2 of .* asks something else"):
            ray_eval.rescore(then.run, local=True)


def test_passes_are_counted_from_the_replies_of_a_vote(tmp_path):
    rows = [{"question": f"Is it {n} or {n + 1}?", "answer": n} for n in range(30)]
    methods = ["self_consistency", {"name": "self_consistency", "pass_at": [1, 5]}]
    spec = job(benchmarks=[definition(tmp_path, rows, scorer="number")], methods=methods)
    results = ray_eval.run(spec, store=tmp_path, local=True)
    samples = stored_samples(results.run)
    assert samples.key.nunique() == 30
    right = [
        [call["reply"]["text"].endswith(f": {gold}") for call in calls]
        for calls, gold in zip(samples.calls[:30], samples.gold[:30], strict=True)
    ]
    found = values(results)
    assert found["pass@1"] == pytest.approx(100 * sum(map(sum, right)) / 150)
    assert found["pass@5"] == pytest.approx(100 * sum(map(any, right)) / 30)


def test_likelihoods_are_those_of_lm_evaluation_harness(tmp_path, hub_model):
    rows = [
        {"question": "What is the capital of France?", "choices": ["Lyon", "Paris"], "answer": "B"},
        {"question": "What is 2 + 2?", "choices": ["4", "about twenty-two"], "answer": "A"},
        {"question": "Why? " * 80, "choices": ["yes", "no"], "answer": "A"},
    ]
    model = {"model": hub_model, "engine_args": {"max_model_len": 64}}
    quiz = definition(tmp_path, rows, scorer="choice")
    spec = job(model, benchmarks=[quiz], methods=["loglikelihood"])
    [preview] = ray_eval.dry_run(spec, store=tmp_path, local=True).cells
    assert preview.prompt == "Question: What is the capital of France?\nAnswer: Lyon"
    assert preview.over_window == 1

    results = ray_eval.run(spec, store=tmp_path, local=True)
    assert counts(results.results[0]) == {"ok": 2, "too_long": 1}
    samples = stored_samples(results.run)
    found = [
        sum(logprob for *_, logprob in json.loads(calls[at]["reply"]["text"]))
        for calls, finals in zip(samples.calls, samples.finals, strict=True)
        for at in finals
    ]
    # From `HFLM.loglikelihood` of lm-eval 0.4.13, in float32.
    assert found == pytest.approx([-10.4027, -3.3318, -1.1925, -26.0257], abs=1e-3)
    assert list(samples.prediction[:2]) == ["(B) Paris", "(A) 4"]
