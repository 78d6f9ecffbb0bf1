"""The Gaussian process against scikit-learn and finite differences, and what it does to a verdict."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

from limen.evaluation import compare
from limen.evaluation.regression.nuisance import GaussianProcess, deviance, deviance_of_noise

ROWS = 200
EVERY_ROW = np.arange(ROWS)


@pytest.fixture
def inputs():
    return np.random.default_rng(0).standard_normal((2, ROWS))


@pytest.fixture
def target(inputs):
    return np.sin(2 * inputs[0]) * inputs[1] + np.random.default_rng(1).normal(0, 0.5, ROWS)


def test_a_held_out_prediction_equals_scikit_learn_without_the_cluster(inputs, target, monkeypatch):
    smooth, rough, weights = 2.0, 0.5, np.array([0.8, 0.3])
    monkeypatch.setattr(GaussianProcess, "_tune", lambda *_: (np.log([smooth, rough, 1e-9, *weights]), 99))
    ours = GaussianProcess(inputs, [], EVERY_ROW // 10).held_out(target)
    kernel = smooth * RBF((2 * weights) ** -0.5) + rough * Matern(weights**-0.5, nu=0.5)
    reference = GaussianProcessRegressor(kernel, alpha=1, optimizer=None).fit(inputs.T[10:], target[10:])
    np.testing.assert_allclose(ours[:10], reference.predict(inputs.T[:10]), atol=0.01)


def test_the_gradient_equals_finite_differences(inputs, target):
    smoother = GaussianProcess(inputs, [EVERY_ROW % 3], EVERY_ROW // 4)
    blocks = [smoother.block(rows) for rows in np.split(EVERY_ROW, 2)]
    parameters = np.log([2, 0.5, 0.3, 0.8, 0.3, 0.6])
    steps = 0.02 * np.eye(len(parameters))
    above, below = (
        [deviance(parameters + sign * step, blocks, target)[0] for step in steps] for sign in (1, -1)
    )
    differences = np.subtract(above, below) / 0.04
    np.testing.assert_allclose(deviance(parameters, blocks, target)[1], differences, atol=0.05)


def test_the_deviance_of_noise_equals_a_normal_likelihood(inputs):
    rng, cluster = np.random.default_rng(2), EVERY_ROW // 4
    target = rng.standard_normal(50)[cluster] + rng.standard_normal(ROWS)
    same = cluster[:, None] == cluster
    best = max(
        multivariate_normal(cov=noise * (np.eye(ROWS) + share * same)).logpdf(target)
        for noise in (0.9, 1.0, 1.1)
        for share in (0.7, 0.85, 1.0, 1.2)
    )
    ours = deviance_of_noise([GaussianProcess(inputs, [], cluster).block(EVERY_ROW)], target)
    assert ours == pytest.approx(-2 * best - ROWS * (1 + np.log(2 * np.pi)), abs=0.5)


@pytest.mark.parametrize("rows", [600, 2500])
def test_a_surface_that_differs_by_level_is_learned(rows):
    rng = np.random.default_rng(3)
    inputs, level = rng.standard_normal((3, rows)), rng.integers(0, 2, rows)
    truth = np.sin(2 * inputs[0] + 3 * level) * np.tanh(inputs[1])
    predicted = GaussianProcess(inputs, [level], np.arange(rows)).held_out(truth + rng.normal(0, 0.5, rows))
    assert np.corrcoef(predicted, truth)[0, 1] > 0.85


def test_noise_that_clusters_share_is_no_evidence_of_a_function():
    rng, cluster = np.random.default_rng(4), np.arange(300) // 6
    inputs, shared = rng.standard_normal((2, 50))[:, cluster], rng.standard_normal(50)[cluster]
    target = shared + rng.normal(0, 0.3, 300)
    assert GaussianProcess(inputs, [], cluster).held_out(target) is None
    assert GaussianProcess(inputs, [], np.arange(300)).held_out(target) is not None


@pytest.fixture
def with_surface(make_frame):
    """`signal` is a function of confidence and length, which the outcome follows, plus a part of its own."""

    def make(shape, effect, size=1):
        frame, rng = make_frame(2000), np.random.default_rng(5)
        frame["u"], frame["v"], own = rng.standard_normal((3, 2000))
        product = frame["confidence"] * frame["u"]
        hidden = product * frame["v"] if shape == "product" else 1.5 * np.sign(product)
        hidden *= size
        return frame.assign(signal=hidden + 0.5 * own, y=rng.random(2000) < expit(hidden + effect * own))

    return make


@pytest.mark.parametrize("shape", ["product", "corner"])
def test_a_held_out_gain_that_only_mends_the_baseline_is_no_finding(with_surface, quick, shape):
    result = compare(with_surface(shape, 0), **quick, controls=["u", "v"])
    assert result.relative_gain > 0.03
    assert result.p_value > 0.05 and result.population_interval[0] == 0
    [safeguard] = result.safeguards
    assert (safeguard.name, safeguard.columns, safeguard.p_value_without) == (
        "nuisance fit",
        ("signal",),
        0.001,
    )
    assert "A safeguard decided this: “signal”" in " ".join(str(result).split())


@pytest.mark.parametrize("shape", ["product", "corner"])
def test_a_real_effect_is_found_beside_a_lesser_surface(with_surface, quick, shape):
    assert compare(with_surface(shape, 0.7, size=0.25), **quick, controls=["u", "v"]).verdict == "useful"
