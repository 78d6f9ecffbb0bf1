"""The fitted models against statsmodels, scikit-learn and scipy."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import norm, rankdata, zscore
from sklearn.linear_model import LogisticRegression, Ridge

from limen.evaluation import Options
from limen.evaluation.comparison import Analysis
from limen.evaluation.data.columns import Numeric
from limen.evaluation.data.guards import Notes
from limen.evaluation.data.rows import renumbered
from limen.evaluation.inference.conditional import Regression
from limen.evaluation.regression.basis import Design
from limen.evaluation.regression.penalised import fit
from limen.evaluation.regression.residualise import Residualiser
from limen.evaluation.regression.terms import Terms, _correlation_within

ROWS = 400


@pytest.fixture
def problem():
    """A constant, two lines, five idle terms, and 30 levels."""
    rng = np.random.default_rng(0)
    lines, idle, levels = rng.standard_normal((ROWS, 2)), rng.standard_normal((ROWS, 5)), np.arange(ROWS) % 30
    outcome = rng.random(ROWS) < expit(0.5 + lines @ [2, -1] + rng.standard_normal(30)[levels])
    return Design((np.ones((ROWS, 1)), lines, idle)), levels, outcome.astype(float)


def scikit_learn_fit(design, levels, outcome, penalties, binary):
    scaled = np.hstack(
        [np.hstack(design.blocks) / penalties[:-1] ** 0.5, np.eye(30)[levels] / penalties[-1] ** 0.5]
    )
    if not binary:
        return Ridge(fit_intercept=False).fit(scaled, outcome).predict(scaled)
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    return model.fit(scaled, outcome).decision_function(scaled)


@pytest.mark.parametrize("binary", [True, False])
def test_the_fit_equals_scikit_learn_at_its_penalties_and_shrinks_idle_terms(problem, binary):
    ours = fit(*problem, binary)
    np.testing.assert_allclose(ours.linear, scikit_learn_fit(*problem, ours.penalties, binary), atol=0.03)
    assert ours.penalties[3] > 20 * ours.penalties[1]


def test_a_refit_forgets_the_rows_that_it_starts_from(problem):
    (design, levels, outcome), rows = problem, np.arange(250)
    whole, part = fit(*problem, True), (design.only(rows), levels[rows], outcome[rows])
    reference = scikit_learn_fit(*part, whole.penalties, True)
    np.testing.assert_allclose(whole.refitted(*part).linear, reference, atol=0.03)
    assert np.abs(whole.linear[rows] - reference).max() > 0.3


def test_the_fit_stays_finite_on_separated_classes(problem):
    design, levels, _ = problem
    outcome = (design.blocks[1][:, 0] > 0).astype(float)
    linear = fit(design, levels, outcome, True).linear
    assert np.isfinite(linear).all() and np.mean((linear > 0) == outcome) > 0.98


def test_the_deviance_reduction_nears_the_statsmodels_likelihood_ratio(make_frame, make_table):
    frame = make_frame(4000, effect=0.25)
    table = make_table(frame, candidates=["signal"])
    small, large = (
        sm.Logit(frame["y"], sm.add_constant(frame[names])).fit(disp=0).llf
        for names in (["confidence"], ["confidence", "signal"])
    )
    lines = Regression(table, Terms(table)).blocks[0].reduction
    assert (lines.deviance, lines.noise) == pytest.approx((2 * (large - small), 1), rel=0.08)


def test_the_noise_of_copied_rows_is_their_number(make_frame, make_table):
    frame = make_frame(500).assign(item=np.arange(500))
    table = make_table(frame.loc[frame.index.repeat(4)], candidates=["signal"], cluster="item")
    assert Regression(table, Terms(table)).blocks[0].reduction.noise == pytest.approx(4, rel=0.15)


def test_the_full_predictor_nears_the_statsmodels_fit_of_the_true_model(make_frame, make_table):
    frame = make_frame(6000, effect=1.5)
    table = make_table(frame)
    ours = Analysis(table, Options(permutations=1, repeats=1), Notes()).held_out.full[0]
    inputs = sm.add_constant(frame[["confidence", "signal"]].to_numpy()[table.rows.source])
    reference = inputs @ sm.Logit(table.outcome, inputs).fit(disp=0).params
    assert np.abs(expit(ours) - expit(reference)).mean() < 0.015


def test_normal_scores_equal_scipy():
    values = np.random.default_rng(0).integers(0, 30, 200).astype(float)
    np.testing.assert_allclose(Numeric("x", values).scores, zscore(norm.ppf(rankdata(values) / 201)))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("probe", [False, True])
def test_a_held_out_prediction_uses_no_held_out_outcome(make_frame, make_table, continuous, probe):
    frame = make_frame(effect=1, continuous=continuous)
    frame["state"] = list(frame[["signal", "noise"]].to_numpy())
    table = make_table(frame, controls=["family"], **{"candidates": ["state"]} if probe else {})
    train, held_out = np.split(np.arange(ROWS), [300])

    def predictions(changed):
        outcome = table.outcome.copy()
        outcome[changed] = 1 - outcome[changed]
        changed = replace(table, outcome=outcome, confirmation=np.arange(ROWS) >= 300)
        found = Analysis(changed, Options(permutations=1), Notes()).held_out
        return np.hstack([found.baseline, found.full])

    np.testing.assert_array_equal(predictions([]), predictions(held_out))
    assert not np.allclose(predictions([]), predictions(train[:5]))


def test_fixed_effects_equal_least_squares_on_indicators():
    rng = np.random.default_rng(0)
    codes, values, exact = rng.integers(0, [[40], [5]], (2, 150)), *rng.normal(size=(2, 150, 2))
    residualiser = Residualiser(Design((np.ones((150, 1)),)), [renumbered(each) for each in codes], exact)
    columns = np.hstack([*(np.eye(40)[each] for each in codes), exact])
    expected = values - columns @ np.linalg.lstsq(columns, values)[0]
    np.testing.assert_allclose(residualiser(values), expected, atol=1e-5)


def test_residualising_removes_what_the_basis_explains_and_keeps_the_rest(problem):
    design, noise = problem[0], np.random.default_rng(1).standard_normal((ROWS, 1))
    residualiser = Residualiser(design, [], np.zeros((ROWS, 0)))
    assert residualiser(design.blocks[2][:, :1] - design.blocks[1][:, :1]).std() < 1e-3
    assert np.corrcoef(residualiser(noise)[:, 0], noise[:, 0])[0, 1] > 0.99


@pytest.mark.parametrize(("size", "expected"), [(1, 0), (4, 0.5)])
def test_the_correlation_within_clusters_does_not_rest_on_rounding(size, expected):
    """The clusters of a confirmation split have gaps in their codes."""
    rng, cluster = np.random.default_rng(0), np.arange(2000) // size
    for _ in range(50):
        lines = np.asfortranarray(rng.standard_normal((2000, 6)) + rng.standard_normal((2000, 6))[cluster])
        assert _correlation_within(2 * cluster, lines) == pytest.approx(expected, abs=0.04)
