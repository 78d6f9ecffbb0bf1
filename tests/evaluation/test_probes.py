"""Columns of vectors and of text: fitted on training rows alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.worlds.runs import draw, judge
from benchmarks.worlds.table import Sample
from limen.calibration import calibrate_table
from limen.errors import DataError
from limen.evaluation import Options, compare, examine
from limen.evaluation.data.fitted import FittedBaseline
from limen.evaluation.regression import terms
from limen.evaluation.regression.probe import RIDGES

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
QUICK = Options(permutations=199, folds=3)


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


def test_a_probe_on_idle_states_has_a_bound_that_falls_with_the_rows(with_states, probing):
    assert compare(with_states(8000, width=4), **probing).verdict == "negligible"
    wide = compare(with_states(100, width=300), **probing)
    assert wide.verdict == "inconclusive" and 0.05 < wide.upper_bound < 0.5


def test_a_probe_beside_a_numeric_candidate_is_found(with_states, probing):
    both = compare(with_states(effect=1.5), **probing | {"candidates": ["state", "noise"]})
    assert (both.verdict, both.p_value) == ("useful", 1 / 200)


def test_no_score_has_seen_its_own_clusters_outcomes_or_a_held_out_one():
    rng, cluster, rows = np.random.default_rng(0), np.arange(200) // 2, np.arange(200)
    reader = FittedBaseline(
        "state",
        [rng.standard_normal((200, 50), np.float32)],
        [],
        rng.integers(0, 2, 200) * 1.0,
        True,
        cluster,
    )
    flipped = replace(reader, outcome=np.where(rows >= 150, 1 - reader.outcome, reader.outcome))
    assert np.array_equal(reader.scores(rows, 150), flipped.scores(rows, 150))
    twins = replace(reader, views=[reader.views[0][cluster]], outcome=reader.outcome[cluster])
    assert abs(np.corrcoef(twins.scores(rows, 200), twins.outcome)[0, 1]) < 0.3


def test_fitted_baselines_are_logistic_regression_and_the_difference_of_means():
    rng = np.random.default_rng(0)
    states = rng.standard_normal((3000, 5)) @ rng.standard_normal((5, 5))
    states = ((states - states.mean(axis=0)) / states.std(axis=0)).astype(np.float32)
    outcome, rows = (rng.random(3000) < expit(2 * states[:, 0] - states[:, 1])) * 1.0, np.arange(3000)
    train, labels, reader = (
        states[:2500],
        outcome[:2500],
        FittedBaseline("state", [states], [], outcome, True, rows),
    )
    expected = {
        False: LogisticRegression().fit(train, labels).coef_[0],
        True: train[labels == 1].mean(axis=0) - train[labels == 0].mean(axis=0),
    }
    for mass_mean, direction in expected.items():
        scores = replace(reader, mass_mean=mass_mean).scores(rows, 2500)[2500:]
        assert np.corrcoef(scores, states[2500:] @ direction)[0, 1] > 0.995


@pytest.mark.parametrize("width", [30, 200])
@pytest.mark.parametrize("cluster", [["item", "template"], ["pair", "template", "source"]])
def test_a_probes_score_is_the_ridge_fit_without_the_residuals_of_related_rows(
    with_states, make_table, width, cluster
):
    rows = np.arange(120)
    frame = with_states(120, effect=1, width=width).assign(
        template=rows % 10, pair=rows // 2, source=rows % 11
    )
    frame["state"] = [layers[1] for layers in frame["state"]]
    data = make_table(frame, candidates=["state"], cluster=cluster)
    probe = terms.Terms(data).probes["state"]
    probe._over_others[:], probe._inflation[:] = 0, 1  # the corrections for residualising
    (components, sizes), residual = probe._layers[0], np.random.default_rng(0).standard_normal(120)
    is_related = np.any([codes[:, None] == codes for codes in data.groupings], axis=0)
    for ridge, scores in zip(RIDGES, probe._all_scores(residual[:, None], probe._inflation), strict=True):
        model = Ridge(ridge * sizes.mean(), fit_intercept=False).fit(
            components, residual[:, None] * ~is_related
        )
        np.testing.assert_allclose(scores[:, 0], np.diag(model.predict(components)), atol=1e-3)


@pytest.mark.parametrize("width", [30, 400])
def test_a_probe_memorises_no_cluster(make_frame, probing, width):
    frame, rng = make_frame(400), np.random.default_rng(1)
    hidden = rng.standard_normal(100)[frame["item"]]
    frame["y"] = rng.random(400) < expit(3 * hidden)
    states = rng.standard_normal((100, width))[frame["item"]]  # tell which item it is, and nothing else
    idle = compare(frame.assign(state=list(states)), **probing, cluster="item")
    assert idle.relative_gain < 0.02 and idle.p_value > 0.05
    states += np.outer(hidden, rng.standard_normal(width))
    assert compare(frame.assign(state=list(states)), **probing, cluster="item").relative_gain > 0.15


def rejections(world, runs, **columns):
    samples = (draw(world, 0, run) for run in range(runs))
    found = (judge(Sample(each.frame, each.columns | columns), QUICK).finding for each in samples)
    return sum(each.test.p_value <= 0.05 for each in found)


def test_a_cross_validated_score_counts_only_in_its_own_direction_and_with_twice_the_noise(make_frame, quick):
    frame, keywords = make_frame(1000, effect=0.25), quick | {"candidates": ["signal"]}
    plain, fitted = compare(frame, **keywords), compare(frame, **keywords, fitted=["signal"])
    assert plain.p_value < fitted.p_value < 0.05 and fitted.upper_bound > plain.upper_bound
    against = frame.assign(signal=1.4 * frame["confidence"] - frame["signal"])
    assert compare(against, **keywords).p_value < 0.05 < compare(against, **keywords, fitted="signal").p_value
    assert "as not fitted" in " ".join(str(plain).split()) and "cross-validated" in str(fitted)


def test_a_fitted_chance_of_error_is_turned_round_and_the_bias_of_leaving_a_row_out_is_not(make_frame, quick):
    frame, keywords = make_frame(600, effect=1), quick | {"candidates": "score", "fitted": "score"}
    assert compare(frame.assign(score=expit(-frame["signal"])), **keywords).verdict == "useful"
    of_the_others = (frame["y"].sum() - frame["y"]) / 599 + frame["noise"] / 500
    assert compare(frame.assign(score=of_the_others), **keywords).p_value > 0.05


def test_the_bias_of_leaving_a_cluster_out_is_no_finding(make_frame, quick):
    frame, rng = make_frame(1000).assign(item=np.arange(1000) // 40), np.random.default_rng(1)
    frame["y"] = rng.random(1000) < expit(rng.standard_normal(25)[frame["item"]])
    frame["score"] = (frame["y"].sum() - frame.groupby("item")["y"].transform("sum")) / 960 + frame[
        "noise"
    ] / 200
    result = compare(frame, **quick | {"candidates": "score"}, fitted="score", cluster="item")
    assert (result.verdict, result.clusters_needed) == ("inconclusive", None)
    assert "“score” runs against the outcome" in " ".join(str(result).split())


@pytest.mark.parametrize("kind", ["text", "vectors"])
@pytest.mark.parametrize(("effect", "least"), [(0.0, -0.01), (0.9, 0.03)])
def test_a_fitted_baseline_of_noise_does_not_turn_the_held_out_probe_round(kind, effect, least):
    rng, rows = np.random.default_rng(1), 600
    states, (known, hidden) = rng.standard_normal((rows, 256)), rng.standard_normal((2, rows))
    states[:, :40] += hidden[:, None]
    frame = pd.DataFrame({"right": rng.random(rows) < expit(known + effect * hidden), "known": known})
    words = [" ".join(f"w{word}" for word in each) for each in rng.integers(400, size=(rows, 12))]
    frame = frame.assign(state=list(states), words=words, noise=list(rng.standard_normal((rows, 300))))
    roles = {"baselines": ["known"], "text": "words"} if kind == "text" else {"baselines": ["known", "noise"]}
    result = compare(frame, outcome="right", candidates=["state"], permutations=199, **roles)
    assert result.relative_gain > least and (result.verdict == "useful") == bool(effect)


@pytest.mark.parametrize("is_within", [False, True])
@pytest.mark.parametrize("effect", [0.0, 1.5])
def test_states_that_repeat_in_a_cluster_do_not_give_its_outcomes_back(is_within, effect):
    """As at the prompt, where a question's responses share one state, or in half precision a few."""
    rng, question = np.random.default_rng(0), np.arange(120).repeat(8)
    state = question * 2 + (np.arange(960) % 8 < 3) if is_within else question
    states, known = rng.standard_normal((240, 1024)), rng.standard_normal((240, 3))
    hidden, ease = rng.standard_normal((2, 240))
    states[:, :200] += hidden[:, None]
    odds = known[state].sum(axis=1) / 2 + effect * hidden[state] + 1.5 * ease[state]
    frame = pd.DataFrame(known[state], columns=["a", "b", "c"])
    frame = frame.assign(right=rng.random(960) < expit(odds), state=list(states[state]), question=question)
    roles = {"within" if is_within else "cluster": "question", "baselines": ["a", "b", "c"]}
    options = {"permutations": 199, "folds": 2, "repeats": 1}
    result = compare(frame, outcome="right", candidates=["state"], **roles, **options)
    assert (result.p_value <= 0.05) == (result.population_gain > 0.02) == bool(effect)


