"""Removing every level's mean from terms, however many levels there are."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack
from scipy.sparse.linalg import splu

from limen.evaluation.clusters import cells
from limen.evaluation.columns import Category
from limen.evaluation.terms import Implicit, Terms, gram, sums_by, times_sparse
from limen.records import Array

MIN_COMPARED_ROWS = 20
MAX_COPIED_CELLS = 2**25  # 256 MB


class LevelMeans:
    """Weighted least squares on a constant and an indicator for each level of each category."""

    def __init__(self, categories: Sequence[Category], weights: Array) -> None:
        n = len(weights)
        codes = [category.codes for category in categories] or [np.zeros(n, dtype=int)]
        columns = [csr_array((np.ones(n), each, np.arange(n + 1))) for each in codes]
        self.indicators = csr_array(hstack(columns))  # [rows, levels]
        self.weighted = csr_array(self.indicators * weights[:, None])
        normal = self.weighted.T @ self.indicators
        # Each category's indicators add up to the same constant, which a trace of ridge resolves.
        normal = (normal + diags_array(1e-9 * normal.diagonal() + 1e-300)).tocsc()
        self.factor = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def removed(self, terms: Array) -> Array:
        """`terms` [terms, rows], less their fit."""
        means = self.factor.solve(times_sparse(terms, self.weighted).T).T
        fitted = times_sparse(means, self.indicators.T)
        return np.subtract(terms, fitted, order="C")

    def within_levels(self, terms: Terms) -> Terms:
        """Like `removed`, but sparse terms stay sparse, and large ones are not copied."""
        if isinstance(terms, Implicit) or terms.size > MAX_COPIED_CELLS:
            return _WithinLevels(terms, self)
        return self.removed(terms)


class _WithinLevels(Implicit):
    def __init__(self, terms: Terms, levels: LevelMeans) -> None:
        self._terms, self._indicators = terms, levels.indicators
        self._totals = sums_by(terms, levels.weighted)
        self._means = levels.factor.solve(self._totals.T).T

    def __matmul__(self, right: Array) -> Array:
        return self._terms @ right - self._means @ (self._indicators.T @ right)

    def __rmatmul__(self, left: Array) -> Array:
        return left @ self._terms - times_sparse(left @ self._means, self._indicators.T)

    def sums(self, by_unit: csr_array) -> Array:
        return sums_by(self._terms, by_unit) - times_sparse(self._means, self._indicators.T @ by_unit)

    def gram(self, weights: Array) -> Array:
        """Under the weights that the means were taken with."""
        return gram(self._terms, weights) - self._means @ self._totals.T


def without_rare_levels(residual: Array, weights: Array, category: Category, cluster: Array) -> Array:
    """Residuals less the means of the levels that the baseline pools, at the size that the noise has.

    Terms are centred within every level, so what a level's rows share cannot move a score.
    """
    codes, cell = category.codes, cells(category.codes, cluster)
    of_level = np.bincount(codes, weights)[codes]
    centred = residual - weights * np.bincount(codes, residual)[codes] / of_level
    elsewhere = 1 - np.bincount(cell, weights)[cell] / of_level  # the level's share in other clusters
    is_changed = (codes >= category.n_common) & (elsewhere > 1e-6)
    noise = np.where(is_changed, centred / np.sqrt(np.maximum(elsewhere, 1e-6)), residual)
    if is_changed.sum() >= MIN_COMPARED_ROWS:  # a row alone in its level is taken to be like those
        before, after = (values[is_changed] @ values[is_changed] for values in (residual, noise))
        noise[category.counts[codes] == 1] *= np.sqrt(after / max(before, 1e-300))
    return noise
