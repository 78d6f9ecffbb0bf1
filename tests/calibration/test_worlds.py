"""A small seeded calibration, with proof that it fails when a safeguard is taken out."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import bernoulli, binomtest, norm
from sklearn.metrics import log_loss

from benchmarks.worlds.catalogue import WORLDS
from benchmarks.worlds.effects import SHAPES, true_relative_gain
from benchmarks.worlds.runs import calibrate_worlds, draw, format_worlds, judge
from benchmarks.worlds.table import Sample
from limen.calibration import rate
from limen.errors import ConfigError
from limen.evaluation import Options, compare
from limen.evaluation.data.guards import Notes
from limen.evaluation.data.preparation import prepare
from limen.evaluation.options import Roles

QUICK = Options(permutations=199, repeats=1, folds=3)
POOLED = [
    "curved_noisy",
    "confidence_by_length",
    "families",
    "prompts_24",
    "seeds",
    "heavy_tails",
    "continuous",
]
MISFIT = ["outside_signed_product_600", "outside_xor_600", "ring_by_level", "random_development"]


def results(world, runs=20, **columns):
    samples = (draw(world, 0, run) for run in range(runs))
    return [
        judge(Sample(each.frame, each.columns | columns), replace(QUICK, seed=run))
        for run, each in enumerate(samples)
    ]


def p_values(worlds, runs, **columns):
    return np.array(
        [each.finding.test.p_value for world in worlds for each in results(world, runs, **columns)]
    )


def keeps_its_level(p_values):
    """A test at its nominal 5% fails this once in a hundred seeds."""
    return binomtest((p_values <= 0.05).sum(), len(p_values), 0.05, alternative="greater").pvalue > 0.01


def test_null_worlds_together_are_rejected_at_the_nominal_rate():
    found = p_values(POOLED, 30)
    assert keeps_its_level(found)
    assert not keeps_its_level(found / 3)  # so a true 15% would be caught


def test_worlds_that_the_baseline_misfits_are_rarely_rejected():
    assert keeps_its_level(p_values(MISFIT, 5))


@pytest.mark.validate
@pytest.mark.parametrize("world", [*POOLED, *MISFIT])
def test_each_null_world_is_rejected_at_the_nominal_rate(world):
    assert keeps_its_level(p_values([world], 100))


def test_a_real_effect_is_called_useful_and_measured_rightly():
    found, truth = results("effect_0.45"), WORLDS["effect_0.45"].gain
    assert sum(result.verdict() == "useful" for result in found) >= 15
    assert np.mean([result.finding.gain for result in found]) == pytest.approx(truth, abs=0.01)
    assert sum(low <= truth <= high for low, high in (each.finding.interval for each in found)) >= 17


def test_no_effect_in_a_large_table_is_called_negligible():
    assert [result.verdict() for result in results("null_10000", 3)] == ["negligible"] * 3


@pytest.mark.parametrize("world", ["outside_xor_600", "ring_by_level"])
def test_the_check_fails_without_the_nuisance_fit(world, monkeypatch):
    monkeypatch.setattr("limen.evaluation.inference.conditional.nuisance_fit", lambda *_: None)
    assert not keeps_its_level(p_values([world], 5))


@pytest.mark.parametrize("world", ["prompts_24", "seeds"])
def test_the_check_fails_without_clusters(world):
    assert not keeps_its_level(p_values([world], 20, cluster=None))


@pytest.mark.parametrize(
    ("world", "columns"),
    [("token_identity", {"controls": []}), ("favoured_answer", {"controls": []})],
)
def test_identity_worlds_deceive_without_their_control(world, columns):
    sample = draw(world, 0, 0)
    assert judge(Sample(sample.frame, sample.columns | columns), QUICK).finding.test.p_value <= 0.01
    assert judge(sample, QUICK).verdict() != "useful"


@pytest.mark.validate
@pytest.mark.parametrize("world", [name for name in WORLDS if name != "random_final"])
def test_every_world_gives_a_table_that_can_be_judged(world):
    sample = draw(world, 0, 0)
    assert len(prepare(sample.frame, Roles.named(**sample.columns), QUICK, Notes()).candidates) > 0


@pytest.mark.parametrize("world", ["families", "effect_0.45"])
def test_a_simulated_run_is_what_compare_gives(world):
    sample = draw(world, 0, 0)
    analysis, result = judge(sample, Options()), compare(sample.frame, **sample.columns)
    assert (analysis.verdict(), analysis.finding.test.p_value) == (result.verdict, result.p_value)
    assert analysis.finding.interval == pytest.approx(result.population_interval)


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


@pytest.mark.validate
@pytest.mark.parametrize("shape", SHAPES)
def test_the_true_gain_of_each_shape_matches_a_simulation(shape):
    c, (s, t) = (
        norm.ppf(np.arange(0.5, 200) / 200)[:, None],
        np.random.default_rng(0).standard_normal((2, 20_000)),
    )
    p = expit(c + 0.5 * SHAPES[shape](c, s, t))
    simulated = 1 - bernoulli.entropy(p).mean() / bernoulli.entropy(p.mean(axis=1)).mean()
    assert true_relative_gain(0.5, shape) == pytest.approx(simulated, rel=0.05)


@pytest.mark.validate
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
