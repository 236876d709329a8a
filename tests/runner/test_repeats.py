"""A task's `repeats`: avg@k, maj@k and pass@k."""

import pytest

import ray_eval
from perf.stores import job_of, scripted_run
from ray_eval import InputError
from ray_eval.core.generation import Reply
from tests.support.jobs import job, simulated, stored_json, stored_samples, sums, write_json_lines
from tests.support.own import definition, values
from tests.support.plugins import SOURCE, plugged
from tests.support.shared_cluster import on_both_executors


def repeating(times, *models, **keys):
    spec = job(*models, **keys)
    spec["tasks"][0]["repeats"] = times
    return spec


def scripted(tmp_path, benchmark, answer, times=4, models=("m",), **keys):
    """`answer` is given the model, the question's number and the repeat's."""

    def say(cell, sample):
        said = answer(cell.name.model, int(sample.cluster), sample.repeat)
        return said and Reply(f"Final Answer: {said}", "stop")

    spec = job_of(models, [{"benchmarks": [benchmark], "repeats": times}]) | keys
    return ray_eval.show(scripted_run(spec, say, tmp_path / "store", "run"))


def test_the_metrics(tmp_path):
    rows = [{"question": f"Half {n}?", "answer": r"\frac{1}{2}"} for n in range(3)]
    # A vote counts spellings together, for a wrong answer as for the right one.
    said = [["0.5", "1/2", "3", "7"], ["0.5", "3", "6/2", "7"], ["3", "3", "3", "3"]]
    benchmark = definition(tmp_path, rows, scorer="maths")
    results = scripted(tmp_path, benchmark, lambda _, n, repeat: said[n][repeat - 1])
    expected = {"avg@4": 3 / 12, "maj@4": 1 / 3, "pass@2": (5 / 6 + 3 / 6) / 3, "pass@4": 2 / 3}
    assert values(results) == pytest.approx({name: 100 * it for name, it in expected.items()})
    assert [(it.primary, it.context, it.n) for it in results.results[:2]] == [
        (True, "repeats=4", 12),
        (False, "repeats=4", 12),
    ]
    shown = [
        (it["id"], it["repeat"], it["prediction"]) for it in ray_eval.samples(results.run, ids="1")
    ]
    assert shown == [(f"1#{n}", n, it) for n, it in enumerate(said[1], 1)]
    assert values(ray_eval.rescore(results.run, local=True)) == values(results)


def test_repeats_of_one_question_are_not_independent_evidence(tmp_path):
    """The candidate loses three of 30 questions, which makes 48 rows."""

    def answer(model, question, _):
        return question + 1 if question < (15 if model == "base" else 12) else -1

    benchmark = {"name": "gsm8k", "path": str(sums(tmp_path / "sums.jsonl", 30))}
    results = scripted(tmp_path, benchmark, answer, 16, ("base", "new"), gate="base")
    assert (results.results[0].value, results.results[0].ci_low < 34) == (50, True)
    [gated] = [it for it in results.gate.comparisons if it.primary]
    assert (gated.metric, gated.lost, gated.p) == ("avg@16", 48, pytest.approx(0.25))
    assert results.gate.verdict == "pass"


def test_avg_is_gated(tmp_path):
    """Every question is still solved by most repeats, so only the average shows the drop."""

    def answer(model, question, repeat):
        return -1 if (model, repeat) == ("new", 2) else question + 1

    benchmark = {"name": "gsm8k", "path": str(sums(tmp_path / "sums.jsonl", 30))}
    gate = scripted(tmp_path, benchmark, answer, 4, ("base", "new"), gate="base").gate
    assert "gsm8k/cot/repeats=4: avg@4 is 25 points below" in gate.regressions[0]


def test_a_repeat_that_fails_leaves_the_run_incomplete(tmp_path):
    benchmark = {"name": "gsm8k", "path": str(sums(tmp_path / "sums.jsonl", 2))}
    results = scripted(tmp_path, benchmark, lambda _, n, repeat: None if repeat == 2 else n + 1)
    assert (results.complete, set(values(results).values())) == (False, {100})


