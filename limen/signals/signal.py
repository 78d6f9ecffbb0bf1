"""What a signal declares. Columns, summaries, shuffles, caveats and grades all follow from it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from limen.checks import require_one_of, require_whole
from limen.errors import ConfigError
from limen.records import Array
from limen.signals.trace import Trace

Need = Literal[
    "probabilities",  # of the next token
    "options",  # the likelihoods of an item's options
    "paths",  # in compact coordinates
    "states",  # in full
    "text",  # the words of question and response
    "peers",  # the other models' outcomes
    # Readings that are reduced in the forward pass:
    "lens",
    "attention",
    "across_tokens",
    "certainty",
    # Readings that take further passes:
    "samples",
    "sample_states",
    "meanings",
    "self_evaluation",
    "whole_response",  # it cannot be limited to the reasoning or the answer
]
Level = Literal["token", "response", "item"]
Role = Literal["candidate", "baseline", "confidence"]
Fit = Literal["logistic", "mass_mean", "text"]
Summary = Literal["mean", "max", "min", "sum", "std", "first", "last"]
Shuffle = Literal["layers", "token_rows", "token_input"]
SHUFFLES: tuple[Shuffle, ...] = get_args(Shuffle)
_INTERNALS: set[Need] = {"paths", "states", "lens", "attention", "across_tokens", "sample_states"}


@dataclass(frozen=True)
class Caveat:
    """What reports and `limen list` say of a metric."""

    label: str
    describes: str = "the study's own measure"
    no_evidence_of: str = "a mechanism or a cause"


@dataclass(frozen=True)
class Metric:
    """One of the quantities that a signal gives."""

    name: str
    describes: str
    no_evidence_of: str
    summaries: tuple[Summary, ...] = ()  # over a response's tokens, besides those that the study asks for
    reveals_token: bool = False  # it tells whether the token was the model's first choice
    per_layer: Callable[[int], range] | None = None  # from a model's blocks: there is one `name_l` for each l
    label: str | None = None  # of its row in a report, where several metrics share one

    def __post_init__(self) -> None:
        for summary in self.summaries:
            require_one_of("summary", summary, get_args(Summary))

    @property
    def caveat(self) -> Caveat:
        label = self.label or (f"{self.name}_l" if self.per_layer else self.name)
        return Caveat(label, self.describes, self.no_evidence_of)

    def for_depth(self, blocks: int) -> list[Self]:
        if self.per_layer is None:
            return [self]
        shared = replace(self, per_layer=None, label=self.caveat.label)
        return [replace(shared, name=f"{self.name}_{layer}") for layer in self.per_layer(blocks)]


@dataclass(frozen=True, kw_only=True)
class Signal:
    """Metrics that are computed together from a trace. A hypothesis can give each of them any role."""

    name: str
    metrics: tuple[Metric, ...]
    compute: Callable[[Trace], Mapping[str, Array]]  # by metric, a value for each unit of `level`
    level: Level
    needs: Collection[Need]
    # Where `default` puts it. Confidence is a baseline that is always computed, and that every claim must
    # beat.
    role: Role = "candidate"
    shuffles: Collection[Shuffle] = ()  # those that can move it
    # If it gives vectors or words and not numbers: what the evaluation fits to them, on training rows.
    fitted: Fit | None = None
    version: int = 1  # raise it when the values change: a study registered with another then deviates
    in_default: bool = True  # false where only a hypothesis's naming it has turned it on
    target: str | None = None  # LIMEN sets it, on a user's signal: the `_target_` that made it
    source: str = ""  # who defined it
    variant: str = ""  # which of its definitions this is
    caveat: str = ""  # where it misleads

    def __post_init__(self) -> None:
        require_one_of("level", self.level, get_args(Level))
        require_one_of("role", self.role, get_args(Role))
        require_whole("version", self.version, least=1)
        if self.fitted is not None:
            require_one_of("fitted", self.fitted, get_args(Fit))
        for need in self.needs:
            require_one_of("need", need, get_args(Need))
        for shuffle in self.shuffles:
            require_one_of("shuffle", shuffle, SHUFFLES)
        if not isinstance(self.metrics, tuple | list) or {*map(type, self.metrics)} != {Metric}:
            raise ConfigError(f"The `metrics` of {self.name!r} must be a tuple of Metric, and not empty.")
        if self.fitted and self.shuffles:
            raise ConfigError(
                f"{self.name!r} is fitted, so shuffled labels replace its `shuffles`. Leave those out."
            )
        if "token_rows" in self.shuffles and self.level != "token":
            raise ConfigError(
                f"{self.name!r} has one value for each {self.level}, and so no token rows to shuffle. "
                "Take token_rows out of its `shuffles`."
            )

    @property
    def reads_internals(self) -> bool:
        return not _INTERNALS.isdisjoint(self.needs)

    @property
    def notes(self) -> dict[str, str]:
        """What `limen list` and the manual say of it as a whole."""
        notes = {"Source": self.source, "Variant": self.variant, "Caveat": self.caveat}
        return {title: text for title, text in notes.items() if text}

    def for_depth(self, blocks: int) -> Self:
        """With each per-layer metric spelled out for a model of this many blocks."""
        metrics = (each for metric in self.metrics for each in metric.for_depth(blocks))
        return replace(self, metrics=tuple(metrics))
