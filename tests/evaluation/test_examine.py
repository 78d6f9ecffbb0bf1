import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

from limen.errors import ConfigError, DataError
from limen.evaluation import Options, compare, examine

QUICK = Options(permutations=999, repeats=1, learner=LogisticRegression())


def test_the_comparison_is_that_of_compare(make_frame, roles):
    frame = make_frame(effect=1).assign(token=lambda f: (f["item"] % 4).astype(str))
    found = examine(
        frame, **roles, controls=["family"], identity=["token"], cluster="item", groups=["family"]
    )
    assert found.comparison == compare(frame, **roles, controls=["family", "token"], cluster="item")
    assert found.robustness["learner"] == "HistGradientBoostingClassifier"
    record = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    *_, last = record["steps"]
    assert (last["population_gain"], last["gain"]) == (record["population_gain"], record["gain"])
    first = compare(frame, **roles | {"baselines": []}, controls=["family"], cluster="item")
    assert (found.steps[1]["population_gain"], found.steps[1]["gain"]) == pytest.approx(
        (first.population_gain, first.gain), rel=1e-3
    )
    parts = record["groups"]["family"]
    assert sum(part["gain"] * part["n_rows"] for part in parts) / 400 == pytest.approx(record["gain"])
    assert [part["outcome_mean"] for part in parts] == pytest.approx(
        list(frame.groupby("family")["y"].mean())
    )


def test_a_category_whose_rows_were_averaged_is_absent_until_its_step(make_frame, roles):
    frame, rng = make_frame(1600), np.random.default_rng(1)
    frame["token"] = rng.choice(["a", "b"], 1600)
    frame["y"] = (frame["token"] == "a").groupby(frame["item"]).transform("sum") + rng.normal(size=400)[
        frame["item"]
    ] > 2
    steps = examine(frame, **roles, identity=["token"], cluster="item", options=QUICK).to_dict()["steps"]
    assert steps[0]["baseline"]["auroc"] == pytest.approx(0.5) and steps[-1]["baseline"]["auroc"] > 0.7


def test_the_steps_are_the_true_ones(make_frame, roles):
    frame, rng = make_frame(4000), np.random.default_rng(1)
    frame["token"] = rng.random(4000) < 0.5
    ease = np.where(frame["token"], 0.5, -0.5)
    frame["y"] = frame["confidence"] + ease + rng.standard_normal(4000) / 2  # variances 1 and 0.25
    frame["signal"] = frame["confidence"] + rng.standard_normal(4000) / 50
    frame["noise"] = ease > 0
    found = examine(frame, **roles, identity=["token"], options=replace(QUICK, learner=LinearRegression()))
    gains = {step["name"]: step["population_gain"] for step in found.steps}
    assert gains == pytest.approx({"alone": 1.25 / 1.5, "confidence": 0.5, "identity": 0}, abs=0.015)


def test_each_metric_alone_and_left_out(make_frame, roles):
    frame = make_frame(1000, effect=1).assign(twin=lambda f: 3 * f["signal"])
    roles["candidates"].append("twin")
    signal, noise, twin = examine(frame, **roles, options=QUICK).per_metric
    assert signal["alone"]["interval"][0] > 0.02 > abs(noise["alone"]["gain"])
    assert twin["alone"]["gain"] == pytest.approx(signal["alone"]["gain"])
    assert signal["left_out"]["gain"] == pytest.approx(0, abs=1e-9)  # its twin stands in
    (both,) = examine(frame, **roles, metrics={"both": ["signal", "twin"]}, options=QUICK).per_metric
    assert both["left_out"]["interval"][0] > 0.02


def test_shuffles(make_frame, roles):
    frame, rng = make_frame(1000, effect=1), np.random.default_rng(1)
    frame["broken"], frame["broken_too"] = rng.permutation(frame["signal"]), rng.permutation(frame["signal"])
    frame["intact"] = frame["signal"] + rng.standard_normal(1000) / 100
    frame["rounded"] = frame["signal"].astype(np.float32)
    shuffles = {
        "breaks": [["broken", "noise"], ["broken_too", "noise"]],
        "keeps": [["intact", "noise"]],
        "same": [["rounded", "noise"]],
        "none": None,
    }
    found = examine(frame, **roles, shuffles=shuffles, options=QUICK)
    statuses = [(row["status"], row["draws"]) for row in found.shuffles.values()]
    assert statuses == [("beaten", 2), ("not beaten", 1), ("not applicable", 0), ("not applicable", 0)]
    breaks = found.shuffles["breaks"]
    assert breaks["gain"] + breaks["difference"] == pytest.approx(found.comparison.gain)


@pytest.mark.parametrize(
    "learner", [LogisticRegression(), LinearRegression(), ExtraTreesClassifier(10, min_samples_leaf=15)]
)
def test_any_learner_checks_robustness_repeatably(make_frame, roles, learner):
    frame, options = make_frame(600, effect=1.5), replace(QUICK, learner=learner)
    first, second = (examine(frame, **roles, options=options).robustness for _ in range(2))
    assert first == second
    assert first["learner"] == type(learner).__name__
    assert first["interval"][0] > 0
    assert not hasattr(learner, "n_features_in_")


@pytest.mark.parametrize(
    ("continuous", "keywords", "error", "message"),
    [
        (True, {}, ConfigError, "is a classifier and the outcome is continuous"),
        (False, {"options": replace(QUICK, learner=LinearSVC())}, ConfigError, "gives no probabilities"),
        (False, {"options": replace(QUICK, learner=LogisticRegression(C=-1))}, ConfigError, "not be fitted"),
        (False, {"metrics": {"m": ["confidence"]}}, ConfigError, "is no candidate"),
        (False, {"shuffles": {"layers": [["absent"]]}}, DataError, "no column 'absent'"),
    ],
)
def test_bad_arguments_are_explained(make_frame, roles, continuous, keywords, error, message):
    with pytest.raises(error, match=message):
        examine(make_frame(continuous=continuous), **roles | {"options": QUICK} | keywords)
