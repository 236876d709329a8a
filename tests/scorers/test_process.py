"""A scorer that hangs, crashes or prints costs no other sample its score."""

import ctypes
import os
import re

import pytest

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.generation import Reply, Sampling
from ray_eval.core.sample import Problem, Sample
from ray_eval.methods import METHODS
from ray_eval.scorers.process import ScorerLimits, ScorerProcess
from tests.support.jobs import gsm8k_with


def grades(mishap, on, rows=6, lost_before=()):
    def score(answer, sample):
        if int(sample.id) in on:
            mishap()
        return {"exact_match": answer == sample.gold}

    benchmark, method = gsm8k_with(score=score), METHODS["cot"]()
    cell = Cell(CellName("m", "b", "cot"), benchmark, method, Sampling(9), "", "", ())
    samples = [Sample(str(n), Problem("?", "", ""), str(n)) for n in range(rows)]
    replies = [[Reply(f"Final Answer: {n}", "stop")] for n in range(rows)]
    terms = ScorerLimits("stream", 5, {(cell.name, str(n)) for n in lost_before})
    graded = ScorerProcess().grade_all(cell, [*zip(samples, replies, strict=True)], terms)
    return [grade.error or grade.scores["exact_match"] for grade in graded]


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (lambda: os._exit(7), "the scorer exited with code 7"),
        (lambda: ctypes.string_at(0), "the scorer was ended by signal 11"),
        # It holds the interpreter's lock, so no thread could stop it.
        (lambda: re.match("(a+)+b", "a" * 99), "the scorer did not finish in 5 s"),
    ],
    ids=["exit", "crash", "hang"],
)
def test_only_the_sample_at_fault_fails(mishap, cause):
    assert grades(mishap, on=[2]) == [1, 1, f"scoring failed: {cause}", 1, 1, 1]


def test_what_a_scorer_prints_is_not_taken_for_a_grade():
    assert grades(lambda: os.write(1, b"noise"), on=[2]) == [1] * 6


def test_a_process_that_dies_once_costs_nothing(tmp_path):
    def once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    assert grades(once, on=[2]) == [1] * 6
    assert (tmp_path / "died").exists()


def test_a_scorer_that_always_dies_is_given_up():
    errors = grades(lambda: os._exit(1), on=range(1000), rows=1000)
    assert len(errors) == 1000
    assert errors[4].startswith("scoring failed")
    assert errors[5].startswith("not tried, after 5 samples on which the scorer exited")


def test_the_next_try_goes_on_past_those_samples():
    assert grades(lambda: os._exit(1), on=range(5), rows=8, lost_before=range(5))[5:] == [1, 1, 1]
