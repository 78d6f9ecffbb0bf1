import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from limen.errors import DataError, LimenWarning
from limen.signals.confidence import probability_baselines
from limen.signals.geometry import trajectory_metrics

pytestmark = pytest.mark.filterwarnings("error::limen.errors.LimenWarning")
RANDOM = np.random.default_rng(0)
HIDDEN = tuple(torch.tensor(RANDOM.normal(size=(5, 1, 7, 8))))  # by layer: [batch, tokens, width]
LOGITS = 3 * RANDOM.normal(size=(4, 1000))
SORTED = np.sort(log_softmax(LOGITS, axis=-1))[:, ::-1]


@pytest.mark.parametrize("states", [HIDDEN, HIDDEN[1:], (HIDDEN, HIDDEN)], ids=["forward", "cut", "generate"])
def test_a_hidden_states_tuple_is_refused(states):
    with pytest.raises(DataError, match=r"torch.stack\(hidden_states, dim=-2\)"):
        trajectory_metrics(states)


@pytest.mark.parametrize(
    "states", [list(HIDDEN), [each.numpy() for each in HIDDEN], [each[0] for each in HIDDEN]]
)
def test_a_list_made_from_it_is_warned_of(states):
    with pytest.warns(LimenWarning, match="one array per layer"):
        trajectory_metrics(states)


def test_right_ways_to_pass_states_agree_in_silence():
    stacked = torch.stack(HIDDEN, dim=-2)[0]
    expected = trajectory_metrics(stacked)["path_length"]
    for states in (stacked.tolist(), list(stacked.numpy())):
        np.testing.assert_array_equal(trajectory_metrics(states)["path_length"], expected)
    assert trajectory_metrics(tuple(each[0, -1] for each in HIDDEN))["path_length"] == expected[-1]


@pytest.mark.parametrize(
    ("scores", "sign"),
    [
        (SORTED[:, :5], "sums to as little as"),
        (SORTED[0, :2], "sums to as little as"),
        (SORTED[:, [3, 0, 2, 1]], "sums to as little as"),
        (SORTED[:, :20] + 30, "every row is sorted"),
        (np.where(LOGITS > 5, LOGITS, -np.inf), "minus infinity"),
    ],
)
def test_top_k_scores_are_warned_of(scores, sign):
    with pytest.warns(LimenWarning, match=sign):
        probability_baselines(scores)


@pytest.mark.parametrize(
    "scores",
    [LOGITS, LOGITS - 15, LOGITS[:, :4] - 90, SORTED, np.log([0.5, 0.3, 0.2]), [2, 1, 0], np.zeros((9, 9))],
)
def test_whole_distributions_pass_in_silence(scores):
    assert np.isfinite(probability_baselines(scores)["entropy"]).all()


def test_token_ids_may_be_on_another_device():
    class OnACard:
        def detach(self):
            return self

        def cpu(self):
            return torch.arange(4)

    found = probability_baselines(torch.tensor(LOGITS), OnACard())["log_probability"]
    np.testing.assert_array_equal(found, probability_baselines(LOGITS, range(4))["log_probability"])


def test_a_list_of_tensors_with_gradients_is_refused_as_data():
    with pytest.raises(DataError, match="detach"):
        trajectory_metrics(list(torch.ones(3, 4, requires_grad=True)))


@pytest.mark.parametrize("k", [1, 2, 5])
def test_top_k_log_probabilities_give_what_they_determine(k):
    expected = probability_baselines(LOGITS) | {"entropy": np.nan} | ({"margin": np.nan} if k == 1 else {})
    for name, values in probability_baselines(SORTED[:, :k], top_k=True).items():
        np.testing.assert_allclose(values, expected[name])


def test_a_confident_top_k_is_not_rescaled_and_a_placeholder_is_no_value():
    with pytest.warns(LimenWarning, match="top_k=True"):
        found = probability_baselines([[*np.log([0.999, 0.0005]), -9999], [-1e-5, -9999, -9999]], [2, 0])
    expected = [[np.nan] * 2, [0.9985, np.nan], [0.999, np.exp(-1e-5)], [np.nan, -1e-5]]
    np.testing.assert_allclose(list(found.values()), expected)
    with pytest.raises(DataError, match="must hold log-probabilities"):
        probability_baselines(SORTED[:, :5] + 30, top_k=True)
