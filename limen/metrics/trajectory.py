"""The seven metrics of a token's path through the layers."""

import numpy as np
from numpy.typing import ArrayLike

from limen.metrics.geometry import as_paths, consecutive_angles, norm, ratio
from limen.metrics.mistakes import check_layers_are_stacked
from limen.records import Array

METRIC_NAMES = (
    "path_length",
    "displacement",
    "tortuosity",
    "mean_speed",
    "speed_cv",
    "mean_acceleration",
    "turning_angle",
)


def trajectory_metrics(states: ArrayLike) -> dict[str, Array]:
    """Metrics of paths shaped [..., layers, width], each shaped [...]. Undefined values are NaN."""
    check_layers_are_stacked(states)
    paths = as_paths(states)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(paths, axis=-2)
        speeds = norm(steps)
        length = speeds.sum(axis=-1)
        mean_speed = speeds.mean(axis=-1)
        displacement = norm(paths[..., -1, :] - paths[..., 0, :])
        accelerations = norm(np.diff(steps, axis=-2))
        turns = (speeds[..., :-1] != 0) & (speeds[..., 1:] != 0)
        angles = np.where(turns, consecutive_angles(steps), 0)
        values = (
            length,
            displacement,
            ratio(length, displacement),
            mean_speed,
            ratio(speeds.std(axis=-1), mean_speed),
            ratio(accelerations.sum(axis=-1), np.asarray(accelerations.shape[-1])),
            ratio(angles.sum(axis=-1), turns.sum(axis=-1)),
        )
    return {name: np.asarray(value) for name, value in zip(METRIC_NAMES, values, strict=True)}
