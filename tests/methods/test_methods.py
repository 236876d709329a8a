import asyncio
import re
from itertools import combinations

import pytest

from ray_eval import InputError
from ray_eval.benchmarks.aqua import AQUA
from ray_eval.benchmarks.gsm8k import DEMO, GSM8K
from ray_eval.benchmarks.olympiadbench import OLYMPIADBENCH_EN
from ray_eval.config.reading import read_job
from ray_eval.contexts.highlight import with_marks
from ray_eval.core.generation import Reply, Sampling
from ray_eval.core.keys import cell_key
from ray_eval.core.sample import Problem, Sample
from ray_eval.methods import comat
from ray_eval.methods.running import first_prompts, run_method
from ray_eval.scorers.grading import grade
from tests.support.jobs import job

OPEN = Problem("How many?", "Solve it.", "a number")
CHOICE = Problem("Which?", "Solve it.", "an option", options=("Rs. 7", "33.3%", "None of these"))


def method(written):
    return read_job(job(methods=[written])).tasks[0].methods[0]


@pytest.mark.parametrize("steps", [c for n in range(5) for c in combinations(range(1, 5), n)])
def test_a_step_that_is_left_out_leaves_instructions_and_example(steps):
    [(system, _, example, _)] = first_prompts(
        method({"name": "comat", "steps": list(steps)}), [OPEN]
    )
    for number, step in comat.STEPS.items():
        assert (step.instruction in system.content) == (number in steps)
        assert (step.heading in example.content) == (number in steps)
    assert f"### {len(steps) + 1}. Reasoning execution" in example.content
    assert "option" not in system.content + example.content


@pytest.mark.parametrize("name", ["direct", "cot", "comat", "faithful_cot"])
def test_options_are_listed_once_after_the_question(name):
    [prompt] = first_prompts(method(name), [CHOICE])
    assert prompt[-1].content == (
        "Question: Which?\n\nOptions:\n(A) Rs. 7\n(B) 33.3%\n(C) None of these"
    )


@pytest.mark.parametrize("name", ["comat", "faithful_cot"])
def test_a_methods_own_example_is_answered_rightly(name):
    [(_, asked, solved, _)] = first_prompts(method(name), [CHOICE])
    options = tuple(line[4:] for line in asked.content.splitlines()[-4:])
    sample = Sample("0", Problem("", "", "", options=options), "(B) 19 candles")
    assert grade(AQUA, sample, [Reply(solved.content, "stop")], method(name)).scores["exact_match"]


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ({"name": "comat", "steps": [4, 3, 2, 1]}, "comat"),
        ({"name": "comat", "steps": [2, 1, 1]}, "comat(steps=[1, 2])"),
        ({"name": "comat", "steps": []}, "comat(steps=[])"),
        ({"name": "self_consistency", "method": "cot"}, "self_consistency"),
        ({"name": "self_consistency", "method": "direct"}, "self_consistency(method=direct)"),
        (
            {"name": "self_consistency", "method": {"name": "comat", "steps": [1]}, "samples": 3},
            "self_consistency(method=comat(steps=[1]), samples=3)",
        ),
    ],
)
def test_a_method_has_one_label_and_can_be_written_back(written, label):
    assert method(written).label == label
    assert method(method(written).to_dict()) == method(written)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"name": "comat", "steps": [5]}, "steps.0: should be less than or equal to 4"),
        ({"name": "self_consistency", "method": "comet"}, "Did you mean 'comat'"),
        ({"name": "self_consistency", "temperature": 0}, "should be greater than 0"),
    ],
)
def test_bad_options(written, message):
    with pytest.raises(InputError, match=message):
        method(written)


def test_the_inner_method_is_part_of_the_key(monkeypatch):
    def key(inner):
        voting = method({"name": "self_consistency", "method": inner})
        return cell_key(DEMO, voting, Sampling(9))

    keys = {key(inner) for inner in ("cot", "direct", "comat", {"name": "comat", "steps": [1]})}
    monkeypatch.setattr(comat.Comat, "version", 2)
    assert len(keys | {key("comat")}) == 5


def test_self_consistency_samples_even_in_a_greedy_job_and_votes_on_programs():
    voting = method({"name": "self_consistency", "method": "faithful_cot"})
    texts = iter(["answer = 3", "import os", "answer = 8 / 2", "answer = 2 + 2", "answer = 5"])
    asked = []

    async def generate(prompt, sampling):
        asked.append(sampling)
        return Reply(next(texts), "stop")

    calls, finals = asyncio.run(run_method(voting, OPEN, voting.sampling(Sampling(9)), generate))
    assert len({sampling.seed for sampling in asked}) == 5
    assert (asked[0].temperature, voting.sampling(Sampling(9, 1.0)).temperature) == (0.7, 1.0)
    graded = grade(GSM8K, Sample("0", OPEN, "4"), [calls[i].reply for i in finals], voting)
    assert (graded.scores, graded.reply) == ({"exact_match": 1}, "answer = 8 / 2")


