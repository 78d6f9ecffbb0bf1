"""What a study keeps of a response's full states, in place of them all. Needs no torch.

Rows are counted within one response. With `shift` 1 a row's states have read its token, and with 0 they
predict it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from limen.errors import ConfigError, suggest
from limen.records import Array, CacheEntry, Span, Stretches, rows_known

Decode = Callable[[Sequence[int]], str]
LAST_ROWS = 2  # a probe reads the last row, or the one before it if that turns out to be huge


@dataclass(frozen=True)
class Keep:
    points: tuple[int, ...] = ()  # reading points before the end, in tokens; 0 is the prompt's end
    layers: tuple[int, ...] = ()  # whose states a probe reads
    rows: Span | Literal["every"] = "response"  # the part whose last rows it reads, or every row
    means: bool = False  # the mean path up to each point, and of each step
    every: int | None = None  # tokens in a segment
    split: str | None = None  # or the text that ends one
    pool: Literal["mean", "last"] = "mean"
    paths: bool = True  # or only the sizes of each row's states, which tell the huge ones

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise ConfigError(f"keep has no key {unknown[0]!r}. {suggest(unknown[0], known)}")
        return cls(**{**given, **{key: tuple(given.get(key, ())) for key in ("points", "layers")}})

    @property
    def has_segments(self) -> bool:
        return bool(self.every or self.split)

    @property
    def key_fields(self) -> dict[str, Any]:
        return {
            each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default
        }

    def parts(self, count: int, shift: int, steps: Sequence[int] = ()) -> Array:
        """[n, 2] the rows of each step, or else those known at each point that `count` tokens go beyond."""
        known = [(0, rows_known(point, shift)) for point in self.points if shift <= point < count]
        return np.array(list(pairwise([0, *steps])) or known, np.int64).reshape(-1, 2)

    def probed(self, count: int, shift: int, steps: Sequence[int] = ()) -> Array:
        """The rows that a probe may read. Where the reasoning ends is known only afterwards."""
        if self.rows != "response":
            return np.arange(count)
        parts = [*self.parts(count, shift, steps).tolist(), [0, count]]
        return np.unique([row for start, stop in parts for row in range(start, stop)[-LAST_ROWS:]])

    def narrowed(self, entry: CacheEntry) -> CacheEntry:
        """Once its reasoning is marked: with a probe's states for only the last rows of their span."""
        if "probed" not in entry.stretches or self.rows in ("response", "every"):
            return entry
        rows = np.flatnonzero(entry.rows["is_reasoning"] == (self.rows == "reasoning"))[-LAST_ROWS:]
        probed = Stretches.of_rows(rows, entry.stretches["probed"].values[rows])
        return replace(entry, stretches={**entry.stretches, "probed": probed})

    def segments(self, states: Array, tokens: Array, is_sink: Array, decode: Decode | None) -> Stretches:
        """From one layer's states, [rows, width]. The last segment may be shorter than the others."""
        if self.every:
            ends: Sequence[int] = range(self.every, len(states), self.every)
        else:
            assert self.split and decode
            ends = _delimited(tokens[:-1].tolist(), self.split, decode)
        # Only a response's first row can be a sink.
        bounds = [(a, b) for a, b in pairwise([int(is_sink[0]), *ends, len(states)]) if a < b]
        pooled = [
            states[b - 1] if self.pool == "last" else states[a:b].mean(axis=0, dtype=np.float64)
            for a, b in bounds
        ]
        values = np.array(pooled, np.float32).reshape(-1, states.shape[1])
        return Stretches(np.array(bounds, np.int64).reshape(-1, 2), values)

    def of_states(
        self, layer: int, states: Array, is_sink: Array, compact: Callable[[Array], Array]
    ) -> dict[str, Stretches]:
        """From a response's saved states, [rows, layers + 1, width]. `compact` makes paths of states."""
        kept = {}
        if self.layers:
            rows = self.probed(len(states), 0)
            kept["probed"] = Stretches.of_rows(rows, states[rows[:, None], self.layers].astype(np.float32))
        if self.means:
            parts = self.parts(len(states), 0)
            parts = parts[parts[:, 1] > is_sink[0]]
            means = [states[int(is_sink[0]) : stop].mean(axis=0, dtype=np.float64) for _, stop in parts]
            kept["mean_paths"] = Stretches(parts, compact(np.reshape(means, (-1, *states.shape[1:]))))
        if self.has_segments:
            kept["segments"] = self.segments(states[:, layer], np.zeros(0), is_sink, None)
        return kept


def _delimited(tokens: list[int], delimiter: str, decode: Decode) -> list[int]:
    """After how many tokens each segment ends: with the one that completes the delimiter, after some text."""
    ends, start, has_text = [], 0, False
    reach = len(delimiter.encode()) + 1  # no token is shorter than a byte
    for count in range(1, len(tokens) + 1):
        tail = decode(tokens[max(start, count - reach) : count])
        before, found, _ = tail.rpartition(delimiter)
        if found:
            ends += [count] if has_text or before.strip() else []
            start, has_text = count, False
        else:
            has_text |= bool(tail.strip())
    return ends
