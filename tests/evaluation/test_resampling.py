"""Permutation p-values against exact enumeration, and intervals against theory."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from limen.evaluation import Options
from limen.evaluation.crossfit.metrics import MAX_UNITS, Bootstrap, swap_test, unit_starts
from limen.evaluation.inference.gain import Reduction
from limen.evaluation.inference.scores import Block
from limen.evaluation.inference.sign_flips import flipped_sums, sign_flip_test, smallest_p_value, strength


def block_of(name, sums, observed=None):
    """Of uncorrelated terms, whose directions are the terms themselves."""
    sums = np.vstack([sums, sums])
    observed = sums.sum(axis=1) if observed is None else np.full(len(sums), observed)
    return Block(name, len(sums) // 2, observed, [sums], Reduction(), np.zeros(0), None)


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
    blocks = [block_of(name, each) for name, each in zip(("lines", "squares"), sums, strict=True)]
    strongest = np.max([strength(each, 0, each.sums[0] @ all_signs(10).T) for each in blocks], axis=0)
    expected = np.mean(strongest >= strongest[0] - 1e-9)  # the first is the observed one
    assert sign_flip_test(blocks, Options()).p_value == pytest.approx(expected)


def test_the_flip_test_of_one_term_equals_scipys():
    sums = np.random.default_rng(0).normal(0.5, 1, (1, 11))
    exact = stats.permutation_test((sums[0],), np.sum, permutation_type="samples", n_resamples=np.inf)
    assert sign_flip_test([block_of("lines", sums)], Options()).p_value == pytest.approx(exact.pvalue)


def test_the_approximate_tail_of_one_term_is_the_normal_one():
    sums = np.random.default_rng(0).standard_normal((1, 500))
    block = block_of("lines", sums, 3 * np.linalg.norm(sums))
    assert 0.7 / 10 ** strength(block, 0, block.observed[:, None])[0] == pytest.approx(2 * stats.norm.sf(3))


@pytest.mark.parametrize(
    ("clusters", "lowest"), [(5, 1 / 16), (10, 1 / 512), (11, 1 / 1000), (5000, 1 / 1000)]
)
def test_an_overwhelming_score_gets_exactly_the_smallest_p_value(clusters, lowest):
    units = np.random.default_rng(0).standard_normal((2, clusters))
    assert smallest_p_value(clusters, 999) == lowest
    assert sign_flip_test([block_of("lines", units, 1e6)], Options(permutations=999)).p_value == lowest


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
