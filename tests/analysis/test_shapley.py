from dataclasses import replace
from itertools import combinations

import pytest

from ray_eval.analysis.derived import ablation_results
from ray_eval.benchmarks.gsm8k import DEMO
from ray_eval.core.cell import Cell, CellName, Grade, Status
from ray_eval.core.generation import Sampling
from ray_eval.core.sample import Problem, Sample
from ray_eval.methods.comat import Comat


def ablation(is_right):
    """`is_right(steps, row)` is None for a row that failed."""
    for steps in (subset for size in range(5) for subset in combinations((1, 2, 3, 4), size)):
        method = Comat(steps=steps)
        cell = Cell(CellName("m", "demo", method.label), DEMO, method, Sampling(1), "", "", ())
        outcomes = [is_right(set(steps), row) for row in range(400)]
        grades = [
            Grade(Status.ERROR) if it is None else Grade(Status.OK, scores={"exact_match": it})
            for it in outcomes
        ]
        yield cell, [(Sample(str(n), Problem("", "", ""), 0), it) for n, it in enumerate(grades)]


def shares(cells):
    return [result for _, rows in ablation_results(list(cells), judged=False) for result in rows]


def test_shares_and_their_paired_intervals():
    def is_right(steps, row):
        """A quarter of the rows need step 1, a quarter 2 and 3, and the rest no step."""
        return [1 in steps, {2, 3} <= steps, True, False][row % 4]

    first, second, third, fourth = shares(ablation(is_right))
    assert (first.method, first.metric, first.primary) == ("comat", "shapley_s1", False)
    assert [first.value, second.value, third.value] == pytest.approx([25, 12.5, 12.5])
    margin = 100 * 1.96 * (0.25 * 0.75 / 400) ** 0.5
    assert (first.ci_low, first.ci_high) == pytest.approx((25 - margin, 25 + margin), abs=0.5)
    # Drawn apart, the cells would give an idle step an interval of some width.
    assert fourth.value == 0
    assert fourth.ci_high == -fourth.ci_low == pytest.approx(100 * 3.84 / (fourth.n + 3.84), 1e-3)


def test_a_row_that_failed_under_one_subset_counts_under_none():
    first, *_ = shares(
        ablation(lambda steps, row: None if (steps, row) == ({2}, 0) else 1 in steps)
    )
    assert (first.value, first.n, first.counts["error"]) == (pytest.approx(100), 399, 1)


def test_fifteen_subsets_give_no_shares():
    assert shares(list(ablation(lambda steps, row: True))[1:]) == []


@pytest.mark.parametrize("limited", [slice(15, 16), slice(0, 15)])
def test_cells_with_other_limits_are_paired_on_the_samples_that_all_have(limited):
    def is_right(steps, row):
        return 1 in steps if row % 2 else 2 in steps

    cells = list(ablation(is_right))
    cells[limited] = [(cell, graded[1::2]) for cell, graded in cells[limited]]
    first, second, *_ = shares(cells)
    assert (first.value, second.value, first.n) == (pytest.approx(100), 0, 200)


def test_a_subset_that_was_sampled_otherwise_gives_no_shares():
    (cell, graded), *rest = ablation(lambda steps, row: True)
    assert shares([(replace(cell, sampling=Sampling(5)), graded), *rest]) == []
