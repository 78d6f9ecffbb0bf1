"""Which rows depend on each other, which repeat one label, and an order that is not the frame's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import bdtrc

from limen.evaluation.data.columns import Numeric
from limen.evaluation.data.guards import Notes, listed
from limen.records import Array

MAX_SHARES = 100
BY_CHANCE = 1e-6  # below which a pattern is taken to be a design
FEW_MIXED = 0.1  # of the clusters that chance would give more than one outcome


def renumbered(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1]


def count_groups(codes: Array) -> int:
    """Of codes from 0 up. Counting is many times faster than `np.unique`, which hashes them."""
    return int(np.count_nonzero(np.bincount(codes)))


def cells(first: Array, second: Array) -> Array:
    """One code for each pair of codes that occurs."""
    return renumbered(first.astype(np.int64) * (second.max() + 1) + second)


def sums_by(codes: Array, values: Array, weights: Array | None = None) -> Array:
    """[groups, ...]: the sum of `values` over each group's rows, each times any weight."""
    weights = np.ones(len(codes), values.dtype) if weights is None else weights
    return csr_array((weights, codes, np.arange(len(codes) + 1))).T @ values


def signed_groupings(groupings: Sequence[Array]) -> Iterator[tuple[int, Array]]:
    """Groupings to add and to subtract, so that each pair of rows that share any group counts once."""
    for size in range(1, len(groupings) + 1):
        yield from (((-1) ** (size + 1), reduce(cells, each)) for each in combinations(groupings, size))


def lies_inside(inner: Array, outer: Array) -> bool:
    """Whether rows that share the first code share the second."""
    return bool(cells(inner, outer).max() + 1 == count_groups(inner))


def outermost(
    groupings: Mapping[str, Array], rows: Array, notes: Notes, implied: Sequence[str] = ()
) -> list[str]:
    """The groupings that lie inside no other, the one with most groups first. `implied` ones get no note."""
    codes = {name: renumbered(values[rows]) for name, values in groupings.items()}
    kept: list[str] = []
    for name in sorted(codes, key=lambda name: (codes[name].max(), str(name))):
        around = [other for other in kept if lies_inside(codes[name], codes[other])]
        if not around:
            kept.insert(0, name)
        elif name not in implied:
            notes.add(f"Each {name!r} lies within one {around[0]!r}, which is the cluster.", warn=False)
    if len(kept) > 1:
        notes.add(
            f"The groupings {listed(kept)} are crossed. p_value and population_interval allow for all of "
            f"them; the folds and the held-out intervals follow {kept[0]!r}.",
            warn=False,
        )
    return kept


def _repeats(rows: Array, predictors: Sequence[Array], notes: Notes) -> Array:
    """Codes that join the sorted rows whose predictors are all equal."""
    repeated = np.ones(len(rows) - 1, dtype=bool)
    for values in predictors:
        ordered = np.nan_to_num(values[rows], nan=np.inf)
        repeated &= ordered[1:] == ordered[:-1]
    # Coarse columns repeat by chance; fine-grained ones repeat only when an item does.
    distinct = len(rows) - repeated.sum()
    if repeated.any() and any(len(np.unique(v[rows])) > max(20, distinct / 2) for v in predictors):
        notes.add(f"{repeated.sum()} rows repeat another's predictors exactly, and share its cluster.")
        return np.concatenate([[0], np.cumsum(~repeated)])
    return np.arange(len(rows))


def sort_into_clusters(
    rows: Array, predictors: Sequence[Array], outcome: Array, named: Array | None, notes: Notes
) -> tuple[Array, Array]:
    """A cluster code for each frame row, and the usable rows sorted by cluster and then by content."""
    rows = rows[np.lexsort([values[rows] for values in (outcome, *reversed(predictors))])]
    codes = _repeats(rows, predictors, notes) if named is None else renumbered(named[rows])
    # Scrambled, so that neighbouring clusters, which resampling may merge, have nothing in common.
    codes = np.random.default_rng(0).permutation(codes.max() + 1)[codes]
    ids = np.full(len(outcome), -1)
    ids[rows] = codes
    return ids, rows[np.argsort(codes, kind="stable")]


def ends_at_event(cluster: Array, outcome: Array, columns: Sequence[Numeric]) -> bool:
    """Whether clusters stop at their one row of the rarer outcome, as a trace's steps do at its first error.

    A column, such as the position, must show that row to be the last. Or else some clusters have none, and
    none has the two that chance would often give.
    """
    cluster, is_event = renumbered(cluster), outcome == (outcome.mean() < 0.5)
    sizes, events, rate = np.bincount(cluster), np.bincount(cluster, is_event), is_event.mean()
    if events.max() > 1 or not np.ptp(sizes):
        return False
    if events.min() == 0 and bdtrc(1, sizes[sizes > 1], rate).sum() > -np.log(BY_CHANCE):
        return True
    for column in columns if np.log(sizes[events > 0]).sum() > -np.log(BY_CHANCE) else ():
        of_event = np.full(len(sizes), np.inf)
        of_event[cluster[is_event]] = column.values[is_event]
        if (column.values < of_event[cluster])[~is_event].all():
            return True
    return False


def group_sizes(groupings: Mapping[str, Array], complete: Array, first: Array, notes: Notes) -> list[Numeric]:
    """How many rows each row's group has, where that varies: size can drive outcome and candidates alike."""
    sizes = [
        Numeric(f"rows in the {name}", np.bincount(codes[complete])[codes[first]].astype(float))
        for name, codes in groupings.items()
    ]
    sizes = [column for column in sizes if column.n_distinct > 1]
    if sizes:
        notes.add("Clusters differ in size, so their size is controlled too.", warn=False)
    return sizes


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
    measures: Sequence[Array],
    sides: Sequence[Array],
    notes: Notes,
) -> Rows:
    """Average each cluster's rows if the outcome belongs to the cluster.

    Otherwise a token's metric would be credited for what the response's other baselines already tell, and
    its noise would hide what its mean tells. `measures` are the baselines and candidates.
    """
    ordered = source[np.argsort(ids[source], kind="stable")]
    ids_in_order = ids[ordered]
    if not _belongs_to_clusters(ids_in_order, outcome[ordered]):
        return Rows(source)
    within = np.diff(ids_in_order) == 0
    varies = np.zeros(len(within), dtype=bool)
    for values in measures:
        varies |= within & (np.diff(values[ordered]) != 0)
    if len(np.unique(ids_in_order[1:][varies])) < 0.1 * (ids_in_order[-1] + 1):
        return Rows(source)
    keys = np.array([ids, *sides, outcome])
    source = source[np.lexsort(keys[::-1, source])]
    starts = np.flatnonzero(np.diff(keys[:, source], prepend=-1).any(axis=0))
    notes.add(
        "The outcome is constant in every cluster, or nearly, while other columns vary, so the "
        f"{len(source)} rows were averaged to {len(starts)}, at the outcome's level. "
        "Pass one row a cluster to choose the summary."
    )
    return Rows(source, starts)
