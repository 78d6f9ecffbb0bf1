"""Sums over independent units, from which a score's spread is read."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from limen.evaluation.clusters import cells, renumbered
from limen.evaluation.terms import few_at_a_time, times_sparse
from limen.records import Array

MAX_UNITS = 1024


class Units:
    """The groups of one grouping. Beyond `most`, several share a unit: still independent, and cheaper."""

    def __init__(self, codes: Array, most: int = MAX_UNITS) -> None:
        self.codes = renumbered(codes) % most
        self.count = int(self.codes.max()) + 1

    def sums(self, terms: Array | csr_array, values: Array) -> Array:
        """Σ term × value over each unit's rows: [terms, units]."""
        by_unit = csr_array((values, self.codes, np.arange(len(values) + 1)), (len(values), self.count))
        return (terms @ by_unit).toarray() if isinstance(terms, csr_array) else times_sparse(terms, by_unit)


class Dependence:
    """How the residuals vary, and vary together: within clusters, and within any crossed groupings."""

    def __init__(self, groupings: Sequence[Array], residual: Array, weights: Array) -> None:
        self._residual = residual
        self.groupings = [Units(codes) for codes in groupings]
        self._overlaps = [Units(cells(a.codes, b.codes)) for a, b in combinations(self.groupings, 2)]
        self._variances = np.column_stack([weights * (residual @ residual) / weights.sum(), residual**2])

    def sums(self, terms: Array | csr_array) -> list[Array]:
        """[terms, units] for each grouping, scaled so that each shows a term's whole variance."""
        sums = [units.sums(terms, self._residual) for units in self.groupings]
        own = [(each**2).sum(axis=1) for each in sums]
        shared = sum((units.sums(terms, self._residual) ** 2).sum(axis=1) for units in self._overlaps)
        whole = np.maximum(sum(own) - shared, np.max(own, axis=0))
        # With a rare outcome or skewed noise, a sample that lacks the few large residuals has both an
        # off-centre score and a small spread. So the spread is raised to what the model expects.
        parts = [terms] if isinstance(terms, csr_array) else few_at_a_time(terms)
        expected, seen = np.vstack([(part * part) @ self._variances for part in parts]).T
        whole *= np.maximum(expected / np.maximum(seen, 1e-300), 1)
        return [s * np.sqrt(whole / np.maximum(v, 1e-300))[:, None] for s, v in zip(sums, own, strict=True)]
