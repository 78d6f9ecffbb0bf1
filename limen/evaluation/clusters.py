"""Which rows depend on each other, and a row order that does not depend on the frame's."""

from collections.abc import Mapping, Sequence

import numpy as np

from limen.evaluation.columns import Numeric
from limen.evaluation.guards import Notes, listed
from limen.records import Array


def renumbered(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1]


def count_groups(codes: Array) -> int:
    """Of codes from 0 up. Counting is many times faster than `np.unique`, which hashes them."""
    return int(np.count_nonzero(np.bincount(codes)))


def cells(first: Array, second: Array) -> Array:
    """One code for each pair of codes that occurs."""
    return renumbered(first.astype(np.int64) * (second.max() + 1) + second)


def outermost(groupings: Mapping[str, Array], rows: Array, notes: Notes) -> list[str]:
    """The groupings that lie inside no other, the one with most groups first."""
    codes = {name: renumbered(values[rows]) for name, values in groupings.items()}
    kept: list[str] = []
    for name in sorted(codes, key=lambda name: (codes[name].max(), str(name))):
        around = [other for other in kept if cells(codes[name], codes[other]).max() == codes[name].max()]
        if around:
            notes.add(f"Each {name!r} lies within one {around[0]!r}, which is the cluster.", warn=False)
        else:
            kept.insert(0, name)
    if len(kept) > 1:
        notes.add(
            f"The groupings {listed(kept)} are crossed. p_value and population_interval allow for all of "
            f"them; the folds and the held-out intervals follow {kept[0]!r}. "
            "clusters_needed assumes that all of them grow in proportion.",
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
