"""A comparison as grades, reports and checks read it, whether it is fresh or comes from results.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypedDict

from limen.records import ReadingPoint
from limen.results.migrate.results import EarlierMethod, upgraded_comparison
from limen.results.types import Claim, Results
from limen.version import METHOD_VERSION

Interval = Sequence[float | None]  # 95%; an undefined end is None, and a missing interval is empty
Side = Literal["baseline", "full"]
SIDES: tuple[Side, ...] = ("baseline", "full")

# The names of the steps, in the order in which their columns join the baseline.
ALONE, CONTROLS, CONFIDENCE, IDENTITY = "alone", "controls", "confidence", "identity"
OWN_COLUMNS = "own columns"  # baselines that come from the user's data file


def point_name(point: ReadingPoint | None) -> str:
    return "" if point is None else f"at the {point}" if isinstance(point, str) else f"at token {point}"


@dataclass(frozen=True)
class Safeguard:
    """A check that raised the p-value.

    Attributes
    ----------
    name : str
        Which check it was.
    columns : tuple of str
        The columns that it concerns.
    p_value_without : float
        The p-value before it.
    """

    name: str
    columns: tuple[str, ...]
    p_value_without: float


class Score(TypedDict):
    baseline: float
    full: float
    difference: float
    interval: Interval


class Gain(TypedDict):
    """A fall in held-out loss, in nats or squared error."""

    gain: float
    interval: Interval


class Step(Gain):
    name: str
    columns: list[str]
    population_gain: float
    population_interval: Interval
    relative_gain: float
    relative_interval: Interval
    baseline: dict[str, float]  # AUROC or R²
    full: dict[str, float]


class MetricGain(TypedDict):
    name: str
    alone: Gain
    left_out: Gain


class GroupGain(Gain):
    level: str | None
    n_rows: int
    outcome_mean: float


class Robustness(Gain):
    learner: str
    relative_gain: float
    relative_interval: Interval
    held_out_p_value: float


class Shuffle(TypedDict):
    status: Literal["beaten", "not beaten", "not applicable"]
    draws: int
    gain: float | None
    difference: float | None
    interval: Interval | None


class Histogram(TypedDict):
    edges: Sequence[float]
    counts: Sequence[int]
    observed: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComparisonFields:
    """What `limen.evaluation.Comparison` saves as it is. That class describes each field."""

    outcome: str
    outcome_type: str
    positive_label: float | None
    baselines: tuple[str, ...]
    candidates: tuple[str, ...]
    controls: tuple[str, ...]
    probes: tuple[str, ...]
    fitted: tuple[str, ...]
    split: str
    n_rows: int
    n_clusters: int
    outcome_mean: float
    excluded: dict[str, int]
    notes: tuple[str, ...]
    leak_warnings: tuple[str, ...]
    predictor_family: tuple[str, ...]
    population_gain: float
    population_interval: tuple[float, float]
    upper_bound: float
    gain: float
    relative_gain: float
    interval: tuple[float, float]
    relative_interval: tuple[float, float]
    p_value: float
    held_out_p_value: float
    adjusted_p_value: float
    adjusted_held_out_p_value: float
    alpha: float
    min_gain: float
    strongest: tuple[str, ...]
    safeguards: tuple[Safeguard, ...]
    scores: dict[str, Score]
    curves: dict[str, dict[Side, dict[str, Sequence[float]]]]
    method_version: int = METHOD_VERSION


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Planned:
    """What a comparison is about. That of a table has at most a `model`, which is the table's name."""

    model: str = ""
    hypothesis: str | None = None
    variant: str = ""
    role: str = "primary"
    statement: str | None = None
    families: Sequence[str] = ()
    level: str = "row"
    read_at: ReadingPoint | None = None

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{each.name: saved[each.name] for each in fields(cls) if each.name in saved})

    @property
    def is_of_study(self) -> bool:
        """Only there does LIMEN know what the columns mean."""
        return self.hypothesis is not None

    @property
    def is_primary(self) -> bool:
        return self.role != "secondary"

    @property
    def question(self) -> str:
        """The hypothesis, with the swept choices and the reading point that set this comparison apart."""
        return " ".join(filter(None, [self.hypothesis, self.variant, point_name(self.read_at)]))

    @property
    def label(self) -> str:
        return self.question if self.is_primary else f"{self.question} (secondary)"


@dataclass(frozen=True, eq=False, kw_only=True)
class NotEvaluated(Planned):
    error: str


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparisonRecord(Planned, ComparisonFields):
    verdict: str
    clusters_needed: int | None
    nulls: Mapping[str, Histogram]
    # From `examine`.
    steps: Sequence[Step] = ()
    per_metric: Sequence[MetricGain] = ()
    robustness: Robustness | None = None
    groups: Mapping[str, Sequence[GroupGain]] = field(default_factory=dict)
    shuffles: Mapping[str, Shuffle] = field(default_factory=dict)
    # From a study.
    pooled_identity: Sequence[str] = ()
    layer_profiles: Mapping[str, Mapping[str, Mapping[str, Sequence[float]]]] = field(default_factory=dict)
    claim: Claim | None = None
    earlier_method: EarlierMethod | None = None

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        current = upgraded_comparison(saved)
        return super().from_dict(current | {"safeguards": [Safeguard(**e) for e in current["safeguards"]]})

    @property
    def has_population_gain(self) -> bool:
        """Or else the held-out gain stands in for it."""
        return not (self.earlier_method and self.earlier_method.rests_on_held_out_gain)

    @property
    def supports_claim(self) -> bool:
        return self.claim is not None and self.claim["grade"] != "descriptive"

    @property
    def is_binary(self) -> bool:
        return self.outcome_type == "binary"

    @property
    def score_key(self) -> str:
        return "auroc" if self.is_binary else "r2"

    @property
    def score(self) -> Score:
        return self.scores[self.score_key]

    @property
    def score_alone(self) -> float | None:
        """Of a predictor that knows the signal and nothing else."""
        return next((step["full"][self.score_key] for step in self.steps if step["name"] == ALONE), None)

    @property
    def signal_names(self) -> list[str]:
        return list(map(str, [each["name"] for each in self.per_metric] or self.candidates))

    def relative(self, gain: float | None, interval: Interval | None = None) -> tuple[float | None, Interval]:
        """A gain in nats or squared error, as a share of the baseline's loss."""
        loss = self.scores["log_loss" if self.is_binary else "squared_error"]["baseline"]
        share, *ends = (e / loss if loss and e is not None else None for e in (gain, *(interval or ())))
        return share, ends


def comparisons_of(results: Results) -> list[ComparisonRecord]:
    return list(map(ComparisonRecord.from_dict, results["comparisons"]))


def not_evaluated_of(results: Results) -> list[NotEvaluated]:
    return list(map(NotEvaluated.from_dict, results["not_evaluated"])) if results["kind"] == "study" else []
