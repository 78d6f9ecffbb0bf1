"""Pure array functions: trajectory metrics and probability baselines."""

from limen.metrics.probability import BASELINE_NAMES, probability_baselines
from limen.metrics.trajectory import METRIC_NAMES, trajectory_metrics

__all__ = ["BASELINE_NAMES", "METRIC_NAMES", "probability_baselines", "trajectory_metrics"]
