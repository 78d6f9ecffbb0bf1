"""Does a target still depend on a few of the given columns, in whatever shape?

The rows are sorted into the cells of a grid: over one, two or three columns, alone and within a category's
levels, or over the levels of several categories. A target depends on a grid if rows of different clusters
that share a cell tend to agree on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from limen.evaluation.clusters import renumbered
from limen.evaluation.columns import Category
from limen.records import Array

MAX_COLUMNS = {1: 64, 2: 20, 3: 8}  # from which grids of one, two and three columns are formed
MAX_CATEGORIES, MAX_CROSSED = 3, 6  # that split grids of columns, and that are crossed with each other
GROUPS = 16  # of clusters, whose agreement is measured
SHORTLIST_ROWS, SHORTLIST = 6000, 12  # larger tables get only the grids that do best on a sample


@dataclass(frozen=True)
class Grid:
    columns: tuple[int, ...]
    categories: tuple[int, ...]


class Screen:
    def __init__(self, scores: Sequence[Array], categories: Sequence[Category], cluster: Array) -> None:
        self._ranks = [0.999 * ndtr(values) for values in scores]
        self._categories = categories
        self._group = cluster % GROUPS

    def _grids(self, columns: Sequence[int]) -> Iterator[Grid]:
        by_levels = sorted(range(len(self._categories)), key=lambda i: len(self._categories[i].levels))
        for size, most in MAX_COLUMNS.items():
            for subset in combinations(columns[:most], size):
                yield Grid(subset, ())
                yield from (Grid(subset, (category,)) for category in by_levels[:MAX_CATEGORIES])
        for size in (2, 3):
            yield from (Grid((), crossed) for crossed in combinations(by_levels[:MAX_CROSSED], size))
        for crossed in combinations(by_levels[:MAX_CATEGORIES], 2):
            yield from (Grid((column,), crossed) for column in columns[: MAX_COLUMNS[3]])

    def _cells(self, grid: Grid, rows: slice) -> Array:
        """About the square root of the rows in number, before categories split them."""
        cell = np.zeros(len(self._group[rows]), dtype=np.intp)
        if grid.columns:
            n = len(cell)
            steps = round(
                {1: n**0.5 / 2 ** len(grid.categories) / 2, 2: n**0.25, 3: n ** (1 / 6)}[len(grid.columns)]
            )
            for column in grid.columns:
                cell = cell * max(steps, 2) + (self._ranks[column][rows] * max(steps, 2)).astype(np.intp)
        for index in grid.categories:
            category = self._categories[index]
            # Beside columns, only so many levels as leave a few rows in a cell.
            room = max(len(cell) // (2 * cell.max() + 2), 2) if grid.columns else len(cell)
            most = min(len(category.levels), room)
            cell = cell * most + np.minimum(category.codes[rows], most - 1)
            cell = cell if cell.max() < len(cell) else renumbered(cell)
        return cell

    def _agreement(self, grids: Sequence[Grid], targets: Array, rows: slice) -> Array:
        """[grids, targets], in standard errors."""
        targets, group = np.ascontiguousarray(targets[:, rows]), self._group[rows]
        products = np.empty((len(grids), len(targets), GROUPS, GROUPS))
        for grid, of_grid in zip(grids, products, strict=True):
            cell = self._cells(grid, rows)
            # A row that is alone agrees with none. All such rows go to cell 0, which is left out.
            is_shared = np.bincount(cell) > 1
            count = is_shared.sum() + 1
            place = (np.cumsum(is_shared) * is_shared)[cell] * GROUPS + group
            for target, out in zip(targets, of_grid, strict=True):
                sums = np.bincount(place, target, count * GROUPS).reshape(count, GROUPS)[1:]
                np.matmul(sums.T, sums, out=out)
        across = products[(..., *np.triu_indices(GROUPS, 1))]
        return across.sum(axis=-1) / np.sqrt((across**2).sum(axis=-1) + 1e-12)

    def search(self, targets: Array, columns: Sequence[int]) -> tuple[list[Grid], Array]:
        """Grids over `columns`, which come most relevant first, and each target's agreement on them."""
        grids, n = list(self._grids(columns)), targets.shape[1]
        if grids and n > SHORTLIST_ROWS:
            sampled = self._agreement(grids, targets, slice(0, n, -(-n // SHORTLIST_ROWS)))
            grids = [grids[index] for index in np.unique(np.argsort(-sampled, axis=0)[:SHORTLIST])]
        return grids, self._agreement(grids, targets, slice(None))
