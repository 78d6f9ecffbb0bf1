"""A comparison as grades, reports and checks read it, whether it is fresh or comes from results.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NotRequired, Self, TypedDict, cast

from limen.records import ReadingPoint
from limen.results.migrate.results import EarlierMethod, upgraded_comparison
from limen.results.types import Claim, Results
from limen.version import METHOD_VERSION

Interval = Sequence[float | None]  # 95%; an undefined end is None, and a missing interval is empty
Side = Literal["baseline", "full"]
SIDES: tuple[Side, ...] = ("baseline", "full")

# The names of the steps, in the order in which their columns join the baseline.
ALONE, CONTROLS, CONFIDENCE, IDENTITY = "alone", "controls", "confidence", "identity"
LAYER, READ_AT = "layer", "read_at"  # what the comparisons of a curve can run along, besides a column
NOT_EVALUATED = "not evaluated"
OWN_COLUMNS = "own columns"  # baselines that come from the user's data file


def point_name(point: ReadingPoint | None) -> str:
    return "" if point is None else f"at the {point}" if isinstance(point, str) else f"at token {point}"


@dataclass(frozen=True)
class Safeguard:
    """A check that applied. None can lower the p-value.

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


class Lead(TypedDict):
    difference: float
    interval: Interval


class Selection(Lead):
    """The mean outcome when each question keeps one response. `difference` is full minus baseline."""

    questions: int
    random: float
    majority: float | None
    baseline: float
    full: float
    oracle: float
    leads: dict[str, Lead]  # of the full predictor over each other way to pick
    samples: list[int]
    by_samples: dict[str, list[float]]  # for each way, when it picks among so many responses


class Abstention(Score):
    """The largest share of rows that each predictor can keep at this accuracy."""

    accuracy: float


class Transfer(TypedDict):
    """How predictors that never saw a level do on it."""

    level: str | None
    n_rows: int
    relative_gain: float
    relative_interval: Interval
    baseline: dict[str, float]  # AUROC or R²
    full: dict[str, float]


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


class Member(TypedDict):
    name: str
    n_rows: int
    gain: float | None
    band: Interval  # all the members' bands hold at once
    p_value: float | None  # adjusted
    verdict: str


class Difference(Lead):
    first: str
    second: str


class ComparisonSet(TypedDict):
    """Comparisons that are read together: a curve, or else a ranking."""

    along: str | None
    paired: bool  # the members are signals on the same rows
    members: list[Member]
    differences: list[Difference]  # all their intervals hold at once
    # What the members share.
    model: NotRequired[str]
    hypothesis: NotRequired[str]
    variant: NotRequired[str]
    read_at: NotRequired[ReadingPoint]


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
    mass_mean: tuple[str, ...] = ()
    folds: int | None = None
    repeats: int | None = None
    within: str | None = None
    questions: dict[str, int] | None = None
    selection: Selection | None = None
    abstention: Abstention | None = None
    transfer: Sequence[Transfer] = ()
    candidate_auroc: dict[str, float] = field(default_factory=dict)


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
    companion: "ComparisonRecord | None" = None  # pooled if this is within questions, and the reverse
    # From `examine`.
    steps: Sequence[Step] = ()
    per_metric: Sequence[MetricGain] = ()
    robustness: Robustness | None = None
    groups: Mapping[str, Sequence[GroupGain]] = field(default_factory=dict)
    shuffles: Mapping[str, Shuffle] = field(default_factory=dict)
    layers: ComparisonSet | None = None
    chosen_layers: Mapping[str, int] = field(default_factory=dict)
    # From a study.
    pooled_identity: Sequence[str] = ()
    layer_profiles: Mapping[str, Mapping[str, Mapping[str, Sequence[float]]]] = field(default_factory=dict)
    claim: Claim | None = None
    earlier_method: EarlierMethod | None = None

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        current = upgraded_comparison(saved)
        if other := current.get("companion"):
            heading = {each.name: current[each.name] for each in fields(Planned) if each.name in current}
            current["companion"] = cls.from_dict(heading | other)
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
    def column_auroc(self) -> float | None:
        """Of a signal that is one column, with nothing fitted. Below 0.5, a lower value is the better."""
        return next(iter(self.candidate_auroc.values()), None) if len(self.candidates) == 1 else None

    @property
    def reads_layer_order(self) -> bool:
        """Whether the signal describes a path through the layers, as far as the record tells."""
        if "layers" in self.shuffles:
            return self.shuffles["layers"]["status"] != "not applicable"
        return len(self.probes) < len(self.candidates)

    @property
    def picks(self) -> Selection | None:
        """Its own `selection`, or else its companion's."""
        return self.selection or (self.companion.selection if self.companion else None)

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


def sets_of(results: Results) -> list[ComparisonSet]:
    return cast(list[ComparisonSet], results.get("comparison_sets", []))


def not_evaluated_of(results: Results) -> list[NotEvaluated]:
    return list(map(NotEvaluated.from_dict, results["not_evaluated"])) if results["kind"] == "study" else []
