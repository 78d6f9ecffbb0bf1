"""The estimate that a verdict rests on, whichever version of the method made it."""

from collections.abc import Mapping, Sequence
from typing import Any


def has_population_gain(comparisons: Sequence[Mapping[str, Any]]) -> bool:
    """Results of the method's first version have none, and their verdicts rest on the held-out gain."""
    return all("population_gain" in each for each in comparisons)


def estimate(comparison: Mapping[str, Any]) -> tuple[float, Sequence[float | None]]:
    """A gain as a share of the baseline's loss, and its 95% interval."""
    if has_population_gain([comparison]):
        return comparison["population_gain"], comparison["population_interval"]
    return comparison["relative_gain"], comparison["relative_interval"]
