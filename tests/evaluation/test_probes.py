"""Columns of vectors and of text: fitted on training rows alone, and tested without fitting."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from limen.evaluation.adjustment import Adjustment
from limen.evaluation.conditional import Conditional
from limen.evaluation.findings import conditional_test, find
from limen.evaluation.readers import Reader
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from limen.calibration import calibrate_table
from limen.calibration.runs import draw
from limen.calibration.samples.states import worded
from limen.errors import DataError
from limen.evaluation import Options, compare, directions, examine
from limen.evaluation import adjustment as adjustment_module
from limen.evaluation.data.guards import Notes
from limen.evaluation.data.preparation import prepare
from limen.evaluation.data.roles import Roles

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
QUICK = Options(permutations=199, folds=3, learner_check=False)


@pytest.fixture
def with_states(make_frame):
    """The middle of three layers holds `signal`, spread over its coordinates."""

    def make(rows=400, effect=0.0, width=20, **settings):
        frame, rng = make_frame(rows, effect, **settings), np.random.default_rng(1)
        states = rng.standard_normal((rows, 3, width))
        states[:, 1] += np.outer(frame["signal"], rng.standard_normal(width))
        return frame.assign(state=list(states))

    return make


@pytest.fixture
def probing(quick):
    return quick | {"candidates": ["state"], "permutations": 199, "folds": 3}


@pytest.mark.parametrize("mass_mean", [[], ["state"]])
@pytest.mark.parametrize("continuous", [False, True])
def test_a_probe_gains_what_the_direction_itself_does(with_states, probing, mass_mean, continuous):
    frame = with_states(800, effect=1.5, continuous=continuous)
    probe, known = (
        compare(frame, **probing, mass_mean=mass_mean),
        compare(frame, **probing | {"candidates": "signal"}),
    )
    assert probe.verdict == "useful"
    assert probe.population_gain == pytest.approx(known.population_gain, rel=0.25)
    assert probe.population_interval[0] < known.population_gain < probe.population_interval[1]


def test_idle_states_are_negligible_in_many_rows_and_unbounded_in_few(with_states, probing):
    assert compare(with_states(8000, width=4), **probing).verdict == "negligible"
    wide = compare(with_states(100, width=300), **probing)
    assert (wide.verdict, wide.population_interval) == ("inconclusive", (0, 1))
    assert wide.clusters_needed > 1000


def test_a_probe_beside_a_numeric_candidate_shares_the_level(with_states, probing):
    both = compare(with_states(effect=1.5), **probing | {"candidates": ["state", "noise"]})
    assert (both.verdict, both.p_value) == ("useful", 2 / 200)


def test_no_score_has_seen_its_own_clusters_outcomes_or_a_held_out_one():
    rng, cluster, rows = np.random.default_rng(0), np.arange(200) // 2, np.arange(200)
    reader = Reader(
        [rng.standard_normal((200, 50), np.float32)], rng.integers(0, 2, 200) * 1.0, True, cluster
    )
    flipped = replace(reader, outcome=np.where(rows >= 150, 1 - reader.outcome, reader.outcome))
    assert np.array_equal(reader.scores(rows, 150), flipped.scores(rows, 150))
    twins = replace(reader, views=[reader.views[0][cluster]], outcome=reader.outcome[cluster])
    assert abs(np.corrcoef(twins.scores(rows, 200), twins.outcome)[0, 1]) < 0.3


def test_the_readers_are_logistic_regression_and_the_difference_of_means():
    rng = np.random.default_rng(0)
    states = rng.standard_normal((3000, 5)) @ rng.standard_normal((5, 5))
    states = ((states - states.mean(axis=0)) / states.std(axis=0)).astype(np.float32)
    outcome, rows = (rng.random(3000) < expit(2 * states[:, 0] - states[:, 1])) * 1.0, np.arange(3000)
    train, labels, reader = states[:2500], outcome[:2500], Reader([states], outcome, True, rows)
    expected = {
        False: LogisticRegression().fit(train, labels).coef_[0],
        True: train[labels == 1].mean(axis=0) - train[labels == 0].mean(axis=0),
    }
    for mass_mean, direction in expected.items():
        scores = replace(reader, mass_mean=mass_mean).scores(rows, 2500)[2500:]
        assert np.corrcoef(scores, states[2500:] @ direction)[0, 1] > 0.995


@pytest.mark.parametrize("width", [30, 200])
def test_the_statistic_is_the_plain_sum_over_pairs_of_unrelated_rows(with_states, make_table, width):
    frame = with_states(120, effect=1, width=width).assign(template=np.arange(120) % 10)
    frame["state"] = [layers[1] for layers in frame["state"]]
    data = make_table(frame, candidates=["state"], cluster=["item", "template"])
    adjustment = Adjustment(data, Notes())
    weights, states = adjustment.fit.weights, data.candidates[0].reader.views[0].astype(float)
    left = adjustment.cleared(((states - states.mean(axis=0)) / states.std(axis=0)).T) * np.sqrt(weights)
    similarity = left.T @ left / (left**2).sum() * 120
    kernel = similarity @ np.linalg.inv(similarity + np.eye(120))
    kernel /= np.linalg.eigvalsh(kernel).max()
    for codes in (data.cluster, *data.crossed):
        kernel[codes[:, None] == codes] = 0
    residual = adjustment.cleared((adjustment.fit.residual / weights)[None])[0] * np.sqrt(weights)
    form = directions.ProbeTest(adjustment, data.candidates[0])._forms[0][0]
    assert form.observed == pytest.approx(residual @ kernel @ residual, rel=1e-3, abs=1e-3)


def rejections(world, runs, **columns):
    samples = (draw(world, 0, run) for run in range(runs))
    tables = (prepare(each.frame, Roles.named(**each.columns | columns), QUICK, Notes()) for each in samples)
    return sum(conditional_test(Adjustment(data, Notes()), QUICK).p_value <= 0.05 for data in tables)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "unsafe"),
    [("probe_crossed", {"cluster": "item"}), ("probe_rare_answers", {"controls": ["length"]})],
)
def test_null_states_are_rejected_only_without_their_safeguard(world, unsafe):
    assert rejections(world, 10) <= 2
    assert rejections(world, 10, **unsafe) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("world", ["fitted_idle_words", "fitted_metric", "fitted_vectors"])
def test_what_a_fitted_baseline_reads_is_no_finding_unless_only_its_score_is_known(world, monkeypatch):
    assert rejections(world, 6) <= 1
    monkeypatch.setattr(adjustment_module, "_with_components", lambda data: data)
    assert rejections(world, 6) >= 3


def test_a_direction_that_the_words_do_not_give_is_found_beside_them():
    assert rejections("fitted_effect", 3) == 3


def test_a_number_must_also_add_to_words_beyond_the_leading_components(monkeypatch):
    monkeypatch.setattr(adjustment_module, "MAX_COMPONENTS", 1)
    sample = worded(np.random.default_rng(0), candidate="metric", vocabulary=12, of_words=2, rows=1500)
    data = prepare(sample.frame, Roles.named(**sample.columns), QUICK, Notes())
    adjustment = Adjustment(data, Notes())
    assert Conditional(adjustment).finding(QUICK, Notes()).gain > 0.03
    assert find(adjustment, QUICK, Notes(), None).gain < 0.01


def test_a_direction_that_differs_by_family_does_not_transfer(with_states, probing):
    frame = with_states(900, effect=1.5)
    assert compare(frame, **probing, leave_out="family").verdict == "useful"
    shifts = frame["family"].map({"a": 0, "b": 1, "c": 2})
    frame["state"] = [
        np.roll(layers, shift, axis=0).ravel() for layers, shift in zip(frame["state"], shifts, strict=True)
    ]
    assert compare(frame, **probing, controls="family").verdict == "useful"
    assert compare(frame, **probing, leave_out="family").verdict != "useful"


@pytest.mark.parametrize("mislabelled", [0, 0.1])
def test_a_label_that_words_decide_is_no_finding_beside_the_text(with_states, probing, mislabelled):
    frame, rng = with_states(600), np.random.default_rng(2)
    negated = rng.random(600) < 0.5
    frame["words"] = [
        f"Town {rng.integers(99)} is {'not ' if no else ''}in land {rng.integers(20)}." for no in negated
    ]
    frame["state"] = [layers + no for layers, no in zip(frame["state"], negated, strict=True)]
    frame["y"] = negated ^ (rng.random(600) < mislabelled)
    assert compare(frame, **probing).verdict == "useful"
    beside = compare(frame, **probing, text="words")
    assert beside.verdict != "useful" and beside.population_gain < 0.01 and "words" in beside.baselines


def test_the_ladder_steps_through_each_baseline_and_labels_are_shuffled(with_states, roles):
    frame = with_states(600, effect=1.5).assign(strong=lambda frame: frame["signal"])
    named = roles | {"baselines": ["confidence", "strong"], "candidates": ["state"], "identity": ["family"]}
    steps = examine(frame, **named, stronger={"difficulty": ["strong"]}, options=QUICK).steps
    assert [step["name"] for step in steps] == ["alone", "confidence", "identity", "difficulty"]
    assert steps[0]["gain"] > steps[1]["gain"] > 0.05 > 0.005 > steps[-1]["gain"]
    shuffled = examine(frame, **roles | {"candidates": ["state"]}, options=QUICK).shuffles["labels"]
    assert shuffled["status"] == "beaten" and shuffled["gain"] < 0.01


def test_order_storage_and_gaps_of_vectors_change_nothing_silently(with_states, probing, tmp_path):
    frame = with_states(200, effect=1)
    result = compare(frame, **probing)
    frame.assign(state=[layers.tolist() for layers in frame["state"]]).to_parquet(tmp_path / "states.parquet")
    assert (
        compare(pd.read_parquet(tmp_path / "states.parquet").sample(frac=1, random_state=0), **probing)
        == result
    )
    frame["state"] = [None, np.full((3, 20), np.nan), *frame["state"][2:]]
    assert compare(frame, **probing).excluded == {"missing state": 2}


@pytest.mark.parametrize(
    ("cell", "keywords", "message"),
    [
        (np.zeros((3, 19)), {}, r"Row 7 .* shape \(3, 19\)"),
        (["a", "b"], {}, "Row 7 .* no vector of numbers"),
        (np.zeros((3, 20)), {"mass_mean": "noise"}, "holds vectors"),
    ],
)
def test_faulty_vectors_are_named(with_states, probing, cell, keywords, message):
    frame = with_states(40)
    frame["state"] = [cell if row == 7 else each for row, each in enumerate(frame["state"])]
    with pytest.raises(DataError, match=message):
        compare(frame, **probing, **keywords)


@pytest.mark.slow
def test_a_table_with_a_probe_can_be_calibrated(with_states, roles):
    found = calibrate_table(
        with_states(200, width=5), **roles | {"candidates": ["state"]}, options=QUICK, runs=20
    )
    assert found["false_positive_rate"] <= 0.2 and found["power_curve"][-1]["power"] >= 0.9
