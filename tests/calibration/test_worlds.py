"""A small seeded calibration, with proof that it fails when a safeguard is taken out."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import log_loss

from limen.calibration import WORLDS, calibrate_worlds, format_worlds
from limen.calibration.runs import draw, judge, rate
from limen.calibration.samples import Sample, true_relative_gain
from limen.errors import ConfigError
from limen.evaluation import Options, basis, compare

RUNS, MOST = 40, 6  # a test at its nominal 5% rejects more often than this once in 300 seeds
QUICK = Options(permutations=199, repeats=1, misfit_check=False, learner_check=False)


def rejections(world, **columns):
    samples = (draw(world, 0, run) for run in range(RUNS))
    return sum(
        judge(Sample(sample.frame, sample.columns | columns), replace(QUICK, seed=run)).p_value <= 0.05
        for run, sample in enumerate(samples)
    )


@pytest.mark.parametrize(
    "world", ["curved_noisy", "curved_exact", "families", "confidence_by_length", "prompts_24", "seeds"]
)
def test_null_worlds_are_rarely_rejected(world):
    assert rejections(world) <= MOST


def test_a_real_effect_is_found():
    assert rejections("effect_0.45") >= 33


@pytest.mark.parametrize("world", ["curved_noisy", "confidence_by_length"])
def test_the_check_fails_without_the_flexible_baseline(world, monkeypatch):
    monkeypatch.setattr(basis, "flexible_terms", lambda given, z, rows, n, lead: np.zeros((lead, len(rows))))
    assert rejections(world) > 3 * MOST


@pytest.mark.parametrize("world", ["prompts_24", "seeds"])
def test_the_check_fails_without_clusters(world):
    assert rejections(world, cluster=None) > 2 * MOST


@pytest.mark.parametrize(
    ("world", "columns"),
    [("token_identity", {"controls": []}), ("favoured_answer", {"controls": []})],
)
def test_identity_worlds_deceive_without_their_control(world, columns):
    sample = draw(world, 0, 0)
    assert judge(Sample(sample.frame, sample.columns | columns), QUICK).p_value <= 0.01
    assert judge(sample, QUICK).verdict != "useful"


@pytest.mark.parametrize("world", [name for name in WORLDS if not name.endswith("0000")])
def test_every_world_can_be_judged(world):
    result = judge(draw(world, 0, 0), replace(QUICK, misfit_check=WORLDS[world].null))
    assert result.verdict != ("useful" if WORLDS[world].null else "negligible")


def test_a_simulated_run_is_what_compare_gives():
    sample = draw("families", 0, 0)
    assert judge(sample, Options()) == replace(compare(sample.frame, **sample.columns), scores={}, curves={})


def test_the_true_gain_matches_a_simulation():
    rng = np.random.default_rng(0)
    c, s = rng.standard_normal((2, 400_000))
    outcome = rng.random(len(c)) < expit(c + s)
    blind = expit(c / np.sqrt(1 + np.pi / 8))  # the probit approximation to averaging over s
    simulated = 1 - log_loss(outcome, expit(c + s)) / log_loss(outcome, blind)
    assert true_relative_gain(1.0) == pytest.approx(simulated, abs=0.003)


@pytest.mark.parametrize("hits", [0, 7, 50])
def test_rates_have_exact_intervals(hits):
    assert rate(np.arange(50) < hits) == pytest.approx((hits / 50, *binomtest(hits, 50).proportion_ci()))


def test_serial_equals_parallel():
    rows = calibrate_worlds(["seeds", "many_baselines"], runs=3)
    assert rows == calibrate_worlds(["seeds", "many_baselines"], runs=3, jobs=2)
    assert sum(rows[0][v] for v in ("useful", "detectable", "negligible", "inconclusive")) == pytest.approx(1)
    assert format_worlds(rows).splitlines()[2].split()[:3] == ["many_baselines", "effect", "3"]


def test_mistakes_are_explained():
    with pytest.raises(ConfigError, match="Did you mean 'seeds'"):
        calibrate_worlds(["seed"])
    with pytest.raises(ConfigError, match="runs must be"):
        calibrate_worlds(["seeds"], runs=0)
