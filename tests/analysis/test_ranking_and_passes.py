"""`loglikelihood` and pass@k, apart from any engine."""

import asyncio
from itertools import combinations
from statistics import fmean

import pytest

import ray_eval
from perf.stores import job_of, scripted_run
from ray_eval import InputError
from ray_eval.core.generation import Reply, Sampling, Token
from ray_eval.core.keys import cell_key
from ray_eval.methods.running import run_method
from ray_eval.scorers.grading import grade
from tests.support.jobs import write_json_lines
from tests.support.own import definition, graded, prompts, task_of

QUIZ = [
    {"question": "Sky?", "choices": ["red", "deep blue"], "answer": "B"},
    {"question": "Blood?", "choices": ["red", "green"], "answer": "A"},
]


def ranked(task, logprobs):
    """Replies come back in the reverse of their order."""

    async def generate(prompt, sampling):
        for _ in range(9 - list(logprobs).index(prompt[1].content)):
            await asyncio.sleep(0)
        return Reply.of_tokens([Token(0, 1, it) for it in logprobs[prompt[1].content]], 3)

    sample = task.view.samples[0]
    calls, finals = asyncio.run(run_method(task.method, sample.problem, Sampling(0), generate))
    return grade(task.benchmark, sample, [calls[at].reply for at in finals], task.method)


def key_of(task):
    return cell_key(task.benchmark, task.method, Sampling(9))


def test_the_likeliest_text_wins_in_sum_or_by_character(tmp_path):
    quiz, logprobs = (
        definition(tmp_path, QUIZ, scorer="choice"),
        {" red": [-3], " deep blue": [-2, -2]},
    )
    summed, by_character = (
        task_of(quiz, {"name": "loglikelihood", "per_character": it}) for it in (False, True)
    )
    assert prompts(summed)[0] == ["Question: Sky?\nAnswer:", " red"]
    assert ranked(summed, logprobs).prediction == "(A) red"
    assert ranked(by_character, logprobs).scores == {"accuracy": 1}
    assert key_of(summed) == key_of(by_character)
    assert ranked(summed, logprobs | {" red": []}).status == "error"


def test_letters_and_shots(tmp_path):
    quiz, shots = (
        definition(tmp_path, QUIZ, scorer="choice"),
        {"shots": {"count": 1, "split": "test"}},
    )
    assert prompts(task_of(quiz, "loglikelihood", shots))[0][0] == (
        "Question: Blood?\nAnswer: red\n\nQuestion: Sky?\nAnswer:"
    )
    task = task_of(quiz, {"name": "loglikelihood", "letters": True}, shots)
    assert prompts(task)[0][0] == (
        "Question: Blood?\n\nOptions:\n(A) red\n(B) green\nAnswer: A\n\n"
        "Question: Sky?\n\nOptions:\n(A) red\n(B) deep blue\nAnswer:"
    )
    assert ranked(task, {" A": [-2], " B": [-1]}).prediction == "(B) deep blue"


def test_labels_are_ranked(tmp_path):
    rows = [{"question": "Q", "answer": it} for it in ("no", "yes")]
    task = task_of(definition(tmp_path, rows, scorer="labels"), "loglikelihood")
    assert ranked(task, {" no": [-2], " yes": [-1]}).prediction == "yes"
    pair = {"premise": "Một.", "hypothesis": "Hai.", "label": "neutral"}
    vinli = {"name": "vinli", "path": str(write_json_lines(tmp_path / "nli.jsonl", [pair]))}
    task = task_of(vinli, "loglikelihood")
    assert prompts(task)[0][0].endswith('"""\nĐáp án:')
    assert ranked(task, {" A": [-3], " B": [-3], " C": [-1], " D": [-2]}).scores["accuracy"] == 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("loglikelihood", "needs options or labels"),
        ({"name": "self_consistency", "method": "loglikelihood"}, "cannot be part of another"),
        (
            {"name": "self_consistency", "pass_at": [1, 8]},
            "pass@8 needs 8 samples, and there are 5",
        ),
        ({"name": "self_consistency", "pass_at": 1}, "has no pass@k"),
    ],
)
def test_what_cannot_apply_is_refused(tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        task_of(definition(tmp_path, [{"question": "Q", "answer": []}], scorer="spans"), method)


@pytest.mark.parametrize("right", range(6))
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_right_answer(tmp_path, right):
    mine = definition(tmp_path, "question,answer\nQ,7\n", scorer="number")
    task = task_of(mine, {"name": "self_consistency", "pass_at": [1, 2, 5]})
    replies = (["Final Answer: 7.0"] * right + ["No idea.", *["Final Answer: 8"] * 4])[:5]
    draws = {k: combinations(["7" in it for it in replies], k) for k in (1, 2, 5)}
    expected = {f"pass@{k}": fmean(map(any, drawn)) for k, drawn in draws.items()}
    assert graded(task, *replies).scores == pytest.approx(
        {"exact_match": int(right >= 2), **expected}
    )
    assert graded(task).scores == dict.fromkeys(["exact_match", *expected], 0)
    assert key_of(task) == key_of(task_of(mine, "self_consistency"))


def test_pass_at_k_of_a_built_in_benchmark_is_compared(tmp_path):
    def answer(cell, sample):
        return Reply(f"Final Answer: {sample.gold if cell.name.model == 'a' else -1}", "stop")

    task = {"benchmarks": ["demo"], "methods": [{"name": "self_consistency", "pass_at": 1}]}
    run = scripted_run(job_of("ab", [task]), answer, tmp_path, "r")
    found = ray_eval.compare(f"{run}@a", f"{run}@b").comparisons
    assert [(it.metric, it.primary, it.delta) for it in found if it.benchmark == "demo"] == [
        ("exact_match", True, -100),
        ("pass@1", False, -100),
    ]
