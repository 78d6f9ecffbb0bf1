"""The shape and size of a path through the layers."""

from dataclasses import replace

import numpy as np

from limen.metrics.optional import chain_of_embedding, endpoint_norms, layer_profiles, layer_window
from limen.metrics.trajectory import trajectory_metrics
from limen.records import Array
from limen.signals.signal import SHUFFLES, Metric, Signal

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
)

_LOCATING = "where a function is located"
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
