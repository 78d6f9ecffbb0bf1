"""Does a target still depend on a few of the given columns, in whatever shape?

The rows are sorted into the cells of a grid over one, two or three columns, alone and within each category's
levels. A target depends on a grid if rows of different clusters that share a cell tend to agree on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from limen.evaluation.columns import Category
from limen.records import Array

MAX_COLUMNS = {1: 64, 2: 20, 3: 8}  # from which grids of one, two and three columns are formed
MAX_CATEGORIES = 3
GROUPS = 16  # of clusters, whose agreement is measured
SHORTLIST_ROWS, SHORTLIST = 6000, 12  # larger tables get only the grids that do best on a sample


@dataclass(frozen=True)
class Grid:
    columns: tuple[int, ...]
    category: int | None


class Screen:
    def __init__(self, scores: Sequence[Array], categories: Sequence[Category], cluster: Array) -> None:
        self._ranks = [ndtr(values) for values in scores]
        self._categories = categories
        self._group = cluster % GROUPS

    def _grids(self, columns: Sequence[int]) -> Iterator[Grid]:
        by_levels = sorted(range(len(self._categories)), key=lambda i: len(self._categories[i].levels))
        for size, most in MAX_COLUMNS.items():
            for subset in combinations(columns[:most], size):
                yield from (Grid(subset, category) for category in (None, *by_levels[:MAX_CATEGORIES]))

    def _agreement(self, grids: Sequence[Grid], targets: Array, rows: slice) -> Array:
        """[grids, targets], in standard errors."""
        targets, group = targets[:, rows], self._group[rows]
        n = len(group)
        steps = {1: round(n**0.5 / 2), 2: round(n**0.25), 3: round(n ** (1 / 6))}
        bins = {
            size: [(r[rows] * count * 0.999).astype(np.intp) for r in self._ranks]
            for size, count in steps.items()
        }
        places = np.arange(len(targets))[:, None] * GROUPS + group
        products = np.empty((len(grids), len(targets), GROUPS, GROUPS))
        for grid, out in zip(grids, products, strict=True):
            size = len(grid.columns)
            cell, count = np.zeros(n, dtype=np.intp), steps[size] ** size
            for column in grid.columns:
                cell = cell * steps[size] + bins[size][column]
            if grid.category is not None:
                category = self._categories[grid.category]
                levels = min(category.n_pooled, max(n // (2 * count), 2))
                cell, count = cell * levels + np.minimum(category.codes[rows], levels - 1), count * levels
            sums = np.bincount(
                (places * count + cell).ravel(), targets.ravel(), len(targets) * GROUPS * count
            )
            sums = sums.reshape(len(targets), GROUPS, count)
            np.matmul(sums, sums.transpose(0, 2, 1), out=out)
        across = products[(..., *np.triu_indices(GROUPS, 1))]
        return across.sum(axis=-1) / np.sqrt((across**2).sum(axis=-1) + 1e-12)

    def search(self, targets: Array, columns: Sequence[int]) -> tuple[list[Grid], Array]:
        """Grids over `columns`, which come most relevant first, and each target's agreement on them."""
        grids, n = list(self._grids(columns)), targets.shape[1]
        if grids and n > SHORTLIST_ROWS:
            sampled = self._agreement(grids, targets, slice(0, n, -(-n // SHORTLIST_ROWS)))
            grids = [grids[index] for index in np.unique(np.argsort(-sampled, axis=0)[:SHORTLIST])]
        return grids, self._agreement(grids, targets, slice(None))
