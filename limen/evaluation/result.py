"""The result of a comparison, and the rule that turns its numbers into a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from limen.display.views import Views, in_brief
from limen.evaluation.population import Outlook
from limen.records import Array
from limen.storage import jsonable
from limen.version import METHOD_VERSION

HISTOGRAM_BINS = 40
_UNSAVED = (
    "statistic",
    "null_distribution",
    "held_out_null_distribution",
    "predictions",
    "outlook",
    "n_hypotheses",
)


def decide(*, is_real: bool, is_large: bool, is_bounded: bool, helps_held_out: Callable[[], bool]) -> str:
    """The verdict. The held-out gain is asked for only where it matters."""
    if is_real and is_large and helps_held_out():
        return "useful"
    if is_bounded:
        return "negligible"
    return "detectable" if is_real else "inconclusive"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Views):
    """What the candidates add to baselines and controls. Intervals and bounds are never adjusted."""

    outcome: str
    outcome_type: str
    baselines: tuple[str, ...]
    candidates: tuple[str, ...]
    controls: tuple[str, ...]
    split: str
    n_rows: int  # that were scored
    n_clusters: int
    outcome_mean: float  # of the scored rows, after any transform
    excluded: dict[str, int]
    notes: tuple[str, ...]
    population_gain: float  # the estimated relative gain with unlimited data
    population_interval: tuple[float, float]  # 95%
    upper_bound: float  # the upper end of that interval
    gain: float  # baseline loss minus full loss on held-out rows: nats, or squared error
    relative_gain: float
    interval: tuple[float, float]
    relative_interval: tuple[float, float]
    p_value: float
    held_out_p_value: float
    adjusted_p_value: float
    adjusted_held_out_p_value: float
    alpha: float
    min_gain: float
    beats_constant: bool  # the full predictor does better than guessing the scored rows' mean
    misfit: (
        dict[str, Any] | None
    )  # the held-out gain again, with mirrors; only where there is a gain to explain
    other_shapes: dict[str, Any] | None  # the search beyond lines and squares; only where those add little
    scores: dict[str, Any]
    curves: dict[str, Any]
    statistic: float  # of the conditional test
    null_distribution: Array
    held_out_null_distribution: Array  # of `gain`
    predictions: dict[str, Array]  # held-out, in the order of the frame's rows; NaN where one was not scored
    outlook: Outlook
    n_hypotheses: int = 1  # over which the p-values were adjusted
    method_version: int = METHOD_VERSION
    verdict: str = field(init=False)

    def __post_init__(self) -> None:
        verdict = decide(
            is_real=self.adjusted_p_value <= self.alpha,
            is_large=self.population_gain >= self.min_gain,
            is_bounded=self.population_interval[1] < self.min_gain,
            helps_held_out=lambda: self.gain > 0,
        )
        object.__setattr__(self, "verdict", verdict)

    @property
    def clusters_to_settle(self) -> int:
        return self.outlook.clusters_needed(self.alpha / self.n_hypotheses, self.min_gain)

    @property
    def clusters_needed(self) -> int | None:
        """About how many clusters would settle an inconclusive comparison."""
        return self.clusters_to_settle if self.verdict == "inconclusive" else None

    def to_dict(self) -> dict[str, Any]:
        """Strict-JSON data, with the null distributions as histograms."""
        record = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in _UNSAVED}
        record["clusters_needed"] = self.clusters_needed
        record["nulls"] = {
            "conditional": _histogram(self.null_distribution, self.statistic),
            "held_out": _histogram(self.held_out_null_distribution, self.gain),
        }
        return jsonable(record)

    def _records(self) -> tuple[Sequence[dict[str, Any]], Sequence[dict[str, Any]]]:
        return [self.to_dict()], []

    def __repr__(self) -> str:
        return f"Comparison({in_brief(self.to_dict())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Comparison) and self.to_dict() == other.to_dict()


def _histogram(null: Array, observed: float) -> dict[str, Any]:
    low, high = null.min(), null.max()
    counts, edges = np.histogram(null, HISTOGRAM_BINS, (low, max(high, low + 1e-12 * max(abs(low), 1e-3))))
    return {"edges": edges, "counts": counts, "observed": observed}
