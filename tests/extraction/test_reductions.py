"""The reductions that run on the device, against NumPy in float64."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from scipy.stats import entropy

from limen.extraction.cache.entries import _expand_paths
from limen.extraction.forward import reductions
from limen.signals.confidence import probability_baselines
from limen.signals.geometry import trajectory_metrics
from tests.extraction.reference import assert_same_geometry


@pytest.fixture(params=["_cholesky_coordinates", "_gram_schmidt_coordinates"])
def compact(request, monkeypatch):
    """Each factorisation in turn. The second is what Apple's GPUs run."""
    monkeypatch.setattr(reductions, "_cholesky_coordinates", getattr(reductions, request.param))

    def paths(points):
        triangles = reductions.compact_paths(torch.as_tensor(points, dtype=torch.float32)).numpy()
        return _expand_paths(triangles, points.shape[1] - 2, "residual")

    return paths


@pytest.mark.parametrize(("layers", "width"), [(4, 32), (30, 576), (12, 8)])
def test_compact_paths_keep_the_geometry(compact, layers, width):
    random = np.random.default_rng(0)
    steps = random.normal(size=(40, layers + 2, width)) * random.lognormal(size=(40, layers + 2, 1))
    points = steps.cumsum(axis=1).astype(np.float32)
    points[:, 2:, 0] += 3000  # a massive activation, as real models have
    assert_same_geometry(compact(points), points[:, :-1], tolerance=5e-5)


def test_degenerate_paths_stay_degenerate(compact):
    start, step = np.random.default_rng(1).integers(-9, 9, size=(2, 16))
    multiples = np.array([[0, 1, 2, 3, 4, 5], [0, 1, 1, 2, 2, 2], [0, 0, 0, 0, 0, 0]])
    points = start + multiples[..., None] * step
    measured = trajectory_metrics(compact(points))
    for name, values in trajectory_metrics(points[:, :-1]).items():
        np.testing.assert_allclose(measured[name], values, atol=1e-4, err_msg=name)
    assert np.isnan(measured["turning_angle"][1:]).all()


def test_logit_summaries_match_the_baselines():
    logits = np.random.default_rng(2).normal(size=(12, 50_000)).astype(np.float32) * 4 - 100
    logits[0, :100] = -np.inf
    logits[1, 7] = 0  # all but certain
    logits[2, [3, 9]] = -70  # a tie
    logits[3] = 5
    tokens, summary = reductions.summarise_logits(torch.from_numpy(logits.copy()))
    assert tokens.tolist() == logits.argmax(axis=1).tolist()
    expected = np.stack(list(probability_baselines(logits).values()), axis=1)
    np.testing.assert_allclose(summary, expected, rtol=1e-5, atol=1e-7)


def test_the_lens_gives_banned_and_remote_tokens_no_weight():
    logits = (3 * np.random.default_rng(0).normal(size=(4, 3, 5000))).astype(np.float32)
    logits[0, :, :9], logits[1, 0, :4000], logits[2, -1, :4000], logits[3, 1, 7] = *[-np.inf] * 3, 500
    shares = softmax(logits.astype(np.float64), axis=-1)
    top, spread, divergence = reductions._against_last_layer(torch.from_numpy(logits))
    np.testing.assert_array_equal(top, shares.argmax(axis=-1))
    np.testing.assert_allclose(spread, entropy(shares, axis=-1), atol=1e-5)
    np.testing.assert_allclose(divergence, jensenshannon(shares, shares[:, -1:], axis=-1) ** 2, atol=1e-5)
