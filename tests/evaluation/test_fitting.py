"""The fitted models against statsmodels, scikit-learn and scipy."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from limen.evaluation.baseline import Baseline
from limen.evaluation.basis import SPLINE_REACH, cubic_splines
from limen.evaluation.contest import Contest
from limen.evaluation.level_means import LevelMeans
from limen.evaluation.predictors import BASELINE, FULL
from limen.evaluation.ridge import Projector, choose_ridge, fit_ridge
from limen.evaluation.terms import unit_sums
from scipy.interpolate import BSpline
from scipy.special import expit
from scipy.stats import norm, rankdata, zscore
from sklearn.linear_model import LogisticRegression, Ridge

from limen.evaluation.crossfit.splits import Splits, grouped_folds
from limen.evaluation.data.columns import Category, Numeric


def regression(seed=0, rows=300):
    rng = np.random.default_rng(seed)
    terms = np.vstack([np.ones(rows), rng.standard_normal((4, rows))])
    return terms, (rng.random(rows) < expit([0.5, 2, -1, 0, 0.3] @ terms)).astype(float)


def test_unpenalised_logistic_fit_equals_statsmodels():
    terms, outcome = regression()
    ours = fit_ridge(terms, outcome, np.zeros(5), True, np.zeros(5))
    np.testing.assert_allclose(ours, sm.Logit(outcome, terms.T).fit(disp=0).params, atol=2e-4)


@pytest.mark.parametrize("binary", [True, False])
def test_ridge_fit_equals_scikit_learn(binary):
    terms, outcome = regression()
    model = LogisticRegression(C=1 / 7, tol=1e-10) if binary else Ridge(alpha=7)
    model.fit(terms[1:].T, outcome)
    ours = fit_ridge(terms, outcome, np.array([0, 7, 7, 7, 7.0]), binary, np.zeros(5))
    np.testing.assert_allclose(ours, np.append(model.intercept_, model.coef_), atol=2e-4)


def test_fit_converges_on_separated_classes_from_a_bad_start():
    terms, _ = regression()
    outcome, ridge = (terms[1] > 0).astype(float), np.full(5, 0.01)
    ours = fit_ridge(terms, outcome, ridge, True, np.full(5, -5.0))
    reference = LogisticRegression(C=100, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    np.testing.assert_allclose(ours, reference.fit(terms.T, outcome).coef_[0], atol=0.01)


def test_baseline_is_the_scikit_learn_fit_on_its_basis(make_frame, make_table):
    table = make_table(make_frame(), controls=["family"])
    fit = Baseline(table, table.given, np.arange(400))
    scaled = (fit.terms / np.sqrt(fit.ridge)[:, None])[1:].T  # makes every term's penalty 1
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(scaled, table.outcome)
    np.testing.assert_allclose(fit.linear, reference.decision_function(scaled), atol=2e-3)


def test_full_predictor_is_the_baseline_when_the_new_terms_are_empty(make_frame, make_table):
    table = make_table(make_frame(), controls=["family"])
    fit = Baseline(table, table.given, np.arange(300), np.arange(300, 400))
    np.testing.assert_allclose(fit.with_terms([np.zeros((2, 400))]), fit.linear, atol=1e-3)


def test_full_predictor_nears_the_statsmodels_fit_of_the_true_model(make_frame, make_table):
    frame = make_frame(6000, effect=1.5)
    table = make_table(frame)
    rows = np.arange(6000)
    ours = Contest(table, table.given, Splits("", rows, grouped_folds(table, 5, 1, 0))).predictions
    inputs = sm.add_constant(frame[["confidence", "signal"]].to_numpy()[table.rows.source])
    reference = inputs @ sm.Logit(table.outcome, inputs).fit(disp=0).params
    assert np.abs(expit(ours[FULL]) - expit(reference)).mean() < 0.015


def test_normal_scores_equal_scipy_and_ignore_held_out_values():
    values = np.random.default_rng(0).integers(0, 30, 200).astype(float)
    scores = Numeric("x", values).normal_scores(np.arange(200), 150)
    np.testing.assert_allclose(scores[:150], zscore(norm.ppf(rankdata(values[:150]) / 151)))
    values[199] = 1e9
    moved = Numeric("x", values).normal_scores(np.arange(200), 150)
    np.testing.assert_allclose(moved[:199], scores[:199])
    assert scores.max() <= moved[199] < 4


def test_splines_equal_scipy():
    scores, ours = np.linspace(-SPLINE_REACH, SPLINE_REACH, 101), np.zeros((8, 101))
    cubic_splines(scores, ours)
    knots = np.arange(-3, 9) * 2 * SPLINE_REACH / 5 - SPLINE_REACH
    np.testing.assert_allclose(ours.T, BSpline.design_matrix(scores, knots, 3).toarray(), atol=1e-12)


def test_projection_off_free_terms_equals_weighted_least_squares():
    terms, outcome = regression()
    weights = np.random.default_rng(1).uniform(0.05, 0.25, 300)
    ours = Projector(terms, 5, weights).residuals(terms, outcome[None], np.arange(300))[0]
    np.testing.assert_allclose(ours, sm.WLS(outcome, terms.T, weights).fit().resid, atol=1e-5)


def test_projection_removes_what_the_flexible_terms_explain():
    terms, _ = regression()
    assert (
        Projector(terms, 1, np.ones(300)).residuals(terms, (terms[2] - terms[3])[None], np.arange(300)).std()
        < 1e-3
    )


def test_ridge_choice_is_not_fooled_by_copies_within_a_cluster():
    rng = np.random.default_rng(0)
    terms, residual = np.repeat(rng.standard_normal((20, 60)), 10, axis=1), np.repeat(rng.normal(size=60), 10)
    curvatures, vectors = np.linalg.eigh(terms @ terms.T)
    by_row, by_cluster = (
        choose_ridge(curvatures, vectors.T @ unit_sums(terms, residual, starts), np.ones(600), residual)
        for starts in (np.arange(600), np.arange(0, 600, 10))
    )
    assert by_cluster > 20 * by_row


@pytest.mark.parametrize("continuous", [False, True])
def test_a_held_out_prediction_uses_no_other_held_out_row(make_frame, make_table, continuous):
    table = make_table(make_frame(effect=1, continuous=continuous), controls=["family"])
    splits = Splits("", np.arange(300, 400), [[(np.arange(300), np.arange(300, 400))]])

    def spoilt(column):
        return Numeric(column.name, np.where(np.arange(400) >= 350, 50 + column.values, column.values))

    other = replace(
        table,
        outcome=np.where(np.arange(400) >= 300, 1 - table.outcome, table.outcome),
        given=replace(table.given, numeric=tuple(map(spoilt, table.given.numeric))),
        candidates=tuple(map(spoilt, table.candidates)),
    )
    before, after = (Contest(t, t.given, splits).predictions for t in (table, other))
    for name in (BASELINE, FULL):
        np.testing.assert_allclose(before[name][0, :50], after[name][0, :50], atol=1e-9)
        assert not np.allclose(before[name][0, 50:], after[name][0, 50:])


def test_level_means_equal_weighted_least_squares_on_indicators():
    rng = np.random.default_rng(0)
    codes, weights, values = (
        rng.integers(0, [[40], [5]], (2, 150)),
        rng.uniform(0.1, 1, 150),
        rng.normal(size=150),
    )
    categories = [Category.ranked("c", each, list(map(str, range(40))), 3) for each in codes]
    indicators = np.hstack([np.eye(40)[each] for each in codes])
    fitted = indicators @ np.linalg.lstsq(indicators * weights[:, None] ** 0.5, values * weights**0.5)[0]
    np.testing.assert_allclose(
        LevelMeans(categories, weights).removed(values[None])[0], values - fitted, atol=1e-5
    )