@pytest.mark.parametrize(
    ("text", "finish", "status", "prediction", "invalid"),
    [
        ("Here:\n```python\nanswer = 0.1 + 0.2\n```\nIt is 7.", "stop", "ok", "0.3", False),
        ("```python\nanswer = sqrt(2) ** 2\n```\n```\nanswer = 9\n```", "length", "ok", "2", False),
        ("```python\nanswer = 1", "length", "truncated", None, False),
        ("Final Answer: 4", "stop", "unparsed", None, True),
        ("answer = 'four'", "stop", "unparsed", None, True),
    ],
)
def test_faithful_cot_scores_what_the_program_computes(text, finish, status, prediction, invalid):
    graded = grade(GSM8K, Sample("0", OPEN, "4"), [Reply(text, finish)], method("faithful_cot"))
    assert (graded.status, graded.prediction) == (status, prediction)
    assert ("invalid_program" in graded.scores) == bool(graded.error) == invalid


@pytest.mark.parametrize(
    ("result", "choice"),
    [("7", "(A) Rs. 7"), ("100 / 3", "(B) 33.3%"), ("'C'", "(C) None of these"), ("8", None)],
)
def test_faithful_cot_picks_the_option_that_its_result_is(result, choice):
    reply = Reply(f"answer = {result}", "stop")
    graded = grade(AQUA, Sample("0", CHOICE, "(A) Rs. 7"), [reply], method("faithful_cot"))
    assert (graded.prediction, graded.error) == (choice, "")


@pytest.mark.parametrize(
    ("benchmark", "options", "result", "gold"),
    [
        (AQUA, ("4m", "$4 \\sqrt{2}$"), "4", "(A) 4m"),
        (AQUA, ("4m", "$4 \\sqrt{2}$"), "4 * sqrt(2)", "(B) $4 \\sqrt{2}$"),
        (OLYMPIADBENCH_EN, (), "(6, 5)", "(6,5)"),
        (OLYMPIADBENCH_EN, (), "[1 / 3, sqrt(2)]", "$\\sqrt{2}$, $\\frac{1}{3}$"),
    ],
)
def test_results_that_are_no_plain_number(benchmark, options, result, gold):
    sample = Sample("0", Problem("", "", "", options=options), gold)
    reply = Reply(f"answer = {result}", "stop")
    assert set(grade(benchmark, sample, [reply], method("faithful_cot")).scores.values()) == {1}


def test_no_other_method_runs_a_program():
    reply = Reply("```python\nanswer = 2 + 2\n```", "stop")
    assert grade(GSM8K, Sample("0", OPEN, "4"), [reply], method("comat")).prediction is None


FACTS = Problem("Mars?", "Check it.", "numbers", segments=("1. Red.", ""), evidence=("It is red.",))


@pytest.mark.parametrize(
    ("name", "sees"),
    [("direct", False), ("cot", False), ("cove", False), ("ralm", True), ("chain_of_note", True)],
)
def test_only_a_method_that_retrieves_shows_evidence(name, sees):
    [prompt] = first_prompts(method(name), [FACTS])
    asked = "Question: Mars?\n\nResponse:\nSegment 1: 1. Red.\nSegment 2: "
    assert prompt[-1].content == "Document 1:\nIt is red.\n\n" * sees + asked


def test_a_highlighted_prompt_differs_by_its_marks_and_one_request():
    [plain] = first_prompts(method("ralm"), [FACTS])
    none, some = first_prompts(method("direct"), [with_marks(FACTS, it) for it in ([], [(6, 9)])])
    assert none == plain
    document, request, *question = some[-1].content.split("\n\n")
    assert (some[:-1], question) == (plain[:-1], plain[-1].content.split("\n\n")[1:])
    assert document == "Document 1:\nIt is **red**."
    assert "Attend" in request


def test_cove_checks_concurrently_and_without_its_draft():
    problem = Problem("Who?", "Answer.", "a name", documents=("A passage.",))
    plan = "Here they are:\n1. Is A so?\n- **Is B so?**\nQ3: Is A so?\n4) Is C so?\n5. Is D so?"
    all_asked = asyncio.Barrier(3)

    async def generate(prompt, sampling):
        last = prompt[-1].content
        if check := re.search(r"Is (\w) so\?$", last):
            async with asyncio.timeout(30):
                await all_asked.wait()
            return Reply(f"{check[1]} holds.", "stop")
        said = {"Now do not": plan, "These chec": "Final Answer: Bo"}
        return Reply(said.get(last[:10], "Final Answer: Draft"), "stop")

    calls, [final] = asyncio.run(run_method(method("cove"), problem, Sampling(9), generate))
    assert (len(calls), calls[final].reply.text) == (3 + 3, "Final Answer: Bo")
    for call in calls[2:5]:
        assert "Draft" not in str(call.prompt)
        assert "A passage." in call.prompt[-1].content
    *_, draft, revise = calls[final].prompt
    assert draft.content == "Final Answer: Draft"
    assert re.findall(r"Is (\w) so\?\nResult: (\w)", revise.content) == [(it, it) for it in "ABC"]
