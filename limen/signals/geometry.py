"""The shape and size of a path through the layers."""

from dataclasses import replace

import numpy as np

from limen.metrics.optional import chain_of_embedding, endpoint_norms, layer_profiles, layer_window
from limen.metrics.trajectory import trajectory_metrics
from limen.records import Array
from limen.signals.signal import SHUFFLES, Metric, Signal

_OWN = "LIMEN's own"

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
