"""Checks of an Extractor's arguments, made before anything is downloaded."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

from limen.checks import require_one_of, require_whole
from limen.errors import ConfigError
from limen.records import Decoding, State

DTYPES = ("float32", "bfloat16", "float16")
LOCATIONS = ("residual", "normed")


@dataclass(frozen=True)
class Wanted:
    """What an entry holds besides compact paths and baselines."""

    keep_states: bool = False
    state: State = "before"

    def __post_init__(self) -> None:
        require_one_of("state", self.state, get_args(State))

    @property
    def reads_last(self) -> bool:
        """Whether the model reads a response's last token too, which it otherwise only predicts."""
        return self.state == "after"

    @property
    def while_generating(self) -> "Wanted":
        """Generation ends before the last token is read, so then it only has to give the tokens."""
        return Wanted() if self.reads_last else self

    @property
    def additions(self) -> dict[str, Any]:
        """To the cache's key. The usual entry has none, so its key is what it always was."""
        return {"state": self.state} if self.state == "after" else {}


def effective_decoding(decoding: Decoding) -> Decoding:
    """The checked settings, with everything that cannot change a response reset, as the cache keys them."""
    max_new_tokens = require_whole("max_new_tokens", decoding.max_new_tokens, least=1)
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
    if temperature == 0:
        return Decoding(max_new_tokens, stop=stops)
    nucleus = None if top_p is None or top_p == 1 else float(top_p)
    return Decoding(max_new_tokens, float(temperature), top_k, nucleus, seed, stops)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
