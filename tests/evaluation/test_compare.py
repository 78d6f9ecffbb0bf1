import json
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from scipy.special import entr, expit

from limen.errors import ConfigError
from limen.evaluation import Options, compare


def test_a_real_effect_is_useful_and_its_gain_is_the_true_one(make_frame, roles):
    result = compare(make_frame(4000, effect=1), **roles, repeats=1)
    c, s = np.random.default_rng(1).standard_normal((2, 1000))
    p = expit(c[:, None] + s / s.std())
    true_gain = (entr(p.mean(axis=1)) + entr(1 - p.mean(axis=1))).mean() - (entr(p) + entr(1 - p)).mean()
    assert result.verdict == "useful"
    assert result.interval[0] < true_gain < result.interval[1]
    assert result.p_value == result.held_out_p_value == 1e-4
    assert result.misfit["retained"] == pytest.approx(1, abs=0.05)
    assert result.scores["log_loss"]["difference"] == pytest.approx(-result.gain)
    assert result.relative_gain == pytest.approx(result.gain / result.scores["log_loss"]["baseline"])


def test_a_continuous_gain_is_the_variance_explained(make_frame, quick):
    result = compare(make_frame(4000, effect=0.5, continuous=True), **quick)
    assert result.outcome_type == "continuous"
    assert result.interval[0] < 0.25 < result.interval[1]
    assert result.relative_interval[0] < 0.25 / 1.25 < result.upper_bound


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_do_not_matter(make_frame, quick, scale):
    frame = make_frame(effect=0.2, continuous=True)
    plain = compare(frame, **quick)
    scaled = compare(frame.select_dtypes("float") * scale + 5 * scale, **quick)
    assert (scaled.p_value, scaled.held_out_p_value) == (plain.p_value, plain.held_out_p_value)
    assert (scaled.relative_gain, scaled.upper_bound) == pytest.approx(
        (plain.relative_gain, plain.upper_bound)
    )


def test_outcome_transforms(make_frame, quick):
    frame = make_frame(effect=0.5, continuous=True)
    skewed = frame.assign(y=np.exp(frame["y"]))
    assert compare(skewed, **quick, transform="log").gain == pytest.approx(compare(frame, **quick).gain)
    assert compare(skewed, **quick, transform="rank") == compare(frame, **quick, transform="rank")


@pytest.mark.parametrize("cluster", [None, "item"])
def test_row_order_and_index_change_nothing_but_the_seed_does(make_frame, quick, cluster):
    frame, keywords = make_frame(effect=0.3), quick | {"controls": ["family"], "cluster": cluster}
    untouched = frame.copy()
    result = compare(frame, **keywords)
    assert result == compare(frame.sample(frac=1, random_state=0).set_axis([7] * 400), **keywords)
    assert result.gain != compare(frame, **keywords, seed=1).gain
    assert frame.equals(untouched)


def test_no_effect_is_inconclusive_in_a_small_table_and_negligible_in_a_large_one(make_frame, quick):
    small = compare(make_frame(200), **quick)
    assert (small.verdict, small.misfit, small.other_shapes) == ("inconclusive", None, None)
    assert 500 < small.clusters_needed < 2000  # 12 / (2 × 0.6 × 0.01) for four degrees of freedom
    large = compare(make_frame(5000), **quick | {"learner_check": True})
    assert (large.verdict, large.clusters_needed) == ("negligible", None)


def test_a_tiny_effect_is_negligible_however_small_p_is(make_frame, quick):
    result = compare(make_frame(30_000, effect=0.12), **quick)
    assert (result.p_value, result.verdict) == (0.001, "negligible")


@pytest.mark.parametrize("finder", ["products", "learner"])
def test_a_gain_of_another_shape_is_not_called_negligible(make_frame, quick, finder):
    frame = make_frame(5000)
    rng = np.random.default_rng(5)
    frame["signal"], frame["noise"] = rng.standard_normal((2, 5000))
    partner = frame["confidence"] if finder == "products" else frame["noise"]
    frame["y"] = rng.random(5000) < expit(frame["signal"] * partner)
    result = compare(frame, **quick | {"learner_check": True})
    assert result.upper_bound < result.min_gain
    assert result.verdict != "negligible"
    assert finder in result.notes[-1]


@pytest.mark.parametrize("shape", ["product", "corner"])
def test_the_misfit_check_stops_a_candidate_that_mirrors_the_controls(make_frame, quick, shape):
    frame, rng = make_frame(2000), np.random.default_rng(5)
    frame["u"], frame["v"] = rng.standard_normal((2, 2000))
    product = frame["confidence"] * frame["u"]
    hidden = product * frame["v"] if shape == "product" else 1.5 * np.sign(product)
    frame["signal"] = hidden + 0.1 * rng.standard_normal(2000)
    frame["y"] = rng.random(2000) < expit(hidden)
    assert compare(frame, **quick, controls=["u", "v"]).verdict == "useful"
    checked = compare(frame, **quick | {"misfit_check": True}, controls=["u", "v"])
    assert (checked.verdict, checked.misfit["survived"]) == ("detectable", False)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "useful"),
        ({"adjusted_held_out_p_value": 0.06}, "detectable"),
        ({"relative_gain": 0.009}, "detectable"),
        ({"misfit": {"survived": False}}, "detectable"),
        ({"adjusted_p_value": 0.06}, "inconclusive"),
        ({"gain": -0.01, "relative_gain": -0.02}, "inconclusive"),
        ({"relative_gain": 0.005, "upper_bound": 0.009}, "negligible"),
        ({"relative_gain": 0.005, "upper_bound": 0.009, "other_shapes": {"found": True}}, "detectable"),
    ],
)
def test_verdict_rule(make_frame, quick, change, verdict):
    assert replace(compare(make_frame(effect=1.5), **quick), **change).verdict == verdict


def test_the_result_is_frozen_and_strict_json(make_frame, quick):
    result = compare(make_frame(effect=1), **quick)
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert record["verdict"] == result.verdict
    assert sum(record["nulls"]["conditional"]["counts"]) == len(result.null_distribution) == 999
    assert result.p_value == (1 + (result.null_distribution >= result.statistic).sum()) / 1000
    with pytest.raises(FrozenInstanceError):
        result.gain = 1


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": 0},
        {"alpha": "0.05"},
        {"min_gain": float("nan")},
        {"permutations": 0},
        {"folds": 1},
        {"repeats": 1.5},
        {"seed": -1},
        {"transform": "sqrt"},
        {"learner": "forest"},
    ],
)
def test_bad_options_name_the_option(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        Options(**bad)


def test_importing_evaluation_loads_nothing_heavy():
    check = "import sys, limen.evaluation; print({'torch', 'sklearn', 'statsmodels'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
