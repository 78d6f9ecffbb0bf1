"""The population's gain, its interval, and the shapes that they cover."""

import numpy as np
import pytest
from limen.evaluation.population import Fall
from scipy import stats
from scipy.special import expit

from limen.calibration.samples.effects import at_gain, flipping
from limen.evaluation import adjust, compare

QUICK = {"permutations": 999, "repeats": 1, "misfit_check": False, "learner_check": False}


def test_the_bounds_invert_the_noncentral_chi_square():
    fall = Fall(size=40.0, noise=6.0, noise_variance=24.0, along=80.0)  # twice a χ² with 3 degrees of freedom
    low, high = (fall.bound(10**6, upper=upper) for upper in (False, True))
    assert stats.ncx2.cdf(20, 3, [low / 2, high / 2]) == pytest.approx([0.975, 0.025], abs=1e-4)


def test_a_lucky_zero_score_does_not_bound_the_gain_at_zero():
    assert Fall(0.0, 3.0, 6.0, 0.0).bound(1000, upper=True) > 5


def test_few_clusters_widen_the_interval():
    fall = Fall(40.0, 6.0, 24.0, 80.0)
    assert fall.bound(8, upper=True) > 1.05 * fall.bound(1000, upper=True)


@pytest.mark.parametrize(
    ("draw", "settings", "kind"),
    [
        (at_gain, {"shape": "u"}, None),
        (at_gain, {"shape": "wave"}, "curves"),
        (at_gain, {"shape": "product"}, "products with baselines"),
        (at_gain, {"shape": "pair"}, "products of candidates"),
        (flipping, {"families": 4}, "products with baselines"),
        (flipping, {"families": 100}, "slopes by level"),
    ],
)
def test_every_searched_shape_is_found_and_measured(draw, settings, kind):
    sample = draw(np.random.default_rng(0), gain=0.05, rows=4000, **settings)
    result = compare(sample.frame, **sample.columns, **QUICK)
    assert result.verdict == "useful"
    # Three standard errors. How often the interval covers is measured over many runs, in the calibration.
    assert result.population_gain == pytest.approx(0.05, abs=0.021)
    assert 0.01 < result.population_interval[0] < result.population_gain < result.population_interval[1]
    assert kind is None or any(kind in note for note in result.notes)


@pytest.mark.slow
def test_the_learner_keeps_a_shape_that_is_not_searched_from_being_negligible(make_frame, quick):
    frame, rng = make_frame(8000), np.random.default_rng(5)
    frame["signal"], frame["noise"] = rng.standard_normal((2, 8000))
    frame["y"] = rng.random(8000) < expit(
        3 * ((frame["signal"].abs() > 0.7) ^ (frame["noise"].abs() > 0.7)) - 1.5
    )
    assert compare(frame, **quick).verdict == "negligible"
    checked = compare(frame, **quick | {"learner_check": True})
    assert checked.other_shapes["found_by_learner"]
    assert checked.verdict != "negligible" and checked.population_interval[1] > checked.min_gain


def test_a_stricter_test_needs_more_clusters(make_frame, quick):
    result = compare(make_frame(200), **quick)
    assert adjust([result], total=50)[0].clusters_needed > 1.2 * result.clusters_needed
