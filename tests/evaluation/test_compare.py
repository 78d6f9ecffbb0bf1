import json
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from scipy.special import entr, expit

from limen import read_run, write_report
from limen.errors import ConfigError
from limen.evaluation import Options, compare


def test_a_real_effect_is_useful_and_its_gain_is_the_true_one(make_frame, roles):
    result = compare(make_frame(4000, effect=1), **roles, repeats=1)
    c, s = np.random.default_rng(1).standard_normal((2, 1000))
    p = expit(c[:, None] + s / s.std())
    true_gain = (entr(p.mean(axis=1)) + entr(1 - p.mean(axis=1))).mean() - (entr(p) + entr(1 - p)).mean()
    assert result.verdict == "useful"
    assert result.interval[0] < true_gain < result.interval[1]
    assert result.population_gain == pytest.approx(
        true_gain / result.scores["log_loss"]["baseline"], abs=0.02
    )
    assert result.p_value == result.held_out_p_value == 1e-4
    assert (result.predictor_family, result.strongest) == (("lines", "squares"), ("signal",))
    assert result.scores["log_loss"]["difference"] == pytest.approx(-result.gain)
    assert result.relative_gain == pytest.approx(result.gain / result.scores["log_loss"]["baseline"])


def test_a_continuous_gain_is_the_variance_explained(make_frame, quick):
    result = compare(make_frame(4000, effect=0.5, continuous=True), **quick)
    assert result.outcome_type == "continuous"
    assert result.interval[0] < 0.25 < result.interval[1]
    assert result.population_interval[0] < 0.25 / 1.25 < result.population_interval[1] == result.upper_bound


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
    small = compare(make_frame(100), **quick)
    assert (small.verdict, small.clusters_needed) == (
        "inconclusive",
        None,
    )  # 100 rows cannot foretell thousands
    assert 1000 < compare(make_frame(600), **quick).clusters_needed < 3000
    large = compare(make_frame(5000), **quick)
    assert (large.verdict, large.clusters_needed) == ("negligible", None)


def test_a_tiny_effect_is_negligible_however_small_p_is(make_frame, quick):
    result = compare(make_frame(30_000, effect=0.12), **quick)
    assert (result.p_value, result.verdict) == (0.001, "negligible")


@pytest.mark.parametrize("cluster", [None, "item"])
def test_the_order_of_columns_changes_nothing(make_frame, quick, cluster):
    frame, rng = make_frame(effect=0.4), np.random.default_rng(1)
    idle = [f"idle_{index}" for index in range(14)]
    frame[[*idle, "length"]] = rng.standard_normal((400, 15))
    roles = {
        "baselines": [*idle, "confidence"],
        "candidates": ["signal", "noise"],
        "controls": ["family", "length"],
    }
    backward = {role: names[::-1] for role, names in roles.items()}
    first = compare(frame, **quick | roles, cluster=cluster)
    second = compare(frame[frame.columns[::-1]], **quick | backward, cluster=cluster)
    assert second.baselines == first.baselines[::-1]
    assert replace(second, **{role: tuple(names) for role, names in roles.items()}) == first


def test_idle_baselines_do_not_weaken_the_baseline(make_frame, quick):
    frame, rng = make_frame(2000), np.random.default_rng(1)
    idle = [f"a{index}" for index in range(22)]
    frame[[*idle, "length"]] = rng.standard_normal((2000, 23))
    frame["y"] = rng.random(2000) < expit(frame["confidence"] * (1 + frame["length"]))
    few = compare(frame, **quick, controls=["length"])
    many = compare(frame, **quick | {"baselines": [*idle, "confidence"]}, controls=["length"])
    assert many.scores["log_loss"]["baseline"] < 1.03 * few.scores["log_loss"]["baseline"]


def test_useless_candidates_cost_the_held_out_predictor_little(make_frame, quick):
    frame = make_frame(300)
    useless = [f"useless_{index}" for index in range(60)]
    frame[useless] = np.random.default_rng(1).standard_t(2, (300, 60))
    assert compare(frame, **quick | {"candidates": useless}).relative_gain > -0.01


@pytest.mark.parametrize("seed", range(5))
def test_a_strong_effect_in_few_rows_is_useful_beside_a_near_constant_baseline(make_frame, quick, seed):
    frame = make_frame(300, effect=3, seed=seed)
    frame["floor"] = np.where(np.arange(300) < 4, frame["signal"], -20.0)
    result = compare(frame, **quick | {"baselines": ["confidence", "floor"]})
    assert (result.verdict, result.p_value) == ("useful", 0.001) and result.relative_gain > 0.2


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "useful"),
        ({"adjusted_held_out_p_value": 0.5}, "useful"),
        ({"population_gain": 0.009}, "detectable"),
        ({"gain": -0.01}, "detectable"),
        ({"adjusted_p_value": 0.06}, "inconclusive"),
        ({"population_gain": 0.005, "population_interval": (0.001, 0.009)}, "negligible"),
        ({"population_gain": 0.0, "population_interval": (0, 0.009), "adjusted_p_value": 0.6}, "negligible"),
    ],
)
def test_verdict_rule(make_frame, quick, change, verdict):
    assert replace(compare(make_frame(effect=1.5), **quick), **change).verdict == verdict


def test_the_result_is_frozen_and_strict_json(make_frame, quick):
    result = compare(make_frame(effect=1), **quick)
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record["verdict"], record["method_version"]) == (result.verdict, 3)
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
        {"folds": 101},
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


def test_a_report_is_written_to_the_home_folder_and_read_from_it(
    make_frame, quick, tmp_path, monkeypatch, without_plots
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    run = write_report(compare(make_frame(), **quick), "~/out")
    assert run.directory == tmp_path / "home/out" and read_run("~/out") == run
