"""The shape and size of a path through the layers. Formulas map [..., layers, width] to {name: [...]}."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from limen.errors import ConfigError, DataError, LimenWarning
from limen.records import Array
from limen.signals.arrays import angle_between_units, as_array, consecutive_angles, norm, ratio, unit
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
    """Measure the size and shape of paths through the layers.

    A path is one token's states h_0 … h_L. Its steps are d_l = h_(l+1) − h_l, and norms are Euclidean.

    Parameters
    ----------
    states : array or tensor of shape (..., layers, width)
        At least two layers. For transformers' ``hidden_states``, pass ``torch.stack(hidden_states, dim=-2)``,
        whose last state has been through the final norm. The tuple itself is refused, but an array that was
        stacked along another axis cannot be told from a right one.

    Returns
    -------
    dict of str to ndarray of shape (...)
        In float64. A division by zero, or a mean of nothing, gives NaN.

        - ``path_length``: Σ ‖d_l‖
        - ``displacement``: ‖h_L − h_0‖
        - ``tortuosity``: path_length / displacement
        - ``mean_speed``: mean ‖d_l‖
        - ``speed_cv``: the population standard deviation of ‖d_l‖, over mean_speed
        - ``mean_acceleration``: mean ‖d_(l+1) − d_l‖
        - ``turning_angle``: the mean angle between consecutive non-zero steps, in radians

    Examples
    --------
    >>> import limen
    >>> metrics = limen.trajectory_metrics([[0, 0], [3, 0], [3, 4]])
    >>> [float(metrics[name]) for name in ("path_length", "displacement", "tortuosity")]
    [7.0, 5.0, 1.4]
    """
    _check_layers_are_stacked(states)
    paths = _as_paths(states)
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


TRAJECTORY = Signal(
    name="trajectory",
    title="the set of seven trajectory metrics",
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


def chain_of_embedding(mean_path: ArrayLike) -> dict[str, Array]:
    """CoE-R and CoE-C (Wang et al., arXiv 2410.13640) of a response's mean path."""
    path = _as_paths(mean_path)
    first, last = path[..., 0, :], path[..., -1, :]
    magnitudes = ratio(norm(np.diff(path, axis=-2)), norm(last - first)[..., None])
    angles = ratio(consecutive_angles(path), angle_between_units(unit(first), unit(last))[..., None])
    return {
        "coe_r": magnitudes.mean(axis=-1) - angles.mean(axis=-1),
        "coe_c": np.abs((magnitudes * np.exp(1j * angles)).mean(axis=-1)),
    }


COE = Signal(
    name="coe",
    title="Chain-of-Embedding",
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


def layer_profiles(states: ArrayLike) -> dict[str, Array]:
    """`speed_l` is the step that block l makes; `angle_l` is the turn at its output."""
    steps = np.diff(_as_paths(states), axis=-2)
    profiles = {"speed": norm(steps), "angle": consecutive_angles(steps)}
    return {
        f"{name}_{layer + 1}": values[..., layer]
        for name, values in profiles.items()
        for layer in range(values.shape[-1])
    }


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


def endpoint_norms(states: ArrayLike) -> dict[str, Array]:
    """What a path's two ends give without its shape."""
    paths = _as_paths(states)
    return {"first_norm": norm(paths[..., 0, :]), "last_norm": norm(paths[..., -1, :])}


ENDPOINT_NORMS = Signal(
    name="endpoint_norms",
    title="the size of the first and last state",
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


def layer_window(states: ArrayLike, start: float, end: float) -> dict[str, Array]:
    """The seven metrics between two depths, given as fractions so that models of any depth compare."""
    paths = _as_paths(states)
    blocks = paths.shape[-2] - 1
    first, last = round(start * blocks), round(end * blocks)
    if last - first < 2:
        raise ConfigError(
            f"The layer window {start}–{end} covers {last - first} of this model's {blocks} blocks, "
            "and angles need two. Widen the window."
        )
    return trajectory_metrics(paths[..., first : last + 1, :])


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


def _as_paths(states: Any) -> Array:
    paths = as_array(states, "states")
    if paths.ndim < 2 or paths.shape[-2] < 2 or paths.shape[-1] < 1:
        raise DataError(
            f"states has shape {paths.shape}. Pass [..., layers, width], with at least two layers."
        )
    return paths


def _check_layers_are_stacked(states: Any) -> None:
    """transformers gives a tuple with a tensor per layer, whose tokens would be taken for layers."""
    part = states
    while isinstance(part, tuple | list) and part:
        part = part[0]
    dimensions = getattr(part, "ndim", 0)
    if part is states or dimensions < 2:
        return
    message = (
        "states looks like transformers' hidden_states, with one array per layer, so the path would run "
        "across tokens. The layers must be the last axis but one: pass torch.stack(hidden_states, dim=-2). "
        "If each array holds whole paths, stack them into one array."
    )
    hints = [isinstance(states, tuple), hasattr(part, "detach"), dimensions > 2]
    if all(hints):
        raise DataError(message)
    if any(hints):
        warnings.warn(message, LimenWarning, stacklevel=3)
