"""The population's gain, its interval, and the shapes that they cover."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.worlds.effects import at_gain, flipping
from limen.evaluation import adjust, compare
from limen.evaluation.inference.gain import Forecast, Reduction, units_needed

QUICK = {"permutations": 999, "repeats": 1}


def test_the_bounds_invert_the_noncentral_chi_square():
    reduction = Reduction(40.0, noise=6.0, noise_squared=12.0)  # twice a χ² with 3 degrees of freedom
    ends = np.array([reduction.lower(10**6), reduction.upper(10**6)])
    assert stats.ncx2.cdf(20, 3, ends / 2) == pytest.approx([0.975, 0.025], abs=1e-4)


def test_a_lucky_zero_score_does_not_bound_the_gain_at_zero():
    assert Reduction(0.0, 3.0, 3.0).upper(1000) > 5


def test_few_clusters_widen_the_interval():
    reduction = Reduction(40.0, 6.0, 12.0)
    assert reduction.upper(8) > 1.05 * reduction.upper(1000)


def test_the_forecast_is_the_power_of_a_chi_square_test():
    forecast = Forecast.assuming(10**6, loss=1000, columns=3, probes=0)
    assert stats.ncx2.sf(stats.chi2.isf(0.035, 3), 3, 1000 * forecast.findable(0.05)) == pytest.approx(0.8)
    assert stats.ncx2.cdf(stats.chi2.ppf(0.8, 6), 6, 1000 * forecast.excludable) == pytest.approx(
        0.025, abs=1e-4
    )
    assert forecast.for_units(2 * 10**6).findable(0.05) == pytest.approx(forecast.findable(0.05) / 2)


def test_no_size_is_named_beyond_ten_times_the_sample():
    assert [units_needed(300, gain, 0.01) for gain in (0.05, 0.11, 1)] == [1500, None, None]


@pytest.mark.parametrize(
    ("draw", "settings", "kind"),
    [
        (at_gain, {"shape": "u"}, None),
        (at_gain, {"shape": "wave"}, "waves"),
        (at_gain, {"shape": "product"}, "products with the baseline"),
        (at_gain, {"shape": "pair"}, "pairs"),
        (flipping, {"families": 4}, "slopes by level"),
    ],
)
def test_every_searched_shape_is_found_and_measured(draw, settings, kind):
    sample = draw(np.random.default_rng(0), gain=0.05, rows=4000, **settings)
    result = compare(sample.frame, **sample.columns, **QUICK)
    assert result.verdict == "useful"
    # Three standard errors. How often the interval covers is measured over many runs, in the calibration.
    assert result.population_gain == pytest.approx(0.05, abs=0.021)
    assert 0.01 < result.population_interval[0] < result.population_gain < result.population_interval[1]
    assert (kind or "squares") in result.predictor_family


def test_a_stricter_test_needs_more_clusters(make_frame, quick):
    result = compare(make_frame(600), **quick)
    assert adjust([result], total=50)[0].clusters_needed > 1.1 * result.clusters_needed


@pytest.mark.parametrize(
    ("change", "is_said"),
    [
        ({}, False),
        ({"gain": -0.001}, True),
        ({"relative_interval": (0.0, 0.001)}, True),
        ({"adjusted_p_value": 0.5}, True),
    ],
)
def test_the_first_screen_names_the_column_where_the_held_out_gain_disagrees(
    make_frame, quick, change, is_said
):
    text = " ".join(str(replace(compare(make_frame(effect=1.5), **quick), **change)).split())
    assert ("disagrees" in text and "rests most on “signal”" in text) == is_said


@pytest.mark.parametrize(("rows", "effect"), [(400, 1.5), (400, 0), (6000, 0)])
def test_every_verdict_names_its_family(make_frame, quick, rows, effect):
    assert " ".join(str(compare(make_frame(rows, effect), **quick)).split()).count("lines and squares") == 2
