import numpy as np
import pytest
from scipy import special, stats

from limen import LimenError, probability_baselines


def test_known_distribution():
    found = probability_baselines(np.log([0.25, 0.5, 0.125, 0.125]) + 1000, token_ids=2)
    assert found == pytest.approx(
        {
            "entropy": 1.75 * np.log(2),
            "margin": 0.25,
            "top1_probability": 0.5,
            "log_probability": np.log(0.125),
        }
    )


def test_masked_tokens_and_ties():
    found = probability_baselines([0, 0, -np.inf])
    assert found == pytest.approx(
        {"entropy": np.log(2), "margin": 0, "top1_probability": 0.5, "log_probability": np.log(0.5)}
    )


def test_entropy_against_scipy_for_half_precision_batches():
    logits = np.random.default_rng(0).normal(scale=4, size=(3, 4, 5000)).astype(np.float16)
    expected = stats.entropy(special.softmax(logits.astype(float), axis=-1), axis=-1)
    np.testing.assert_allclose(probability_baselines(logits)["entropy"], expected)


@pytest.mark.parametrize("ids", [[0], [0, 3], [0, -1], [0.0, 1.0], [0, [1]]])
def test_bad_token_ids_are_refused(ids):
    with pytest.raises(LimenError, match="token_ids"):
        probability_baselines(np.zeros((2, 3)), ids)
