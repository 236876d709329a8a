"""Rubrics, scales and pairwise judging, with a judge behind a real HTTP server."""

import json
import re

import pytest

import ray_eval
from ray_eval import InputError, Problem, Reply
from ray_eval.scorers.judge import read_verdict
from tests.support.jobs import job, simulated, stored_samples
from tests.support.own import definition, values
from tests.support.served import Served, serving
from tests.support.servers import completion, http_server, is_preflight

ROWS = [
    {"question": f"Count to {n}.", "criteria": [f"It ends in {n}.", "It is short."]}
    for n in range(12)
]
POINTS = Problem("", "", "", labels=tuple(map(str, range(1, 11))))
PAIR = Problem("", "", "", labels=("B", "tie", "A"))


def saying(name, reply):
    return simulated(name, args={"reply": reply})


def judged(tmp_path, judge, *models, rows=ROWS, keys=None, **options):
    scorer = {"name": "judge", "rubric": "It counts.", **options}
    mine = definition(tmp_path, rows, scorer=scorer, gold=None)
    spec = job(*models, benchmarks=[mine], methods=[], judge=judge, **keys or {})
    return ray_eval.run(spec, store=tmp_path / "store", local=True)


@pytest.mark.parametrize(
    ("problem", "text", "verdict"),
    [
        (POINTS, "10", "10"),
        (POINTS, "**Score: 7/10**\nIt is fair.", "7"),
        (POINTS, "It has 2 faults, so the score is 8.", "8"),
        (POINTS, "11", None),
        (POINTS, "7.5", None),
        (POINTS, "4/5", None),
        (PAIR, "Response A", "A"),
        (PAIR, "Tie.", "tie"),
        (PAIR, "**Response A**\nVague.\n\n**Response B**\nClear.\n\n**Verdict:** Response B", "B"),
        (PAIR, "Response A:\nVague.\n\nResponse B:\nClear.", None),
        (PAIR, "A good answer is hard to pick.", None),
        (PAIR, "A\nNo, my verdict is B", None),
    ],
)
def test_verdicts(problem, text, verdict):
    assert read_verdict(Reply(text, "stop"), problem) == verdict


def test_each_row_has_its_rubric_and_a_scale_gives_a_share(tmp_path):
    rubrics = []

    def respond(request):
        if is_preflight(request):
            return completion("OK")
        system, asked = (it["content"] for it in json.loads(request.body)["messages"])
        assert asked.endswith("Reply with one of: 1, 2, 3, 4, 5.")
        rubrics.append(system)
        return completion("5" if "ends in 1." in system else "2")

    with http_server(respond) as url:
        judge = {"model": "j", "engine": "openai", "base_url": url}
        results = judged(tmp_path, judge, rows=ROWS[:2], rubric_column="criteria", scale=[1, 5])
    assert values(results) == {"judge_score": (25 + 100) / 2}
    assert "It counts.\n\n- It ends in 0.\n- It is short.\n\n" in sorted(rubrics)[0]


def test_the_judge_sees_the_whole_conversation(own):
    chat = [{"role": role, "content": role[:2]} for role in ("user", "assistant", "user")]
    task = own(
        [{"chat": chat}],
        prompt=None,
        gold=None,
        messages="chat",
        scorer={"name": "judge", "rubric": "R"},
    )
    shown = task.benchmark.scorer.judge_prompt("reply", task.view.samples[0]).question
    assert "[user]\nus\n\n[assistant]\nas\n\n[user]\nus" in shown


def longer(question):
    first, second = re.findall(r"Response [AB]:\n```\n(.*)\n", question)
    return "A" if len(first) > len(second) else "B"


def headlines(results):
    return {it.model: it.value for it in results.results}


def test_pairwise_against_the_gates_baseline_in_both_orders(tmp_path):
    models = [saying("better", "one two three"), saying("base", "one two"), saying("worse", "one")]
    models += [saying("alike", "one two"), saying("silent", "<think>")]
    with serving(Served(verdict=longer)) as judge:
        results = judged(tmp_path, judge.entry("j"), *models, pairwise=True, keys={"gate": "base"})
    assert headlines(results) == {"better": 100, "base": 50, "worse": 0, "alike": 50, "silent": 0}
    assert (judge.asked, results.results[0].judge) == (2 * 2 * len(ROWS), "j against base")
    assert [name for name, it in results.gate.verdicts.items() if it == "regression"] == [
        "worse",
        "silent",
    ]
    verdicts = stored_samples(results.run).query("model == 'better'").verdict
    assert set(verdicts) == {"With this reply as A: A\nWith this reply as B: B"}


def test_a_judge_that_favours_a_place_gives_no_advantage(tmp_path):
    models = saying("base", "one"), saying("new", "two")
    results = judged(tmp_path, saying("j", "A"), *models, pairwise=True)
    assert (results.results[1].value, results.results[1].flags) == (50, {"inconsistent": len(ROWS)})


def test_a_sample_that_the_baseline_failed_is_no_win(tmp_path):
    base = simulated("base", args={"reply": "one", "fail_on": "Count to 3."})
    results = judged(tmp_path, simulated("j"), base, saying("new", "two"), pairwise=True)
    assert (results.complete, results.results[1].counts["judge_failed"]) == (False, 1)


def test_pairwise_against_an_earlier_run(tmp_path, capsys):
    with serving(Served(verdict=longer)) as served:
        judge = served.entry("j", revision="1")
        first = judged(tmp_path, judge, saying("old", "one two"), pairwise=True)
        assert "its win_rate is 50" in capsys.readouterr().err
        keys = {"gate": first.run}
        second = judged(tmp_path, judge, saying("new", "one"), pairwise=True, keys=keys)
        other = judged(tmp_path, judge, saying("new", "one"), pairwise=True)
        with pytest.raises(InputError, match="Run its job again"):
            ray_eval.rescore(second.run, local=True)
    [gated] = second.gate.comparisons
    assert second.results[0].judge == f"j@1 against old in {first.run.rpartition('/')[2]}"
    assert (gated.base, gated.candidate, gated.verdict) == (50, 0, "regression")
    assert ray_eval.compare(first.run, second.run).comparisons[0].verdict == "regression"
    [unlike] = ray_eval.compare(other.run, second.run).comparisons
    assert (unlike.verdict, "different baselines" in unlike.notes[0]) == ("not_comparable", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`rubric` is missing"),
        ({"rubric": "R", "scale": [5, 1]}, "worst point first"),
        ({"rubric": "R", "scale": [1, 5], "pairwise": True}, "Remove `scale`"),
        ({"rubric_column": "critera"}, "Did you mean 'criteria'"),
        ({"rubric_column": "criteria"}, "line 2: 'criteria' is empty"),
    ],
)
def test_bad_options(own, options, message):
    with pytest.raises(InputError, match=message):
        own([ROWS[0], ROWS[1] | {"criteria": ""}], scorer={"name": "judge", **options}, gold=None)
