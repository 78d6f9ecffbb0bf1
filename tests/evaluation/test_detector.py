"""A detector predicts new rows about as well as the truth, and as well after it is saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import limen
from limen.errors import DataError, StorageError
from tests.helpers import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
STORED = Path(__file__).parents[1] / "stored" / "detector-1"


def table(rows, seed):
    rng = np.random.default_rng(seed)
    sure, signal, hidden = rng.standard_normal((3, rows))
    family, word = rng.choice(list("abc"), rows), rng.choice(["red fox", "old lamp", "north river"], rows)
    states = rng.standard_normal((rows, 2, 12)) * np.linspace(0.1, 30, 12) + 5
    states[:, 1, 0] += hidden + 2 * sure
    base = sure + (family == "a") + 1.5 * (word == "red fox")
    odds = {"signal": base + signal**2 - 1 + 0.7 * signal * (family == "b"), "state": base + 1.5 * hidden}
    frame = pd.DataFrame({"sure": np.exp(sure), "signal": signal, "family": family, "state": list(states)})
    frame["words"], frame["kind"] = [f"{each} {number % 7}" for number, each in enumerate(word)], word
    for name, each in odds.items():
        frame[f"p_{name}"], frame[f"y_{name}"] = expit(each), rng.random(rows) < expit(each)
    return frame.assign(amount=100 + 20 * (odds["signal"] + rng.standard_normal(rows)))


@pytest.mark.parametrize(
    ("truth", "roles"),
    [
        ("signal", {"candidates": ["signal"], "controls": ["family", "kind"]}),
        ("signal", {"candidates": ["signal"], "controls": ["family"], "text": ["words"]}),
        ("state", {"candidates": ["state"], "controls": ["family", "kind"]}),
        ("state", {"candidates": ["signal"], "baselines": ["sure", "state"], "controls": ["family", "kind"]}),
    ],
)
def test_new_rows_are_predicted_nearly_as_by_the_truth(truth, roles, tmp_path):
    fitted_on, new = table(1200, 0), table(3000, 1)
    detector = limen.compare(
        fitted_on, outcome=f"y_{truth}", **{"baselines": ["sure"]} | roles, **QUICK
    ).detector()
    predicted = detector.predict(new[detector.columns])
    assert log_loss(new[f"y_{truth}"], predicted) < 1.1 * log_loss(new[f"y_{truth}"], new[f"p_{truth}"])
    assert detector.layers == ({"state": 1} if truth == "state" else {})
    detector.save(tmp_path / "saved")
    again = limen.load_detector(tmp_path / "saved")
    assert again == detector
    np.testing.assert_allclose(again.predict(new[7:8]), predicted[7:8])


def test_a_continuous_outcome_keeps_its_units():
    roles = {"baselines": ["sure"], "candidates": ["signal"], "controls": ["family", "kind"]}
    detector, new = (
        limen.compare(table(800, 0), outcome="amount", **roles, **QUICK).detector(),
        table(2000, 1),
    )
    assert 19 < np.sqrt(((detector.predict(new) - new.amount) ** 2).mean()) < 23


def test_within_questions_it_ranks_attempts_and_ignores_difficulty(make_attempts):
    roles = {"outcome": "correct", "baselines": ["confidence"], "candidates": ["attempt", "level"]}
    detector = limen.compare(make_attempts(questions=300), **roles, within="question", **QUICK).detector()
    new = make_attempts(seed=1)
    assert np.corrcoef(detector.predict(new), expit(new.attempt + new.confidence / 2))[0, 1] > 0.9


def test_gaps_and_new_levels_and_wrong_columns():
    frame = table(400, 0)
    frame.loc[:40, "signal"] = np.nan
    roles = {"baselines": ["sure"], "candidates": ["signal", "state"], "controls": ["family"]}
    detector = limen.compare(frame, outcome="y_state", **roles, **QUICK).detector()
    new = frame[100:105].assign(family=["a", "z", None, "a", "a"], sure=[1, 1, 1, np.nan, np.inf])
    new.loc[100, "signal"] = np.nan
    assert np.isnan(detector.predict(new)).tolist() == [False, False, True, True, False]
    assert roc_auc_score(frame.y_state, detector.predict(frame)) > 0.8
    with pytest.raises(DataError, match="no column 'sure'"):
        detector.predict(new.drop(columns="sure"))
    with pytest.raises(DataError, match="same layers"):
        detector.predict(new.assign(state=[each[0] for each in new.state]))


def test_a_released_detector_predicts_as_it_did_and_an_edited_one_is_refused(tmp_path):
    rows = pd.read_json(STORED / "rows.json")
    np.testing.assert_allclose(
        limen.load_detector(STORED / "detector.json").predict(rows), rows.predicted, 1e-5
    )
    saved = json.loads((STORED / "detector.json").read_bytes())
    for change, message in (
        ({"intercept": 1}, "edited"),
        ({"format_version": 99}, "Upgrade"),
        ({"kind": "x"}, "no detector"),
    ):
        (tmp_path / "changed.json").write_text(json.dumps(saved | change))
        with pytest.raises(StorageError, match=message):
            limen.load_detector(tmp_path / "changed.json")
