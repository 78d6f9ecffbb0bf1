"""Matrices of terms, laid out [terms, rows], and the sums over rows that fitting needs.

A level's terms are zero on every other level's rows. In a large table they are kept sparse, which changes the
cost of a fit and not its result.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from limen.records import Array

_CHUNK = 4096
_CELLS_AT_A_TIME, _FEWEST_AT_A_TIME = 2**23, 16  # 64 MB, or so many terms
SPARSE_FROM_ROWS, SPARSE_FROM_TERMS = 5000, 50
Index = slice | Array
LevelTerm = tuple[Array, Array | float]  # the rows on which it is not zero, and its values there


class Implicit(ABC):
    """Terms that multiply like an array without being stored as one."""

    __array_ufunc__ = None  # so that `array @ terms` comes here

    @abstractmethod
    def __matmul__(self, right: Array) -> Array: ...

    @abstractmethod
    def __rmatmul__(self, left: Array) -> Array: ...

    @abstractmethod
    def gram(self, weights: Array) -> Array: ...

    @abstractmethod
    def sums(self, by_unit: csr_array) -> Array:
        """The product with a sparse [rows, units] matrix."""


Terms = Array | Implicit


def gram(terms: Terms, weights: Array) -> Array:
    if isinstance(terms, Implicit):
        return terms.gram(weights)
    total = np.zeros((len(terms), len(terms)))
    root = np.sqrt(weights)
    for at in range(0, len(root), _CHUNK):
        block = terms[:, at : at + _CHUNK] * root[at : at + _CHUNK]
        total += block @ block.T
    return total


def few_at_a_time(terms: Array) -> list[Array]:
    """Views of consecutive terms, so that the copies which work on them makes stay small."""
    step = max(_CELLS_AT_A_TIME // terms.shape[1], _FEWEST_AT_A_TIME)
    return np.split(terms, range(step, len(terms), step))


def sums_by(terms: Terms, by_unit: csr_array) -> Array:
    """The product with a sparse [rows, units] matrix."""
    return terms.sums(by_unit) if isinstance(terms, Implicit) else times_sparse(terms, by_unit)


def times_sparse(terms: Array, matrix: csr_array) -> Array:
    """`terms @ matrix`. scipy would first transpose all the terms, which takes longer than the product."""
    if max(matrix.shape) <= _CHUNK:
        return terms @ matrix
    transposed, product = matrix.T, np.empty((len(terms), matrix.shape[1]))
    for term, row in zip(terms, product, strict=True):
        row[:] = transposed @ term
    return product


def unit_sums(terms: Terms, residual: Array, starts: Array) -> Array:
    """Σ term × residual over each run of rows: [terms, units]."""
    n = len(residual)
    if isinstance(terms, Implicit):
        unit = np.repeat(np.arange(len(starts)), np.diff(starts, append=n))
        return terms.sums(csr_array((residual, unit, np.arange(n + 1))))
    if len(starts) == n:
        return terms * residual
    step = max(1, 2**18 // n)
    sums = np.empty((len(terms), len(starts)))
    for at in range(0, len(terms), step):
        sums[at : at + step] = np.add.reduceat(terms[at : at + step] * residual, starts, axis=1)
    return sums


class PartlySparse(Implicit):
    def __init__(self, dense: Array, sparse: csr_array, is_sparse: Array) -> None:
        """`sparse` is [rows, terms], and `is_sparse` tells in which order the two kinds of term come."""
        self._dense, self._sparse, self._is_sparse = dense, sparse, is_sparse

    def __len__(self) -> int:
        return len(self._is_sparse)

    def __getitem__(self, index: tuple[Index, Index]) -> "PartlySparse":
        """Some terms, in their order, on some rows."""
        terms, rows = index
        chosen = np.zeros(len(self), dtype=bool)
        chosen[terms] = True
        of_dense, of_sparse = (np.flatnonzero(chosen[kind]) for kind in (~self._is_sparse, self._is_sparse))
        is_leading = of_dense[-1] == len(of_dense) - 1  # then no copy is needed
        dense = self._dense[: len(of_dense)] if is_leading else self._dense[of_dense]
        return PartlySparse(dense[:, rows], self._sparse[rows][:, of_sparse], self._is_sparse[chosen])

    def _joined(self, of_dense: Array, of_sparse: Array) -> Array:
        joined = np.empty((len(self), *of_dense.shape[1:]))
        joined[~self._is_sparse], joined[self._is_sparse] = of_dense, of_sparse
        return joined

    def __matmul__(self, right: Array) -> Array:
        return self._joined(self._dense @ right, self._sparse.T @ right)

    def __rmatmul__(self, left: Array) -> Array:
        product = left[..., ~self._is_sparse] @ self._dense
        for row, coefficients in zip(np.atleast_2d(product), np.atleast_2d(left), strict=True):
            row += self._sparse @ coefficients[self._is_sparse]
        return product

    def sums(self, by_unit: csr_array) -> Array:
        return self._joined(times_sparse(self._dense, by_unit), (self._sparse.T @ by_unit).toarray())

    def gram(self, weights: Array) -> Array:
        with_sparse = self.sums(csr_array(self._sparse * weights[:, None]))
        with_dense = self._joined(gram(self._dense, weights), with_sparse[~self._is_sparse].T)
        return self._joined(with_dense.T, with_sparse.T)


def interleaved(dense: Array, of_levels: Sequence[LevelTerm], is_of_level: Array) -> Array | PartlySparse:
    """Both kinds of term in one matrix, in the order that `is_of_level` gives."""
    if not of_levels:
        return dense
    n = dense.shape[1]
    if n >= SPARSE_FROM_ROWS and len(of_levels) >= SPARSE_FROM_TERMS:
        rows = [each for each, _ in of_levels]
        values = np.concatenate([np.broadcast_to(values, len(each)) for each, values in of_levels])
        by_term = csr_array((values, np.concatenate(rows), np.cumsum([0, *map(len, rows)])), (len(rows), n))
        return PartlySparse(dense, by_term.T.tocsr(), is_of_level)
    terms = np.zeros((len(is_of_level), n))
    terms[~is_of_level] = dense
    for place, (level, slope) in zip(np.flatnonzero(is_of_level), of_levels, strict=True):
        terms[place, level] = slope
    return terms
