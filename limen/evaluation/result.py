"""The result of a comparison, and the rule that turns its numbers into a verdict."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from limen.records import Array
from limen.storage import jsonable

HISTOGRAM_BINS = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """What the candidates add to baselines and controls. Intervals and bounds are never adjusted."""

    outcome: str
    outcome_type: str
    baselines: tuple[str, ...]
    candidates: tuple[str, ...]
    controls: tuple[str, ...]
    split: str
    n_rows: int  # that were scored
    n_clusters: int
    excluded: dict[str, int]
    notes: tuple[str, ...]
    gain: float  # baseline loss minus full loss on held-out rows: nats, or squared error
    relative_gain: float
    interval: tuple[float, float]
    relative_interval: tuple[float, float]
    upper_bound: float  # 95%, on the population's relative gain
    p_value: float
    held_out_p_value: float
    adjusted_p_value: float
    adjusted_held_out_p_value: float
    alpha: float
    min_gain: float
    beats_constant: bool  # the full predictor does better than guessing the scored rows' mean
    misfit: dict[str, Any] | None  # run only where the verdict could be `useful`
    other_shapes: dict[str, Any] | None  # run only where it could be `negligible`
    scores: dict[str, Any] = field(repr=False)
    curves: dict[str, Any] = field(repr=False)
    statistic: float = field(repr=False)  # of the conditional test
    null_distribution: Array = field(repr=False)
    held_out_null_distribution: Array = field(repr=False)  # of `gain`
    clusters_to_settle: int = field(repr=False)
    verdict: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "verdict", self._decide())

    def _decide(self) -> str:
        significant = self.adjusted_p_value <= self.alpha and self.gain > 0
        if (
            significant
            and self.adjusted_held_out_p_value <= self.alpha
            and self.relative_gain >= self.min_gain
            and self.beats_constant
            and (self.misfit is None or self.misfit["survived"])
        ):
            return "useful"
        if self.upper_bound < self.min_gain and not (self.other_shapes and self.other_shapes["found"]):
            return "negligible"
        return "detectable" if significant else "inconclusive"

    @property
    def clusters_needed(self) -> int | None:
        """About how many clusters would settle an inconclusive comparison."""
        return self.clusters_to_settle if self.verdict == "inconclusive" else None

    def to_dict(self) -> dict[str, Any]:
        """Strict-JSON data, with the null distributions as histograms."""
        inner = ("statistic", "null_distribution", "held_out_null_distribution", "clusters_to_settle")
        record = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in inner}
        record["clusters_needed"] = self.clusters_needed
        record["nulls"] = {
            "conditional": _histogram(self.null_distribution, self.statistic),
            "held_out": _histogram(self.held_out_null_distribution, self.gain),
        }
        return jsonable(record)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Comparison) and self.to_dict() == other.to_dict()


def _histogram(null: Array, observed: float) -> dict[str, Any]:
    low, high = null.min(), null.max()
    counts, edges = np.histogram(null, HISTOGRAM_BINS, (low, max(high, low + 1e-12 * max(abs(low), 1e-3))))
    return {"edges": edges, "counts": counts, "observed": observed}
