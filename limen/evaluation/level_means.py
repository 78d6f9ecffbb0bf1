"""Removing every level's mean from terms, however many levels there are."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack
from scipy.sparse.linalg import splu

from limen.evaluation.clusters import cells
from limen.evaluation.columns import Category
from limen.records import Array

_BATCH = 2**22
MIN_COMPARED_ROWS = 20


class LevelMeans:
    """Weighted least squares on a constant and an indicator for each level of each category."""

    def __init__(self, categories: Sequence[Category], weights: Array) -> None:
        n = len(weights)
        codes = [category.codes for category in categories] or [np.zeros(n, dtype=int)]
        self._indicators = csr_array(
            vstack([csr_array((np.ones(n), (each, np.arange(n)))) for each in codes])
        )
        self._weighted = self._indicators @ diags_array(weights)
        normal = self._weighted @ self._indicators.T
        # Each category's indicators add up to the same constant, which a trace of ridge resolves.
        normal = (normal + diags_array(1e-9 * normal.diagonal() + 1e-300)).tocsc()
        self._factor = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def removed(self, terms: Array) -> Array:
        """`terms` [terms, rows], less their fit."""
        result, step = np.empty(terms.shape), max(1, _BATCH // terms.shape[1])
        for at in range(0, len(terms), step):
            batch = terms[at : at + step].T
            result[at : at + step] = (
                batch - self._indicators.T @ self._factor.solve(self._weighted @ batch)
            ).T
        return result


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
