"""The `code` scorer. The programs are model-written."""

import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.core.generation import Reply
from ray_eval.scorers import sandbox
from ray_eval.scorers.grading import grade
from tests.support.jobs import counts, job, simulated, stored_json, stored_samples
from tests.support.own import definition, graded

ROW = {
    "question": "import math\n\ndef double(n):\n    '''Twice n.'''\n",
    "tests": ["assert double(2) == 4", "assert double(0) == 0"],
    "answer": "def double(n):\n    return n + n",
}
RIGHT, WRONG = "def double(n):\n    return 2 * n", "def double(n):\n    return n"


def block(code, fence="```python"):
    return f"{fence}\n{code}\n{fence.rstrip('python')}\n"


@pytest.fixture
def task(own):
    return own([ROW], scorer={"name": "code", "prefix": "question"})


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        block(RIGHT).replace("\n", "\r\n"),
        block(RIGHT, "```"),
        block(RIGHT, "~~~python"),
        f"Final Answer: {block(RIGHT)}",
        f"```python\n{RIGHT}```",
        f"```python\n{RIGHT}",
        f"<think>{block(WRONG)}</think>{block(RIGHT)}",
        f"{block(WRONG)}No, that is wrong:\n{block(RIGHT)}",
        f"{block('pip install nothing', '```')}{block(RIGHT)}Use it so:\n{block('double()')}",
        block(RIGHT) + block("def test_it():\n    assert double(1) == 3\ntest_it()"),
        "1. Write this:\n   ```python\n   def double(n):\n       return 2 * n\n   ```",
        block(f"from __future__ import annotations\n{RIGHT}"),
        block(f"{RIGHT}\nif __name__ == '__main__':\n    print(double(int(input())))"),
        block("def double(n):\n    return math.floor(2 * n)"),
        block("    return 2 * n"),
        f"Here it is. {block(RIGHT)}It works.",
        f"<answer>{block(RIGHT).strip()}</answer>",
        f"{block(RIGHT).strip()} It works.",
        f" {RIGHT}",
        block("    def double(n):\n        return 2 * n"),
        block('def double(n):\n    """So:\n    ```\n    double(1)\n    ```"""\n    return 2 * n'),
        f"{block(RIGHT)}Its signature is\n{block('def double(n):')}",
        block("import absent, sys\nimport operator\nTWO = 2\nn = int(input())")
        + block("def times(n):\n    return operator.mul(TWO, n)")
        + block("def double(n):\n    return times(n)"),
        # A base model goes on with the file.
        "    return 2 * n\n\n\ndef triple(n):\n    return (",
        "    return 2 * n\n```\nThat is all.",
    ],
)
def test_the_program_is_found(task, reply):
    assert graded(task, reply).scores == {"pass@1": 1}


@pytest.mark.parametrize(
    ("reply", "finish", "status", "error"),
    [
        (block(WRONG), "stop", "ok", "AssertionError"),
        (block(RIGHT) + block(WRONG), "stop", "ok", "AssertionError"),
        (block("def double(n:"), "stop", "ok", "SyntaxError"),
        (block("raise SystemExit(0)"), "stop", "ok", "SystemExit: 0"),
        ("I cannot.", "stop", "unparsed", ""),
        (f"```python\n{RIGHT}", "length", "truncated", ""),
        ("    return 2 * n", "length", "truncated", ""),
    ],
)
def test_a_wrong_program_says_why(task, reply, finish, status, error):
    found = grade(task.benchmark, task.view.samples[0], [Reply(reply, finish)])
    assert (found.scores, found.status) == ({"pass@1": 0}, status)
    assert found.error.startswith(error)


def test_a_helper_that_is_quoted_afterwards_does_not_replace_the_program(own):
    helper = "def twice(n):\n    return 2 * n"
    task = own([ROW | {"question": f"{helper}\n{ROW['question']}"}], scorer="code")
    reply = block(f"{helper}\ndef double(n):\n    return twice(n)") + "It uses\n" + block(helper)
    assert graded(task, reply).scores == {"pass@1": 1}


def test_a_program_at_a_limit_is_wrong_and_flagged(own):
    task = own([ROW], scorer={"name": "code", "seconds": 0.5})
    found = graded(task, block("def double(n):\n    while True: pass"))
    assert (found.scores, found.error) == ({"pass@1": 0, "over_limit": 1}, "it took over 0.5 s")


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("def check(candidate):\n    assert candidate(2) == 4", "defines check, and never"),
        ("from solution import double\ndef test_it():\n    assert double(2) == 4", "never calls"),
        ("import unittest\nclass T(unittest.TestCase): ...\nunittest.main()", "defines T"),
        ("if __name__ == '__main__':\n    assert double(2) == 4", "passes with no program"),
        ("print(double(2) == 4)", "asserts nothing"),
        ("", "asserts nothing"),
        ("import absent\nassert double(2) == 4", "No module named 'absent'"),
        ("assert double(2) ==", "not valid Python"),
    ],
)
def test_tests_that_test_nothing_are_refused(own, tests, message):
    with pytest.raises(InputError, match=f"line 2: 'tests' .*{message}"):
        own([ROW, ROW | {"tests": tests}], scorer="code")


def test_an_entry_point_is_given_to_check(own):
    row = ROW | {"tests": "def check(candidate):\n    assert candidate(2) == 4", "name": "double"}
    task = own([row], scorer={"name": "code", "entry_point": "name"}, gold=None)
    assert [graded(task, it).scores["pass@1"] for it in (RIGHT, WRONG)] == [1, 0]


def test_a_reference_solution_that_fails_its_tests_is_reported(own):
    task = own([ROW, ROW | {"answer": WRONG}], scorer="code")
    assert [sample.bad_gold for sample in task.view.samples] == [False, True]


def test_programs_are_not_put_to_a_vote(own):
    with pytest.raises(InputError, match="give the task `repeats`"):
        own([ROW], "self_consistency", scorer="code")


def test_a_run_records_its_sandbox(tmp_path):
    benchmark = definition(tmp_path, [ROW], scorer={"name": "code", "memory_mib": 512})
    spec = job(simulated(args={"reply": block(WRONG)}), benchmarks=[benchmark], methods=[])
    results = ray_eval.run(spec, store=tmp_path, local=True)
    in_force = stored_json(results.run, "run.json")["data"]["mine"]["sandbox"]
    assert (in_force["memory_mib"], in_force["isolation"][:9]) == (512, "Landlock ")
    assert (results.complete, counts(results.results[0])) == (True, {"ok": 1})
    assert list(stored_samples(results.run).error) == ["AssertionError"]


@pytest.fixture
def break_sandbox(tmp_path, monkeypatch):
    def broken():
        monkeypatch.setattr(sandbox.confine, "__file__", str(tmp_path / "absent.py"))
        sandbox.probe.cache_clear()

    return broken


def test_a_sandbox_that_fails_is_an_error_and_no_wrong_answer(task, break_sandbox, tmp_path):
    break_sandbox()
    found = graded(task, block(f"open({str(tmp_path / 'ran')!r}, 'w')\n{RIGHT}"))
    assert (found.status, found.scores, (tmp_path / "ran").exists()) == ("error", {}, False)


def test_with_no_sandbox_nothing_is_generated(real_data, break_sandbox, tmp_path):
    break_sandbox()
    with pytest.raises(InfrastructureError, match="there is no sandbox"):
        ray_eval.run(job(benchmarks=["mbpp"]), store=tmp_path, data=real_data, local=True)
    assert not list(tmp_path.rglob("*.parquet"))
