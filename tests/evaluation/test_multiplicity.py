from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from limen.errors import ConfigError
from limen.evaluation import adjust, compare, replication


@pytest.fixture
def three(make_frame, quick):
    useful = compare(make_frame(effect=1.5), **quick)
    return [replace(useful, p_value=p, held_out_p_value=2 * p) for p in (0.01, 0.04, 0.005)]


@pytest.mark.parametrize(
    ("method", "total", "expected", "verdicts"),
    [
        ("holm", None, [0.02, 0.04, 0.015], ["useful", "useful", "useful"]),
        ("holm", 6, [0.05, 0.16, 0.03], ["useful", "inconclusive", "useful"]),
        ("bh", 4, [0.02, 0.16 / 3, 0.02], ["useful", "inconclusive", "useful"]),
    ],
)
def test_adjustment_follows_the_closed_forms(three, method, total, expected, verdicts):
    adjusted = adjust(three, method=method, total=total)
    assert [one.adjusted_p_value for one in adjusted] == pytest.approx(expected)
    assert [one.adjusted_held_out_p_value / 2 for one in adjusted] == pytest.approx(expected)
    assert [one.verdict for one in adjusted] == verdicts
    assert [one.clusters_needed is not None for one in adjusted] == [v == "inconclusive" for v in verdicts]
    assert adjust(adjusted, method=method, total=total) == adjusted


def test_bad_corrections_are_refused(three):
    with pytest.raises(ConfigError, match="Did you mean 'holm'"):
        adjust(three, method="holms")
    with pytest.raises(ConfigError, match="at least 3"):
        adjust(three, total=2)
    with pytest.raises(ConfigError, match="between 0 and 1"):
        replication({"gpt2": [float("nan")]})


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [
        ({"gpt2": [1e-6, 1e-6]}, 1),
        ({"gpt2": [0.001], "llama": [0.02]}, 0.02),
        ({"gpt2": [0.001], "llama": [0.02, 0.5]}, 0.04),
        ({"gpt2": [0.001], "llama": [0.02], "bloom": [0.9], "failed": []}, 0.06),
    ],
)
def test_replication_follows_its_closed_form(p_values, expected):
    assert replication(p_values) == pytest.approx(expected)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_an_effect_on_one_architecture_rarely_replicates(correlation):
    rng = np.random.default_rng(0)
    z = np.sqrt(correlation) * rng.normal(size=(4000, 1)) + np.sqrt(1 - correlation) * rng.normal(
        size=(4000, 4)
    )
    found = [replication({"real": [0.0], "a": p[:2], "b": p[2:3], "c": p[3:]}) <= 0.05 for p in norm.sf(z)]
    assert 0.01 < np.mean(found) < 0.06