@on_both_executors
def test_raising_the_repeats_generates_only_the_new_ones(tmp_path, local):
    runs = [
        ray_eval.run(repeating(times, sampling={"temperature": 1}), store=tmp_path, local=local)
        for times in (1, 2, 5)
    ]
    _, two, five = (stored_samples(it.run).set_index("id") for it in runs)
    assert [set(it.repeat[it.cached]) for it in (two, five)] == [{1}, {1, 2}]
    assert five.reply[two.index].equals(two.reply)
    assert five.groupby("cluster").reply.nunique().min() > 2


def test_repeats_are_sampled_and_a_limit_counts_questions(tmp_path):
    results = ray_eval.run(repeating(3), store=tmp_path, limit=2, local=True)
    [cell] = stored_json(results.run, "run.json")["cells"].values()
    assert (cell["sampling"]["temperature"], results.results[0].n) == (0.7, 6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sampling": {"temperature": 0}}, "would all be the same"),
        ({"methods": [{"name": "self_consistency", "pass_at": 2}]}, "a pass@k of its own"),
    ],
)
def test_what_cannot_be_repeated(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        ray_eval.dry_run(repeating(3, **keys), store=tmp_path, local=True)


def test_a_judged_metric_is_averaged(tmp_path):
    rows = [{"question": f"{n}?", "final_answer": [str(n)]} for n in range(4)]
    spec = repeating(
        2, simulated(args={"reply": "Final Answer: 3"}), benchmarks=["olympiadbench_en"]
    )
    spec["judge"] = simulated("referee", args={"reply": "1"})
    data = write_json_lines(tmp_path / "data.jsonl", rows)
    results = ray_eval.run(spec, store=tmp_path, data=data, local=True)
    assert values(results) == {"avg@2": 100, "symbolic_accuracy": 25, "maj@2": 25, "pass@2": 25}
    compared = ray_eval.compare(
        results.run, ray_eval.run(spec, store=tmp_path, data=data, local=True).run
    )
    assert [it.metric for it in compared.comparisons] == [*values(results)]


def test_a_plug_in_votes_on_its_own_values(tmp_path):
    source = SOURCE + (
        "\nclass Length(ray_eval.Scorer):\n"
        "    name, metrics = 'length', [ray_eval.Metric('even', right_or_wrong=True)]\n"
        "    def parse(self, reply, problem): return len(reply.text)\n"
        "    def score(self, prediction, sample): return {'even': prediction % 2 == 0}\n"
        "    def same_answer(self, a, b, problem): return abs(a - b) < 2\n"
    )
    mine = definition(tmp_path, [{"question": "?", "answer": "x"}], scorer="length")
    spec = repeating(4, benchmarks=[mine], plugins=plugged(tmp_path, source)["plugins"])
    assert "maj@4" in values(ray_eval.run(spec, store=tmp_path, local=True))


@pytest.mark.parametrize(
    "rows",
    [
        [{"output": ["1", "9"]}, {"output": ["2", "2"]}],
        [{"id": id_, "output": it} for id_, it in ((1, "2"), (0, "1"), (0, "9"), (1, "2"))],
    ],
)
def test_score_takes_lists_or_several_rows(tmp_path, rows):
    file, data = write_json_lines(tmp_path / "out.jsonl", rows), sums(tmp_path / "sums.jsonl", 2)
    results = ray_eval.score("gsm8k", file, data=data, repeats=2)
    assert values(results) == {"avg@2": 75, "maj@2": 100, "pass@2": 100}
    assert not ray_eval.score("gsm8k", file, data=data, repeats=3).complete
    with pytest.raises(InputError, match=r"add --repeats|holds a list"):
        ray_eval.score("gsm8k", file, data=data)
