"""What a signal declares, and what it is computed from. Its columns, shuffles and caveats follow."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from limen.errors import ConfigError, require_one_of, require_whole
from limen.records import Array, Span, Trajectories, layer_at

PathFunction = Callable[[Array], dict[str, Array]]  # paths [..., layers, width] -> {metric: array[...]}
_VALUES_PER_CHUNK = 2**21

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


def _as_written(_text: str, answer: str) -> str:
    return answer


@dataclass(frozen=True, eq=False)
class Trace:
    """One model's run on one family. A shuffled twin is the same signal on a shuffled trace."""

    run: Trajectories
    option_shares: Sequence[Array] = ()  # by item, its options' likelihoods, scaled to sum to one
    texts: Sequence[str] = field(default=(), kw_only=True)  # by item, its question and its response
    layer_order: Array | None = None  # under the layer shuffle
    span: Span = "response"  # the tokens that a mean path is taken over
    reading_depth: float = 0.5
    # From a response's text and its part outside the reasoning: one name for all that give one answer.
    name_answer: Callable[[str, str], str] = _as_written

    @property
    def layer(self) -> int:
        """Where signals of one layer are read."""
        return layer_at(self.reading_depth, self.run.model.layers)

    def reading(self, name: str) -> Array:
        """An array that a signal's `needs` have brought, by token or by response."""
        if name not in self.run.readings:
            raise ConfigError(
                f"A signal reads {name!r}, and this run has {', '.join(self.run.readings) or 'no readings'}. "
                "Check the name, and the signal's `needs`."
            )
        return self.run.readings[name]

    def by_layer(self, name: str) -> Array:
        """A reading [tokens, layers + 1], which the layer shuffle reorders."""
        return self.reading(name)[:, slice(None) if self.layer_order is None else self.layer_order]

    @property
    def states(self) -> Array:
        assert self.run.states is not None, "a signal that reads states must list them in its `needs`"
        return self.run.states

    def of_token_paths(self, function: PathFunction, *, full: bool = False) -> dict[str, Array]:
        """The function of each token's path: in compact coordinates, or with `full` in the model's own."""
        return self._apply(function, self.states if full else self.run.paths)

    def of_mean_paths(self, function: PathFunction, *, full: bool = False) -> dict[str, Array]:
        """The same, of each response's mean path."""
        run = self.run
        if self.span == "response" and not full and (run.states is None or not run.is_huge.any()):
            return self._apply(function, run.mean_paths)
        kept = run.is_within(self.span) & ~run.is_sink & ~run.is_huge
        return self._apply(function, response_means(self.states, run.offsets, kept))

    def _apply(self, function: PathFunction, paths: Array) -> dict[str, Array]:
        """In chunks, so that memory stays bounded."""
        size = max(1, _VALUES_PER_CHUNK // paths[0].size)
        layers = slice(None) if self.layer_order is None else self.layer_order
        parts = [function(paths[start : start + size, layers]) for start in range(0, len(paths), size)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def response_means(values: Array, offsets: Array, keep: Array) -> Array:
    """The mean over each response's kept rows of an array [rows, ...], entry by entry."""
    means = np.empty((len(offsets) - 1, *values.shape[1:]))
    for index in range(len(means)):
        rows = slice(offsets[index], offsets[index + 1])
        kept = values[rows][keep[rows]]
        finite = np.isfinite(kept)
        with np.errstate(invalid="ignore"):
            means[index] = kept.sum(axis=0, where=finite, dtype=np.float64) / finite.sum(axis=0)
    return means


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


def declaration_of(signal: Signal) -> dict[str, Any]:
    """All that decides its columns and their grade."""
    return {
        **{key: getattr(signal, key) for key in ("name", "target", "level", "role", "fitted", "in_default")},
        "needs": sorted(signal.needs),
        "shuffles": sorted(signal.shuffles),
        "metrics": [
            {"name": each.name, "summaries": list(each.summaries), "reveals_token": each.reveals_token}
            for each in signal.metrics
        ],
    }


def as_declared(declaration: dict[str, Any]) -> Signal:
    """It computes nothing."""
    metrics = tuple(Metric(describes="", no_evidence_of="", **each) for each in declaration["metrics"])
    return Signal(**{**declaration, "metrics": metrics}, compute=lambda _: {})


def caveats_of(names: Iterable[str], signals: Iterable[Signal]) -> list[Caveat]:
    """A name is a metric, one summary of a metric, or else a column of the user's own."""
    metrics = [metric for signal in signals for metric in signal.metrics]
    known = {f"{metric.name}_{summary}": metric.caveat for metric in metrics for summary in get_args(Summary)}
    known |= {metric.name: metric.caveat for metric in metrics}
    return list(dict.fromkeys(known.get(name, Caveat(name)) for name in names))
