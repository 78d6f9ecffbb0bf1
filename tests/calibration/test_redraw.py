import json

import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri

from benchmarks.worlds.runs import draw
from limen.calibration import calibrate_table, cluster_correlation, format_table_calibration, gain_at_power
from limen.errors import DataError
from limen.evaluation import Options

QUICK = Options(permutations=199, repeats=1)


def calibrated(world, runs=60, **keywords):
    sample = draw(world, 0, 0)
    return calibrate_table(sample.frame, **sample.columns | keywords, options=QUICK, runs=runs)


@pytest.mark.parametrize(("world", "loss"), [("effect_0.45", 2 * 0.6), ("continuous_effect", 1)])
def test_a_tables_own_effect_is_removed_and_its_power_follows_theory(world, loss):
    result = calibrated(world, candidates=["metric_0"])
    assert result["false_positive_rate"] < 0.15
    # A χ² test on two degrees of freedom has 80% power at noncentrality 9.63.
    assert result["smallest_detectable_gain"] == pytest.approx(9.63 / (600 * loss), rel=0.5)
    needed = 600 * result["smallest_detectable_gain"] / 0.01
    assert result["clusters_for_80_percent_power"] == pytest.approx(needed, rel=0.05)
    assert f"about {result['clusters_for_80_percent_power']:,}" in format_table_calibration(result)
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_near_duplicate_rows_count_for_less():
    result = calibrated("seeds", 20, candidates=["metric_0"])
    assert result["cluster_correlation"] > 0.3
    assert result["smallest_detectable_gain"] > 0.022  # 600 independent rows detect about 0.013


def test_five_clusters_detect_nothing():
    result = calibrated("five_clusters", 5, candidates=["metric_0"])
    assert result["smallest_detectable_gain"] is result["clusters_for_80_percent_power"] is None
    assert "No planted gain reached" in format_table_calibration(result)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_the_correlation_within_clusters_is_recovered(binary, correlation):
    rng, cluster = np.random.default_rng(0), np.arange(6000) // 6
    linear, own = rng.standard_normal((2, 6000))
    latent = np.sqrt(correlation) * rng.standard_normal(1000)[cluster] + np.sqrt(1 - correlation) * own
    outcome = (ndtr(latent) < expit(linear)).astype(float) if binary else linear + latent
    assert cluster_correlation(outcome, linear, cluster, binary) == pytest.approx(correlation, abs=0.06)


def test_the_gain_at_80_percent_power_of_a_known_curve():
    gains = np.array([0.005, 0.01, 0.02, 0.04])
    expected = ((ndtri(0.8) + 2) / 20) ** 2
    assert gain_at_power(gains, ndtr(20 * np.sqrt(gains) - 2), 10**6) == pytest.approx(expected, rel=1e-3)


def test_nothing_can_be_planted_in_a_copy_of_a_baseline():
    sample = draw("correlated", 0, 0)
    frame = sample.frame.assign(copy=sample.frame["entropy"])
    with pytest.raises(DataError, match="no effect can be planted"):
        calibrate_table(frame, **sample.columns | {"candidates": ["copy"]})
