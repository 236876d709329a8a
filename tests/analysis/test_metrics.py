import numpy as np
import pytest
from scipy import stats

from ray_eval.analysis.summary import estimates, summarise
from ray_eval.core.cell import CellName, Grade, Status
from ray_eval.core.sample import Problem, Sample
from ray_eval.core.scorer import Metric
from tests.support.jobs import counts

RIGHT = Metric("right", right_or_wrong=True, primary=True)


def estimate(metric, scores, clusters):
    return next(estimates([metric], scores, clusters))


@pytest.mark.parametrize(("right", "n"), [(0, 8), (8, 8), (1, 49), (742, 1319)])
def test_independent_rows_get_wilsons_interval(right, n):
    scores = [{"right": float(i < right)} for i in range(n)]
    expected = stats.binomtest(right, n).proportion_ci(method="wilson")
    assert estimate(RIGHT, scores, [""] * n) == pytest.approx((right / n, *expected))


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    scores = [{"right": float(i < 400)} for i in range(1000)]
    _, *interval = estimate(RIGHT, scores, [str(i // 10) for i in range(1000)])
    assert interval == pytest.approx(
        stats.binomtest(40, 100).proportion_ci(method="wilson"), abs=0.015
    )


def test_clusters_that_are_all_right_leave_doubt():
    _, low, high = estimate(RIGHT, [{"right": 1.0}] * 40, list("abcd") * 10)
    assert (low, high) == pytest.approx(stats.binomtest(4, 4).proportion_ci(method="wilson"))


def test_resamples_that_all_agree_leave_doubt():
    found = estimate(Metric("f1", unit="fraction"), [{"f1": 0}] * 6, [""] * 6)
    assert found == pytest.approx((0, *stats.binomtest(0, 6).proportion_ci(method="wilson")))


def test_a_corpus_level_metric_agrees_with_scipys_bootstrap():
    def f1(hits, misses, axis=-1):
        return 2 * hits.sum(axis) / (2 * hits.sum(axis) + misses.sum(axis))

    hits, misses = np.random.default_rng(1).poisson(2, (2, 300))
    metric = Metric("f1", lambda s: 2 * s["hits"] / (2 * s["hits"] + s["misses"]), "fraction")
    scores = [{"hits": a, "misses": b} for a, b in zip(hits, misses, strict=True)]
    expected = stats.bootstrap((hits, misses), f1, paired=True, method="percentile", rng=0)
    found = estimate(metric, scores, [""] * 300)
    assert found == pytest.approx((f1(hits, misses), *expected.confidence_interval), abs=0.003)
    assert found == estimate(metric, scores, [""] * 300)


def test_the_models_failures_stay_in_n_and_ours_do_not():
    grades = [
        ("a", Grade(Status.OK, scores={"right": 1})),
        ("a", Grade(Status.TRUNCATED, scores={"right": 0})),
        ("b", Grade(Status.ERROR)),
    ]
    graded = [(Sample("", Problem("", "", ""), 0, subset), grade) for subset, grade in grades]
    results = summarise(CellName("m", "b", "x"), [RIGHT], (), graded)
    assert [(row.subset, row.value, row.n, counts(row)) for row in results] == [
        ("all", 50, 2, {"ok": 1, "truncated": 1, "error": 1}),
        ("a", 50, 2, {"ok": 1, "truncated": 1}),
        ("b", None, 0, {"error": 1}),
    ]


@pytest.mark.parametrize("formula", ["errors / n", "1 - errors / n"])
def test_a_formula_that_leaves_the_usual_range_is_within_its_interval(formula):
    scores = [{"errors": 1 + number % 4} for number in range(40)]
    [(value, low, high)] = estimates([Metric("m", formula)], scores, [""] * 40)
    assert value in (2.5, -1.5)
    assert value - 0.6 < low < value - 0.2 < value + 0.2 < high < value + 0.6
