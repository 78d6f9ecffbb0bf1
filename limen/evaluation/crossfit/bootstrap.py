"""Intervals and a p-value for held-out losses, by resampling whole clusters."""

import numpy as np
from scipy.special import ndtr, stdtrit

from limen.evaluation.inference.sign_flips import flipped_sums, p_value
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
