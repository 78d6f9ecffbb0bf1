import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import calibration_curve

from limen.evaluation.crossfit.metrics import Bootstrap, paired_scores

ROWS = 500


@pytest.fixture(scope="module")
def predictions():
    rng = np.random.default_rng(0)
    weak, extra = rng.standard_normal((2, ROWS))
    return (rng.random(ROWS) < expit(weak + extra)).astype(float), weak, weak + extra


def scored(outcome, baseline, full, binary=True, folds=None):
    return paired_scores(
        outcome,
        baseline[None],
        full[None],
        folds or [[np.arange(ROWS)]],
        binary,
        Bootstrap(np.arange(ROWS) // 5, 0),
    )


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
        ("auroc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ],
)
def test_binary_scores_equal_scikit_learn_with_and_without_ties(predictions, name, reference):
    outcome, baseline, full = predictions
    score = scored(outcome, baseline.round(), full)[0][name]
    assert score["baseline"] == pytest.approx(reference(outcome, expit(baseline.round())))
    assert score["full"] == pytest.approx(reference(outcome, expit(full)))
    assert score["interval"][0] < score["full"] - score["baseline"] < score["interval"][1]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("squared_error", metrics.mean_squared_error),
        ("r2", metrics.r2_score),
        ("mae", metrics.mean_absolute_error),
    ],
)
def test_continuous_scores_equal_scikit_learn(predictions, name, reference):
    _, baseline, outcome = predictions
    scores, curves = scored(outcome, baseline, outcome / 2, binary=False)
    assert scores[name]["baseline"] == pytest.approx(reference(outcome, baseline))
    assert scores[name]["full"] == pytest.approx(reference(outcome, outcome / 2))
    assert curves == {}


def test_prediction_rejection_ratio_follows_its_definition(predictions):
    outcome, baseline, _ = predictions

    def area(confidence):
        return np.mean([outcome[np.argsort(-confidence)[:kept]].mean() for kept in range(1, ROWS + 1)])

    score = scored(outcome, baseline, outcome)[0]["prediction_rejection_ratio"]
    assert score["baseline"] == pytest.approx(
        (area(baseline) - outcome.mean()) / (area(outcome) - outcome.mean())
    )
    assert scored(outcome, np.zeros(ROWS), outcome + np.arange(ROWS) / 1e4)[0]["prediction_rejection_ratio"][
        "difference"
    ] == pytest.approx(1)


def test_calibration_equals_scikit_learn(predictions):
    outcome, baseline, _ = predictions
    scores, curves = scored(*predictions)
    seen, predicted = calibration_curve(outcome, expit(baseline), n_bins=10, strategy="quantile")
    np.testing.assert_allclose(curves["calibration"]["baseline"]["x"], predicted)
    np.testing.assert_allclose(curves["calibration"]["baseline"]["y"], seen)
    assert scores["calibration_error"]["baseline"] == pytest.approx(np.abs(seen - predicted).mean())


def test_roc_curve_encloses_the_auroc(predictions):
    scores, curves = scored(*predictions)
    curve = curves["roc"]["full"]
    assert len(curve["x"]) <= 100
    assert metrics.auc(curve["x"], curve["y"]) == pytest.approx(scores["auroc"]["full"], abs=0.003)


def test_auroc_interval_matches_a_plain_cluster_bootstrap(predictions):
    outcome, baseline, full = predictions
    draws = []
    for counts in Bootstrap(np.arange(ROWS) // 5, 0).counts[:300]:
        before, after = (
            metrics.roc_auc_score(outcome, x, sample_weight=np.repeat(counts, 5)) for x in (baseline, full)
        )
        draws.append(after - before)
    ours = scored(*predictions)[0]["auroc"]["interval"]
    np.testing.assert_allclose(ours, np.quantile(draws, [0.025, 0.975]), atol=0.008)


def test_rankings_are_made_within_folds(predictions):
    outcome, baseline, _ = predictions
    tied, folds = np.sign(baseline), np.array_split(np.arange(ROWS), 5)
    shifted = tied + np.repeat([0.3, -3, 0.1, 2, 0], ROWS // 5)  # as each fold's own fit would
    score = scored(outcome, tied, shifted, folds=[folds])[0]["auroc"]
    reference = np.mean([metrics.roc_auc_score(outcome[rows], tied[rows]) for rows in folds])
    assert (score["baseline"], score["full"]) == pytest.approx((reference, reference))
    assert score["interval"] == pytest.approx((0, 0))
