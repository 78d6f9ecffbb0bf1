"""The shape of a path through time: one layer's states, pooled over each segment of a response."""

from dataclasses import replace

import numpy as np

from limen.records import Array
from limen.signals.arrays import consecutive_angles, norm, ratio
from limen.signals.geometry import TRAJECTORY, trajectory_metrics
from limen.signals.signal import Metric, Signal, Trace

FEWEST_SEGMENTS = 3  # that give every metric


def menger_curvature(path: Array) -> float:
    """[points, width] -> the mean of 4 · area / (‖AB‖ ‖BC‖ ‖AC‖) over successive distinct A, B and C."""
    # By the law of sines. Unlike Heron's formula, it keeps its precision on a nearly straight path.
    curvatures = ratio(2 * np.sin(consecutive_angles(np.diff(path, axis=0))), norm(path[2:] - path[:-2]))
    finite = curvatures[np.isfinite(curvatures)]
    return float(finite.mean()) if len(finite) else np.nan


def _measure(trace: Trace) -> dict[str, Array]:
    values = np.full((len(trace.run), len(TIME_PATH.metrics)), np.nan)
    for row, path in zip(values, trace.time_paths(), strict=True):
        if len(path) > 1:
            row[:] = [*trajectory_metrics(path).values(), menger_curvature(path)]
    return {metric.name: column for metric, column in zip(TIME_PATH.metrics, values.T, strict=True)}


TIME_PATH = Signal(
    name="time_path",
    title="the shape of the path through time",
    metrics=(
        *(
            replace(each, name=f"time_{each.name}", describes=f"through time, {each.describes}")
            for each in TRAJECTORY.metrics
        ),
        Metric("time_menger_curvature", "through time, how tightly the path bends", "a change of thought"),
    ),
    compute=_measure,
    level="response",
    needs={"segments"},
    shuffles={"segments"},
    source="after Gjølbye et al., arXiv 2605.15454",
    variant="The seven metrics, and the mean Menger curvature of successive points. The points are a "
    "response's `segments`, at the layer that `reading_depth` sets. The authors take single states, as "
    "`pool: last` does, and their directness is 1 / `time_tortuosity`.",
    caveat="Its length and tortuosity grow with the number of segments, so much of it is the response's "
    f"length. A response of fewer than {FEWEST_SEGMENTS} segments has no angles.",
)
