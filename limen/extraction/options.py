"""An Extractor's arguments, checked before anything is downloaded, and how much one batch may hold."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, get_args

from limen.errors import ConfigError, require_one_of, require_whole
from limen.extraction.keep import Keep
from limen.records import MAX_NEW_TOKENS, Decoding, Reduction, State, layer_at

DTYPES = ("float32", "bfloat16", "float16")
_OF_ONE_LAYER = {"across_tokens", "last_state"}


@dataclass(frozen=True)
class OutputSpec:
    """What an entry holds besides compact paths and baselines."""

    keep_states: bool = False
    state: State = "before"
    readings: tuple[Reduction, ...] = ()
    layer: int | None = None  # of those readings that take one layer, and of segments
    keep: Keep = field(default_factory=Keep)

    @property
    def shift(self) -> int:
        """How many positions a row's states come after those that predict its token."""
        return int(self.state == "after")

    @property
    def keeps_opening(self) -> bool:
        """Whether the prompt's last token needs a row of its own, since no other holds its states."""
        return self.state == "after" and 0 in self.keep.points

    @property
    def reads_last(self) -> bool:
        """Whether the model reads a response's last token too, which it otherwise only predicts."""
        return self.state == "after" or "attention" in self.readings

    @property
    def while_generating(self) -> "OutputSpec":
        """Generation ends before the last token is read, so then it only has to give the tokens."""
        return OutputSpec(keep=Keep(paths=self.keep.paths)) if self.reads_last else self

    @property
    def key_fields(self) -> dict[str, Any]:
        """What it adds to the cache's key. The defaults add nothing."""
        kept = {"keep": self.keep.key_fields, "layer": self.layer} if self.keep.key_fields else {}
        if self.state == "before" and not self.readings:
            return kept
        readings = {"readings": self.readings, "layer": self.layer} if self.readings else {}
        return {"state": self.state, **readings, **kept}

    @property
    def with_paths(self) -> "OutputSpec":
        return replace(self, keep=replace(self.keep, paths=True))

    @property
    def without_keep(self) -> "OutputSpec":
        return replace(self, keep=Keep(), layer=self.layer if _OF_ONE_LAYER & set(self.readings) else None)


def output_spec(
    keep_states: bool, state: State, readings: Iterable[Reduction], depth: float, blocks: int, keep: Keep
) -> OutputSpec:
    require_one_of("state", state, get_args(State))
    names = [readings] if isinstance(readings, str) else list(readings)
    for name in names:
        require_one_of("reading", name, get_args(Reduction))
    if not _is_number(depth) or not 0 <= depth <= 1:
        raise ConfigError(f"reading_depth is {depth!r}. Give a fraction of the model's depth, from 0 to 1.")
    layer = layer_at(depth, blocks) if _OF_ONE_LAYER & set(names) or keep.has_segments else None
    if not (keep.layers or keep.means):  # then any reading point can be cut from the usual rows
        keep = replace(keep, points=(0,) if state == "after" and 0 in keep.points else ())
    return OutputSpec(
        bool(keep_states), state, tuple(name for name in get_args(Reduction) if name in names), layer, keep
    )


def effective_decoding(decoding: Decoding) -> Decoding:
    """The checked settings, with everything that cannot change a response reset, as the cache keys them."""
    max_new_tokens = decoding.max_new_tokens
    if max_new_tokens is not None:
        max_new_tokens = require_whole("max_new_tokens", max_new_tokens, least=1, most=MAX_NEW_TOKENS)
    seed = require_whole("seed", decoding.seed)
    top_k = None if decoding.top_k is None else require_whole("top_k", decoding.top_k, least=1)
    temperature, top_p = decoding.temperature, decoding.top_p
    if not _is_number(temperature) or not 0 <= temperature < math.inf:
        raise ConfigError(
            f"temperature is {temperature!r}. Give 0 for greedy decoding, or a positive number."
        )
    if top_p is not None and (not _is_number(top_p) or not 0 < top_p <= 1):
        raise ConfigError(f"top_p is {top_p!r}. Give a number above 0 and at most 1.")
    stops = (decoding.stop,) if isinstance(decoding.stop, str) else tuple(decoding.stop or ())
    if not all(isinstance(stop, str) and stop for stop in stops):
        raise ConfigError(f"stop is {decoding.stop!r}. Give strings of at least one character.")
    stops = tuple(sorted(set(stops)))
    after_text = bool(decoding.stop_after_text and stops)
    if temperature == 0:
        return Decoding(max_new_tokens, stop=stops, stop_after_text=after_text)
    nucleus = None if top_p is None or top_p == 1 else float(top_p)
    return Decoding(max_new_tokens, float(temperature), top_k, nucleus, seed, stops, after_text)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


@dataclass(frozen=True)
class BatchLimits:
    """None leaves a limit to the device's default."""

    batch_size: int | None
    token_budget: int | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                require_whole(name, value, least=1)
