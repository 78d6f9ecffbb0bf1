import numpy as np
import pytest
from scipy.stats import ortho_group

from limen import LimenError, trajectory_metrics
from limen.signals.geometry import chain_of_embedding, endpoint_norms, layer_profiles, layer_window

SCALE_FREE = {"tortuosity", "speed_cv", "turning_angle"}


def random_path(seed):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(generator.integers(3, 15), generator.integers(2, 20)))


def scalars(values):
    return {name: float(value) for name, value in values.items()}


def test_right_angle_with_sides_three_and_four():
    assert scalars(trajectory_metrics([[0, 0], [3, 0], [3, 4]])) == pytest.approx(
        {
            "path_length": 7,
            "displacement": 5,
            "tortuosity": 1.4,
            "mean_speed": 3.5,
            "speed_cv": 0.5 / 3.5,
            "mean_acceleration": 5,
            "turning_angle": np.pi / 2,
        }
    )


@pytest.mark.parametrize("sides", [3, 5, 12])
def test_closed_regular_polygon(sides):
    angles = 2 * np.pi * (np.arange(sides + 1) % sides) / sides
    found = scalars(trajectory_metrics(np.c_[np.cos(angles), np.sin(angles)]))
    side = 2 * np.sin(np.pi / sides)
    assert found["path_length"] == pytest.approx(sides * side)
    assert found["turning_angle"] == pytest.approx(2 * np.pi / sides)
    assert found["mean_acceleration"] == pytest.approx(side**2)
    assert found["displacement"] == 0 and np.isnan(found["tortuosity"])


def test_tiny_turns_keep_their_precision():
    assert trajectory_metrics([[0, 0], [1, 0], [2, 1e-9]])["turning_angle"] == pytest.approx(
        1e-9, rel=1e-6, abs=0
    )


def test_degenerate_paths():
    still = scalars(trajectory_metrics(np.ones((4, 3))))
    assert {name for name, value in still.items() if np.isnan(value)} == SCALE_FREE
    assert all(value == 0 for name, value in still.items() if name not in SCALE_FREE)
    # The pause takes two pairs of steps out of the mean; it does not count as a turn of zero.
    assert trajectory_metrics([[0, 0], [1, 0], [1, 0], [2, 0], [2, 1]])["turning_angle"] == pytest.approx(
        np.pi / 2
    )
    one_step = trajectory_metrics([[0.0], [2.0]])
    assert (
        one_step["tortuosity"] == 1
        and np.isnan([one_step["turning_angle"], one_step["mean_acceleration"]]).all()
    )


def test_a_missing_state_spoils_only_its_own_path():
    paths = np.stack([random_path(0)] * 2)
    paths[1, -1, 0] = np.nan
    for values in trajectory_metrics(paths).values():
        assert np.isfinite(values[0]) and np.isnan(values[1])


@pytest.mark.parametrize("seed", range(20))
def test_rotation_translation_reversal_and_scaling(seed):
    path = random_path(seed)
    expected = scalars(trajectory_metrics(path))
    moved = path @ ortho_group.rvs(path.shape[1], random_state=seed) + 50 * path[0]
    assert scalars(trajectory_metrics(moved)) == pytest.approx(expected)
    assert scalars(trajectory_metrics(path[::-1])) == pytest.approx(expected)
    scaled = {name: value * (1 if name in SCALE_FREE else 37) for name, value in expected.items()}
    assert scalars(trajectory_metrics(37 * path)) == pytest.approx(scaled)
    assert expected["tortuosity"] >= 1 and 0 <= expected["turning_angle"] <= np.pi


def test_leading_axes_and_half_precision():
    paths = (300 * np.random.default_rng(0).normal(size=(2, 3, 5, 8))).astype(np.float16)
    for name, values in trajectory_metrics(paths).items():
        assert values.shape == (2, 3)
        assert values[1, 2] == pytest.approx(trajectory_metrics(paths[1, 2].astype(float))[name])


@pytest.mark.parametrize("states", [[1, 2, 3], [[1, 2]], [[1, 2], [3]], "text"])
def test_bad_shapes_are_refused(states):
    with pytest.raises(LimenError, match="states"):
        trajectory_metrics(states)


@pytest.mark.parametrize("seed", range(5))
def test_chain_of_embedding_against_a_loop(seed):
    path, length = random_path(seed), np.linalg.norm

    def angle(a, b):
        return np.arccos(a @ b / length(a) / length(b))

    pairs = list(zip(path[1:], path, strict=False))
    m = np.array([length(a - b) for a, b in pairs]) / length(path[-1] - path[0])
    a = np.array([angle(a, b) for a, b in pairs]) / angle(path[-1], path[0])
    expected = {
        "coe_r": m.mean() - a.mean(),
        "coe_c": np.hypot((m * np.cos(a)).mean(), (m * np.sin(a)).mean()),
    }
    assert scalars(chain_of_embedding(path)) == pytest.approx(expected)


def test_profiles_windows_and_endpoints():
    path = np.array([[0, 1], [3, 1], [3, 5], [3, 7], [3, 4]])
    assert scalars(layer_profiles(path)) == pytest.approx(
        {
            "speed_1": 3,
            "speed_2": 4,
            "speed_3": 2,
            "speed_4": 3,
            "angle_1": np.pi / 2,
            "angle_2": 0,
            "angle_3": np.pi,
        }
    )
    assert layer_window(path, 0, 0.5)["displacement"] == 5
    assert layer_window(path, 0.5, 1)["tortuosity"] == 5
    assert scalars(endpoint_norms(path)) == {"first_norm": 1, "last_norm": 5}
    with pytest.raises(LimenError, match="Widen"):
        layer_window(path, 0, 0.25)