def test_templated_text_is_compared_where_divide_and_conquer_fails(make_frame, quick, monkeypatch):
    """Which matrix makes it fail depends on the processor, so here all do."""
    svd = scipy.linalg.svd

    def only_the_slow_driver(matrix, lapack_driver="gesdd", **keywords):
        if lapack_driver == "gesdd":
            raise np.linalg.LinAlgError("SVD did not converge")
        return svd(matrix, lapack_driver=lapack_driver, **keywords)

    monkeypatch.setattr(scipy.linalg, "svd", only_the_slow_driver)
    monkeypatch.setattr(np.linalg, "svd", only_the_slow_driver)
    frame = make_frame(300, effect=1.5)
    frame["question"] = [f"Who wrote book{row % 9} of series{row % 3}?" for row in range(300)]
    assert compare(frame, **quick, text="question", leave_out="family").verdict == "useful"


@pytest.mark.parametrize(
    ("world", "unsafe"),
    [("probe_crossed", {"cluster": "item"}), ("probe_rare_answers", {"controls": ["length"]})],
)
def test_null_states_are_rejected_only_without_their_safeguard(world, unsafe):
    assert rejections(world, 10) <= 2
    assert rejections(world, 10, **unsafe) >= 4


def test_what_a_fitted_baseline_reads_is_no_finding_unless_only_its_score_is_known(monkeypatch):
    keywords = {"baselines": ["confidence", "embedding"], "candidates": ["metric"]}
    assert rejections("fitted_vectors", 6) + rejections("fitted_vectors", 6, **keywords) <= 1
    monkeypatch.setattr(terms, "MAX_COMPONENTS", 0)
    assert rejections("fitted_vectors", 6, **keywords) >= 3


