"""The paired tests, intervals and corrections, against scipy, statsmodels and simulation."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from perf import nights
from perf.outcomes import Design, drawn, pairs_of
from ray_eval.analysis.measuring import measure
from ray_eval.analysis.paired import (
    Counts,
    adjusted,
    change_of,
    interval,
    mean_of,
    p_value,
    shifts_of,
)


def changed(design, counts):
    return change_of(design.metric, counts, shifts_of(design.metric, counts))


def p_of(shifts):
    return p_value(np.array(shifts, float), sum(shifts))


@given(st.integers(0, 300), st.integers(0, 300))
def test_flips_of_single_rows_get_mcnemars_exact_test(gained, lost):
    expected = mcnemar([[5, gained], [lost, 5]], exact=True).pvalue
    assert p_of([1e-3] * gained + [-1e-3] * lost + [0] * 10) == pytest.approx(expected, rel=1e-9)


@given(
    st.lists(st.sampled_from([-3, -1, -2 / 3, -0.5, -1 / 3, 1 / 3, 1, 2]), min_size=2, max_size=12)
)
def test_resampling_agrees_with_trying_every_swap(shifts):
    expected = stats.permutation_test(
        [np.rint(np.multiply(shifts, 6))], np.sum, permutation_type="samples", n_resamples=np.inf
    )
    assert p_of(shifts) == pytest.approx(expected.pvalue, rel=0.1)


@pytest.mark.parametrize("lost", [(230, 110), (260, 130), (320, 170), (400, 200)])
def test_p_values_stay_accurate_far_below_any_corrected_level(lost):
    """Of 400 clusters that move by one row and 200 by two, that many move down."""
    against = 400 - lost[0] + 2 * (200 - lost[1])
    doubles = np.arange(201)
    tail = stats.binom.pmf(doubles, 200, 0.5) @ stats.binom.cdf(against - 2 * doubles, 400, 0.5)
    shifts = [-1] * lost[0] + [1] * (400 - lost[0]) + [-2] * lost[1] + [2] * (200 - lost[1])
    assert p_of(shifts) == pytest.approx(2 * tail, rel=0.2, abs=0)
    assert p_of(shifts) == p_of(shifts[::-1])


def test_macro_f1_agrees_with_scipys_permutation_test_and_bootstrap():
    design = Design(700, "macro_f1", lost=0.07, gained=0.04)
    counts = drawn(design, np.random.default_rng(3))
    both = np.hstack([counts.base, counts.candidate])

    def delta(base, candidate):
        sums = np.stack([both[:, rows].sum(axis=1) for rows in (base, candidate)], axis=1)
        return np.diff(counts.value(design.metric, sums))[0]

    sides, options = np.arange(1400).reshape(2, 700), {"n_resamples": 4000, "rng": 0}
    test = stats.permutation_test(sides, delta, permutation_type="samples", **options)
    spread = stats.bootstrap(sides, delta, paired=True, method="percentile", **options)
    [found] = (it.comparison for it in measure(pairs_of(design, counts), subsets=False))
    assert 0.01 < test.pvalue < 0.5
    assert (found.delta, found.p) == (
        pytest.approx(test.statistic),
        pytest.approx(test.pvalue, 0.2),
    )
    assert (found.ci_low, found.ci_high) == pytest.approx(spread.confidence_interval, abs=0.003)


def test_a_clustered_interval_agrees_with_statsmodels():
    design = Design(3000, cluster=5, lost=0.1)
    counts = drawn(design, np.random.default_rng(0))
    fit = sm.OLS(counts.candidate[1] - counts.base[1], np.ones(3000)).fit(
        cov_type="cluster", cov_kwds={"groups": counts.clusters}, use_t=True
    )
    assert interval(changed(design, counts)) == pytest.approx(fit.conf_int()[0], abs=0.0006)


def test_copies_of_a_sample_add_no_certainty():
    design = Design(200, lost=0.1)
    once = drawn(design, np.random.default_rng(0))
    copies = Counts(
        once.names, *(np.tile(it, 5) for it in (once.base, once.candidate, once.clusters))
    )
    single = changed(design, once)
    for change in (changed(design, copies), mean_of([single] * 3, [1, 2, 3])):
        assert p_value(change.shifts, change.delta) == p_value(single.shifts, single.delta)
        assert interval(change) == pytest.approx(interval(single))


@pytest.mark.parametrize("kind", ["accuracy", "overlap", "macro_f1"])
def test_exchanging_the_sides_only_turns_the_sign(kind):
    design = Design(300, kind, lost=0.1, cluster=3)
    counts = drawn(design, np.random.default_rng(1))
    turned = replace(counts, base=counts.candidate, candidate=counts.base)
    one, other = (
        measure(pairs_of(design, it), subsets=False)[0].comparison for it in (counts, turned)
    )
    assert (one.p, one.gained, one.lost) == (other.p, other.lost, other.gained)
    assert (one.delta, one.ci_low) == pytest.approx((-other.delta, -other.ci_high))


@given(st.lists(st.floats(0, 1) | st.sampled_from([0.001, 0.01]), min_size=1, max_size=30))
def test_benjamini_hochberg_agrees_with_scipy(p):
    assert adjusted(np.array(p), "bh") == pytest.approx(stats.false_discovery_control(p))


def test_holm_agrees_with_statsmodels():
    p = np.random.default_rng(0).beta(0.1, 1, 108).round(4)
    assert adjusted(p, "holm") == pytest.approx(multipletests(p, method="holm")[1])


@pytest.mark.parametrize("name", nights.COVERED)
def test_intervals_hold_the_truth(name):
    assert nights.coverage(nights.COVERED[name], trials=1500) >= 0.92


def test_a_results_own_interval_holds_the_truth_for_rare_clusters():
    assert nights.coverage(Design(300, lost=0.02, kept=0, cluster=5), 200, single=True) >= 0.92


def test_a_detectable_drop_is_detected_about_four_times_in_five():
    assert nights.power(nights.GSM8K, 0.05 / 108, trials=400) == pytest.approx(0.8, abs=0.06)


def test_quiet_nights_pass_and_a_drop_does_not():
    """A short form of `perf.nights`, with cells that are quick to test."""
    benchmarks = [nights.GSM8K, *[Design(400)] * 4, Design(200, cluster=4)]
    played = [nights.alarms(seed, benchmarks) for seed in range(100)]
    count = {name: sum(it[name] for it in played) for name in played[0]}
    assert max(count["no change, Holm"], count["no change, Benjamini-Hochberg"]) <= 5
    assert count["no change, uncorrected"] >= 25
    assert count["one cell loses 7.5% and gains 2.5%"] >= 95
