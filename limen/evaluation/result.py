"""The result of a comparison, the rule that turns its numbers into a verdict, and corrections over many."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from limen._util.storage import jsonable
from limen.errors import ConfigError, require_one_of, require_whole
from limen.evaluation.inference.conditional import Safeguard
from limen.evaluation.inference.gain import Forecast, units_needed
from limen.records import Array
from limen.report.views import Views, in_brief
from limen.version import METHOD_VERSION

HISTOGRAM_BINS = 40
_UNSAVED = (
    "statistic",
    "null_distribution",
    "held_out_null_distribution",
    "predictions",
    "forecast",
    "n_hypotheses",
)

METHODS = {"holm": "holm", "bh": "fdr_bh"}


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
    positive_label: float | None  # the value of a binary outcome that counts as 1
    baselines: tuple[str, ...]
    candidates: tuple[str, ...]
    controls: tuple[str, ...]
    probes: tuple[str, ...]  # the candidates that hold vectors
    fitted: tuple[str, ...]  # those that were taken as cross-validated on these rows
    split: str
    n_rows: int  # that were scored
    n_clusters: int
    outcome_mean: float  # of the scored rows, after any transform
    excluded: dict[str, int]
    notes: tuple[str, ...]
    predictor_family: tuple[str, ...]  # the blocks of terms in the candidates that the gain counts
    population_gain: float  # the share of the baseline's loss that the best predictor of that family removes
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
    strongest: tuple[str, ...]  # the candidates that the test rests on most
    safeguards: tuple[Safeguard, ...]  # the checks that raised p_value
    scores: dict[str, Any]
    curves: dict[str, Any]
    statistic: float  # of the conditional test
    null_distribution: Array
    held_out_null_distribution: Array  # of `gain`
    predictions: dict[str, Array]  # held-out, in the order of the frame's rows; NaN where one was not scored
    forecast: Forecast | None  # None where the sample is too small to support one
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
    def findable_gain(self) -> float | None:
        """The true gain that a sample like this one finds in 80% of tries."""
        return self.forecast.findable(self.alpha / self.n_hypotheses) if self.forecast else None

    @property
    def excludable_gain(self) -> float | None:
        """The gain that a sample like this one rules out in 80% of tries, if there is no effect."""
        return self.forecast.excludable if self.forecast else None

    @property
    def clusters_needed(self) -> int | None:
        """About how many clusters would find `min_gain`, or rule it out, in 80% of tries.

        It is given for an inconclusive comparison, if that is more than it has and at most ten times as many.
        """
        if self.verdict != "inconclusive" or self.findable_gain is None or self.excludable_gain is None:
            return None
        if self.safeguards or (self.forecast and self.forecast.units < self.n_clusters):
            return None  # the limit is a safeguard or a second grouping, and not the number of clusters
        needed = units_needed(self.n_clusters, max(self.findable_gain, self.excludable_gain), self.min_gain)
        return needed if needed and needed > 1.1 * self.n_clusters else None

    def to_dict(self) -> dict[str, Any]:
        """Strict-JSON data, with the null distributions as histograms."""
        record = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in _UNSAVED}
        record["safeguards"] = [asdict(each) for each in self.safeguards]
        record |= {
            name: getattr(self, name) for name in ("findable_gain", "excludable_gain", "clusters_needed")
        }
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


def adjust(
    comparisons: Iterable[Comparison], *, method: str = "holm", total: int | None = None
) -> list[Comparison]:
    """Correct both p-values over `total` hypotheses, and decide the verdicts again.

    Hypotheses without a comparison, such as those of a failed run, count as p = 1.
    """
    comparisons = list(comparisons)
    require_one_of("correction", method, list(METHODS))
    total = len(comparisons) if total is None else total
    require_whole("total", total, len(comparisons))
    if not comparisons:
        return []

    def corrected(p_values: list[float]) -> list[float]:
        from statsmodels.stats.multitest import multipletests

        return multipletests(p_values + [1.0] * (total - len(p_values)), method=METHODS[method])[1].tolist()

    conditional = corrected([comparison.p_value for comparison in comparisons])
    held_out = corrected([comparison.held_out_p_value for comparison in comparisons])
    return [
        replace(comparison, adjusted_p_value=p, adjusted_held_out_p_value=held_out_p, n_hypotheses=total)
        for comparison, p, held_out_p in zip(comparisons, conditional, held_out, strict=False)
    ]


def replication(p_values_by_architecture: Mapping[str, Sequence[float]], *, needed: int = 2) -> float:
    """The p-value for "the effect holds on at least `needed` architectures", from unadjusted p-values.

    Bonferroni over each architecture's models, then Bonferroni's partial conjunction over architectures.
    Both hold under any dependence, which matters because all models see the same items.
    """
    require_whole("needed", needed, 1)
    for name, p_values in p_values_by_architecture.items():
        if not all(0 <= p <= 1 for p in p_values):
            raise ConfigError(f"The p-values of {name!r} must lie between 0 and 1, not {list(p_values)}.")
    ranked = sorted(min(p, default=1.0) * max(len(p), 1) for p in p_values_by_architecture.values())
    if len(ranked) < needed:
        return 1.0
    return float(min(1.0, (len(ranked) - needed + 1) * ranked[needed - 1]))
