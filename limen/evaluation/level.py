"""Analysing at the outcome's own level, where a label has been repeated on many rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limen.evaluation.guards import Notes
from limen.records import Array

MAX_SHARES = 100
FEW_MIXED = 0.1  # of the clusters that chance would give more than one outcome


@dataclass(frozen=True, eq=False)
class Rows:
    """Which rows of the frame make each row of the table."""

    source: Array
    starts: Array | None = None  # set where runs of `source` are averaged into one row

    @property
    def first(self) -> Array:
        """One frame row for each: for what is constant in a run, and must stay exactly so."""
        return self.source if self.starts is None else self.source[self.starts]

    def numbers(self, values: Array) -> Array:
        values = values[self.source]
        if self.starts is None:
            return values
        seen = np.isfinite(values)
        counts = np.add.reduceat(seen, self.starts, dtype=values.dtype)
        return np.add.reduceat(np.where(seen, values, 0), self.starts) / np.where(counts, counts, np.nan)

    def codes(self, codes: Array) -> Array:
        codes = codes[self.source]
        if self.starts is None:
            return codes
        runs = (np.unique(run, return_counts=True) for run in np.split(codes, self.starts[1:]))
        return np.array([levels[counts.argmax()] for levels, counts in runs])

    def shares(self, codes: Array) -> list[Array]:
        """Each level's share of a run, where runs mix levels: their commonest alone would control little."""
        if self.starts is None:
            return []
        commonest = np.argsort(-np.bincount(codes[self.source]), kind="stable")[:MAX_SHARES]
        shares = (self.numbers((codes == code).astype(float)) for code in commonest)
        return [share for share in shares if (share % 1).any()]


def _belongs_to_clusters(ids: Array, outcome: Array) -> bool:
    """Whether clusters all but never mix outcomes. A few may, as when two responses share a prompt."""
    mixed = len(np.unique(ids[1:][(np.diff(ids) == 0) & (np.diff(outcome) != 0)]))
    sizes, clusters = np.unique(np.bincount(ids), return_counts=True)
    if not 0 < mixed <= FEW_MIXED * clusters.sum():
        return mixed == 0
    rates = np.unique(outcome, return_counts=True)[1] / len(outcome)
    by_chance = clusters @ [1 - (rates**size).sum() for size in sizes]
    return bool(mixed <= FEW_MIXED * by_chance)


def at_outcome_level(
    source: Array,
    ids: Array,
    outcome: Array,
    baselines: Sequence[Array],
    sides: Sequence[Array],
    notes: Notes,
) -> Rows:
    """Average each cluster's rows if the outcome belongs to the cluster.

    Otherwise a token's metric would be credited for what the response's other baselines already tell.
    """
    ids_in_order = ids[source]
    if not _belongs_to_clusters(ids_in_order, outcome[source]):
        return Rows(source)
    within = np.diff(ids_in_order) == 0
    varies = np.zeros(len(within), dtype=bool)
    for values in baselines:
        varies |= within & (np.diff(values[source]) != 0)
    if len(np.unique(ids_in_order[1:][varies])) < 0.1 * (ids_in_order[-1] + 1):
        return Rows(source)
    keys = np.array([ids, *sides, outcome])
    source = source[np.lexsort(keys[::-1, source])]
    starts = np.flatnonzero(np.diff(keys[:, source], prepend=-1).any(axis=0))
    notes.add(
        "The outcome is constant in every cluster, or nearly, while the baselines vary, so the "
        f"{len(source)} rows were averaged to {len(starts)}, at the outcome's level. "
        "Pass one row a cluster to choose the summary."
    )
    return Rows(source, starts)
