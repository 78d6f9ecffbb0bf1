"""What a signal is computed from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from limen.errors import ConfigError
from limen.records import Array, Span, Trajectories, layer_at

PathFunction = Callable[[Array], dict[str, Array]]  # paths [..., layers, width] -> {metric: array[...]}
_VALUES_PER_CHUNK = 2**21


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
