"""Permutation p-values against exact enumeration, and intervals and bounds against theory."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from limen.evaluation import Options, smallest_p_value
from limen.evaluation.conditional import gain_bound, score_test
from limen.evaluation.resampling import MAX_UNITS, Bootstrap, flipped_sums, swap_test, unit_starts


def all_signs(count):
    return np.array(list(product((1, -1), repeat=count)))


@pytest.mark.parametrize("seed", range(3))
def test_swap_test_equals_scipys_exact_test(seed):
    differences = np.random.default_rng(seed).normal(0.4, 1, 30)
    exact = stats.permutation_test(
        (differences.reshape(10, 3).sum(axis=1),), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    p, null = swap_test(differences, np.arange(0, 30, 3), 9999, 0)
    assert p == pytest.approx(exact.pvalue)
    assert len(null) == 2**9 - 1


def test_sampled_swap_test_is_within_monte_carlo_error_of_enumeration():
    differences = np.random.default_rng(1).normal(0.2, 1, 17)
    exact = np.mean(np.abs(all_signs(17) @ differences) >= abs(differences.sum()) - 1e-12)
    p, null = swap_test(differences, np.arange(17), 9999, 0)
    assert len(null) == 9999
    assert abs(p - exact) < 4 * np.sqrt(exact * (1 - exact) / 9999)


def test_a_rise_in_loss_is_never_significant():
    assert swap_test(np.full(30, -1.0), np.arange(30), 999, 0)[0] == 1
    assert swap_test(np.full(30, 1.0), np.arange(30), 999, 0)[0] == 1 / 1000


@pytest.mark.parametrize("seed", range(4))
def test_score_test_equals_enumeration(seed):
    units = np.random.default_rng(seed).normal(0.3, 1, (3, 10)) * [[1], [2], [0.5]]
    variance = units @ units.T
    inverse = np.linalg.inv(variance + np.diag(variance).mean() / 2 * np.eye(3))
    sums = all_signs(10) @ units.T  # the first is the observed one
    statistics = [[u @ inverse @ u for u in sums], (sums**2 / np.diag(variance)).max(axis=1)]
    p_values = [[np.mean(np.array(s) >= value - 1e-9) for value in s] for s in statistics]
    ranked = [sorted(pair) for pair in zip(*p_values, strict=True)]
    exact = np.mean([pair <= ranked[0] for pair in ranked])
    assert score_test(units.sum(axis=1), units, 0.0, Options())[0] == pytest.approx(exact)


@pytest.mark.parametrize(
    ("clusters", "lowest"), [(5, 1 / 16), (10, 1 / 512), (11, 1 / 1000), (5000, 1 / 1000)]
)
def test_an_overwhelming_score_gets_exactly_the_smallest_p_value(clusters, lowest):
    units = np.random.default_rng(0).standard_normal((2, clusters))
    assert smallest_p_value(clusters, 999) == lowest
    assert score_test(np.array([1e6, 1e6]), units, 0.0, Options(permutations=999))[0] == lowest


def test_flipped_sums_have_the_right_covariance_at_any_scale():
    values = np.random.default_rng(0).standard_normal((2, 301)) * 1e-60
    np.testing.assert_allclose(
        np.cov(flipped_sums(values, 20_000, 0)) * 1e120, values @ values.T * 1e120, atol=12
    )


def test_merged_units_split_no_cluster():
    cluster = np.repeat(np.arange(10_000), 3)
    starts = unit_starts(cluster)
    assert len(np.unique(starts)) == MAX_UNITS
    assert starts[0] == 0
    assert (starts % 3 == 0).all()


@pytest.mark.parametrize("clusters", [12, 200])
def test_bootstrap_interval_nears_the_t_interval_of_cluster_means(clusters):
    means = np.random.default_rng(0).standard_normal(clusters)
    bootstrap = Bootstrap(np.repeat(np.arange(clusters), 10), 0)
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    ours = bootstrap.interval(bootstrap.means(np.repeat(means, 10)))
    np.testing.assert_allclose(ours, (low, high), atol=0.08 * (high - low))


def test_gain_bound_inverts_the_noncentral_chi_square():
    curvature = np.diag([4.0, 9.0, 1.0])
    bound, freedom, scale = gain_bound(np.array([8.0, 6.0, 2.0]), np.sqrt(2 * curvature), curvature, 0)
    assert (freedom, scale) == pytest.approx((3, 2))
    assert stats.ncx2.cdf((16 + 4 + 4) / 2, 3, bound / 2) == pytest.approx(0.05)


def test_a_lucky_zero_score_does_not_bound_the_gain_at_zero():
    assert gain_bound(np.zeros(3), np.eye(3), np.eye(3), 0)[0] > 5
