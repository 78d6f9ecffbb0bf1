"""Permutation p-values against exact enumeration, and intervals against theory."""

from itertools import product

import numpy as np
import pytest
from limen.evaluation.resampling import MAX_UNITS, Bootstrap, flipped_sums, swap_test, unit_starts
from limen.evaluation.significance import Scores, Statistics, flip_test
from scipy import stats

from limen.evaluation import Options, smallest_p_value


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
def test_flip_test_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    sums = [rng.normal(0.3, 1, (3, 10)) * [[1], [2], [0.5]], rng.normal(0, 1, (2, 10))]
    shapes = [
        Scores(f"kind {w}", w, each.sum(axis=1), [each]) for w, each in zip((0.8, 0.2), sums, strict=True)
    ]
    tails = [
        Statistics(s.sums[0], 0).log_tail(s.sums[0] @ all_signs(10).T) - np.log(s.weight) for s in shapes
    ]
    strongest = np.min(tails, axis=0)  # the first is the observed one
    assert flip_test(shapes, 0.0, Options()).p_value == pytest.approx(
        np.mean(strongest <= strongest[0] + 1e-9)
    )


def test_the_approximate_tail_of_one_term_is_the_normal_one():
    sums = np.random.default_rng(0).standard_normal((1, 500))
    tail = Statistics(sums, 0).log_tail(np.array([[3 * np.sqrt((sums**2).sum())]]))
    assert np.exp(tail[0]) == pytest.approx(2 * stats.norm.sf(3), rel=0.1)


@pytest.mark.parametrize(
    ("clusters", "lowest"), [(5, 1 / 16), (10, 1 / 512), (11, 1 / 1000), (5000, 1 / 1000)]
)
def test_an_overwhelming_score_gets_exactly_the_smallest_p_value(clusters, lowest):
    units = np.random.default_rng(0).standard_normal((2, clusters))
    assert smallest_p_value(clusters, 999) == lowest
    assert (
        flip_test([Scores("lines", 1, np.array([1e6, 1e6]), [units])], 0.0, Options(permutations=999)).p_value
        == lowest
    )


def test_flipped_sums_have_the_right_covariance_at_any_scale():
    values = np.random.default_rng(0).standard_normal((2, 301)) * 1e-60
    np.testing.assert_allclose(
        np.cov(np.hstack(list(flipped_sums(values, 20_000, 0)))) * 1e120, values @ values.T * 1e120, atol=12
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