def test_a_direction_that_the_words_do_not_give_is_found_beside_them():
    assert rejections("fitted_effect", 3) == 3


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
    assert beside.p_value > 0.01 and beside.population_gain < 0.05 and "words" in beside.baselines


def test_each_baseline_has_a_step_and_labels_are_shuffled(with_states, roles):
    frame = with_states(600, effect=1.5).assign(strong=lambda frame: frame["signal"])
    named = roles | {"baselines": ["confidence", "strong"], "candidates": ["state"], "identity": ["family"]}
    steps = examine(frame, **named, stronger={"difficulty": ["strong"]}, options=QUICK).steps
    assert [step["name"] for step in steps] == ["alone", "confidence", "identity", "difficulty"]
    assert steps[0]["gain"] > steps[1]["gain"] > 0.05 > 0.005 > steps[-1]["gain"]
    shuffled = examine(frame, **roles | {"candidates": ["state"]}, options=QUICK).shuffles["labels"]
    assert shuffled["status"] == "beaten" and shuffled["gain"] < 0.02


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


def test_a_table_with_a_probe_can_be_calibrated(with_states, roles):
    found = calibrate_table(
        with_states(200, width=5), **roles | {"candidates": ["state"]}, options=QUICK, runs=20
    )
    assert found["false_positive_rate"] <= 0.2 and found["power_curve"][-1]["power"] >= 0.8
