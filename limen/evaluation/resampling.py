"""Sign flips and the bootstrap, both over whole clusters."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, stdtrit

from limen.records import Array

MAX_UNITS = 4096
BOOTSTRAP_DRAWS = 1000


def unit_starts(cluster: Array) -> Array:
    """The first row of each resampling unit, for ascending cluster codes.

    A unit is a cluster. Beyond MAX_UNITS it is several: still independent, and the cost stops growing.
    """
    starts = np.flatnonzero(np.diff(cluster, prepend=-1))
    if len(starts) <= MAX_UNITS:
        return starts
    return starts[np.arange(MAX_UNITS) * len(starts) // MAX_UNITS]


def smallest_p_value(clusters: int, permutations: int) -> float:
    """The lowest p-value that either test can give with so many clusters and draws."""
    return max(1 / (1 + permutations), 2.0 ** (1 - max(clusters, 1)))


def flipped_sums(values: Array, permutations: int, seed: int) -> Iterator[Array]:
    """Σ ±values over units, for [columns, units]: batches of [columns, draws].

    Where the draws suffice, every sign pattern is used once instead, up to a change of all signs and
    leaving out the observed one.
    """
    units = values.shape[1]
    exact = smallest_p_value(units, permutations) == 2.0 ** (1 - units)
    draws = 2 ** (units - 1) - 1 if exact else permutations
    rng = np.random.default_rng([seed, 2])
    step = max(64, 2**19 // max(units, 256))
    # Single precision is twice as fast, but would miss the exact ties that few units make likely.
    precision: type[np.floating] = np.float32 if units > 100 else np.float64
    scale = np.abs(values).max() or 1.0
    scaled = np.ascontiguousarray(values / scale, precision)
    for at in range(0, draws, step):
        size = min(step, draws - at)
        flips: Array
        if exact:
            flips = (np.arange(at + 1, at + size + 1)[:, None] >> np.arange(units)) & 1
        else:
            flips = np.unpackbits(rng.integers(0, 256, (size, -(-units // 8)), np.uint8), axis=1, count=units)
        yield values.sum(axis=1, keepdims=True) - 2 * scale * (scaled @ flips.astype(precision).T)


def p_value(observed: float, null: Array) -> float:
    hits = int(np.count_nonzero(null >= observed - 1e-10 * abs(observed)))
    return (1 + hits) / (1 + len(null))


def swap_test(differences: Array, starts: Array, permutations: int, seed: int) -> tuple[float, Array]:
    """Two-sided p-value for a mean fall in loss, and its null distribution.

    It is 1 where the loss rose. Fitting useless terms does cost a little, and that is no discovery.
    """
    sums = np.add.reduceat(differences, starts) / len(differences)
    null = np.hstack(list(flipped_sums(sums[None], permutations, seed)))[0]
    return (p_value(sums.sum(), np.abs(null)) if sums.sum() > 0 else 1.0), null


class Bootstrap:
    """One set of cluster draws, shared by every statistic so that their intervals are paired."""

    def __init__(self, cluster: Array, seed: int) -> None:
        self.starts = unit_starts(cluster)
        units = len(self.starts)
        sizes = np.diff(self.starts, append=len(cluster))
        self.unit = np.repeat(np.arange(units), sizes)
        picks = np.random.default_rng([seed, 3]).integers(0, units, (BOOTSTRAP_DRAWS, units), np.int16)
        self.counts = np.empty(picks.shape)
        for counts, draw in zip(self.counts, picks, strict=True):
            counts[:] = np.bincount(draw, minlength=units)
        self.rows = self.counts @ sizes
        # Plain percentiles are too narrow with few clusters; these match a t interval's width.
        self._tail = ndtr(np.sqrt(units / (units - 1)) * stdtrit(units - 1, 0.025)) if units > 1 else np.nan

    def means(self, values: Array) -> Array:
        return self.counts @ np.add.reduceat(values, self.starts) / self.rows

    def interval(self, draws: Array) -> tuple[float, float]:
        """95%. Draws in which the statistic is undefined, such as AUROC with one class, are skipped."""
        draws = draws[np.isfinite(draws)]
        if np.isnan(self._tail) or not len(draws):
            return np.nan, np.nan
        low, high = np.quantile(draws, [self._tail, 1 - self._tail])
        return float(low), float(high)

    def gain(self, before: Array, after: Array) -> dict[str, object]:
        """The fall in mean loss, with its interval."""
        return {"gain": float((before - after).mean()), "interval": self.interval(self.means(before - after))}

    def relative_interval(self, before: Array, after: Array) -> tuple[float, float]:
        return self.interval(self.means(before - after) / np.maximum(self.means(before), 1e-300))
