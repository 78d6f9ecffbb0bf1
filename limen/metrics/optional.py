"""Optional feature sets. Each maps paths [..., layers, width] to {name: array[...]}."""

import numpy as np
from numpy.typing import ArrayLike

from limen.errors import ConfigError
from limen.metrics.geometry import angle_between_units, as_paths, consecutive_angles, norm, ratio, unit
from limen.metrics.trajectory import trajectory_metrics
from limen.records import Array


def chain_of_embedding(mean_path: ArrayLike) -> dict[str, Array]:
    """CoE-R and CoE-C (Wang et al., arXiv 2410.13640) of a response's mean path."""
    path = as_paths(mean_path)
    first, last = path[..., 0, :], path[..., -1, :]
    magnitudes = ratio(norm(np.diff(path, axis=-2)), norm(last - first)[..., None])
    angles = ratio(consecutive_angles(path), angle_between_units(unit(first), unit(last))[..., None])
    return {
        "coe_r": magnitudes.mean(axis=-1) - angles.mean(axis=-1),
        "coe_c": np.abs((magnitudes * np.exp(1j * angles)).mean(axis=-1)),
    }


def layer_profiles(states: ArrayLike) -> dict[str, Array]:
    """`speed_l` is the step that block l makes; `angle_l` is the turn at its output."""
    steps = np.diff(as_paths(states), axis=-2)
    profiles = {"speed": norm(steps), "angle": consecutive_angles(steps)}
    return {
        f"{name}_{layer + 1}": values[..., layer]
        for name, values in profiles.items()
        for layer in range(values.shape[-1])
    }


def layer_window(states: ArrayLike, start: float, end: float) -> dict[str, Array]:
    """The seven metrics between two depths, given as fractions so that models of any depth compare."""
    paths = as_paths(states)
    blocks = paths.shape[-2] - 1
    first, last = round(start * blocks), round(end * blocks)
    if last - first < 2:
        raise ConfigError(
            f"The layer window {start}–{end} covers {last - first} of this model's {blocks} blocks, "
            "and angles need two. Widen the window."
        )
    return trajectory_metrics(paths[..., first : last + 1, :])


def endpoint_norms(states: ArrayLike) -> dict[str, Array]:
    """What a path's two ends give without its shape."""
    paths = as_paths(states)
    return {"first_norm": norm(paths[..., 0, :]), "last_norm": norm(paths[..., -1, :])}
