"""The shape and size of a path through the layers. Formulas map [..., layers, width] to {name: [...]}."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from limen.errors import ConfigError
from limen.records import Array
from limen.signals.arrays import (
    angle_between_units,
    as_paths,
    check_layers_are_stacked,
    consecutive_angles,
    norm,
    ratio,
    unit,
)
from limen.signals.signal import SHUFFLES, Metric, Signal

METRIC_NAMES = (
    "path_length",
    "displacement",
    "tortuosity",
    "mean_speed",
    "speed_cv",
    "mean_acceleration",
    "turning_angle",
)

_OWN = "LIMEN's own"

_LOCATING = "where a function is located"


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


TRAJECTORY = Signal(
    name="trajectory",
    metrics=(
        Metric("path_length", "total movement", "reasoning effort"),
        Metric("displacement", "net change", "semantic progress"),
        Metric("tortuosity", "how indirect the route is", "confusion or intelligence"),
        Metric("mean_speed", "the typical step", "latency"),
        Metric("speed_cv", "how uneven the steps are", "control-theory instability"),
        Metric("mean_acceleration", "change of movement", "physical acceleration"),
        Metric("turning_angle", "change of direction", "a cognitive transition"),
    ),
    compute=lambda trace: trace.of_token_paths(trajectory_metrics),
    level="token",
    needs={"paths"},
    shuffles=SHUFFLES,
    source=_OWN,
    variant="Euclidean, on one token's residual stream from the first block's input to the last one's "
    "output.",
    caveat="States grow with depth, so the last blocks' steps weigh most in the lengths.",
)

COE = Signal(
    name="coe",
    metrics=(
        Metric("coe_r", "the mean path's relative steps, less its relative angles", "self-evaluation"),
        Metric(
            "coe_c", "the mean path's relative steps, summed with their angles as phases", "self-evaluation"
        ),
    ),
    compute=lambda trace: trace.of_mean_paths(chain_of_embedding),
    level="response",
    needs={"paths"},
    shuffles=("layers", "token_input"),
    source="Chain-of-Embedding: Wang et al., arXiv 2410.13640",
    variant="As the released code, on a response's mean path. With M_l = ‖d_l‖ / ‖h_L − h₀‖ and A_l = "
    "∠(h_(l+1), h_l) / ∠(h_L, h₀), CoE-R is mean M − mean A, and CoE-C is |mean(M_l · e^(iA_l))|. "
    "`features: coe` also takes the last state after the final norm, as that code does.",
    caveat="The released code also pools the prompt's first token, which ties the score to length. LIMEN "
    "pools response rows only.",
)
PROFILES = Signal(
    name="profiles",
    metrics=(
        Metric("speed", "one block's step", _LOCATING, per_layer=lambda blocks: range(1, blocks + 1)),
        Metric("angle", "the turn after one block", _LOCATING, per_layer=lambda blocks: range(1, blocks)),
    ),
    compute=lambda trace: trace.of_token_paths(layer_profiles),
    level="token",
    needs={"paths"},
    shuffles=SHUFFLES,
    source=_OWN,
    variant="`speed_1` … `speed_L` are each block's step, and `angle_1` … `angle_(L−1)` the turn after it.",
    caveat="Two columns a block need many rows, and differ between models of different depth.",
)

ENDPOINT_NORMS = Signal(
    name="endpoint_norms",
    metrics=(
        Metric("first_norm", "the size of the first state", "a path's shape"),
        Metric("last_norm", "the size of the last state", "a path's shape"),
    ),
    compute=lambda trace: trace.of_token_paths(endpoint_norms),
    level="token",
    needs={"paths"},
    role="baseline",
    shuffles=("token_rows", "token_input"),
    source=_OWN,
    variant="‖h₀‖ and ‖h_L‖. As baselines they ask whether a path's shape adds anything to its size.",
    caveat="The first norm mostly tells which token was read, and where.",
)


def window(start: float, end: float, blocks: int) -> Signal:
    """The seven metrics between two fractions of a model's depth."""
    prefix = f"window_{start * 100:g}_{end * 100:g}"

    def measure(paths: Array) -> dict[str, Array]:
        return {f"{prefix}_{name}": values for name, values in layer_window(paths, start, end).items()}

    measure(np.eye(blocks + 1))  # a window that is too narrow fails here, before any model runs
    return replace(
        TRAJECTORY,
        name=prefix,
        metrics=tuple(
            replace(each, name=f"{prefix}_{each.name}", label=each.name) for each in TRAJECTORY.metrics
        ),
        compute=lambda trace: trace.of_token_paths(measure),
    )
