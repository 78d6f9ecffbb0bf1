"""Removing from a column what the covariates say about it. No outcome is read."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csc_array, csr_array, diags_array, hstack
from scipy.sparse.linalg import splu

from limen.evaluation.data.rows import count_groups, renumbered
from limen.evaluation.regression.basis import Design, row_chunks
from limen.evaluation.regression.penalised import first_penalties, inverse_root, tuned_penalties
from limen.records import Array

TUNING_STEPS = 6
NOISE_CELLS, MAX_NOISE_COLUMNS = 200_000, 32
Smoother = Callable[[Array], Array]


class SparseSolver:
    """For a positive definite matrix. Its factors cannot be sent to a worker, which makes them again."""

    def __init__(self, matrix: csc_array) -> None:
        self._matrix = matrix
        self._factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def __call__(self, values: Array) -> Array:
        return self._factors.solve(values)

    def __reduce__(self) -> tuple[type, tuple[csc_array]]:
        return SparseSolver, (self._matrix.copy(),)


class Residualiser:
    """Fixed effects are removed exactly, and the basis by ridge regression.

    The fixed effects are a mean for each code of each category, and the columns of `exact`.
    """

    def __init__(self, basis: Design, categories: Sequence[Array], exact: Array) -> None:
        n = len(basis)
        self.basis = basis
        codes = list(categories) or [np.zeros(n, dtype=int)]
        self.finest_levels = max(codes, key=np.max)
        self._levels = csr_array(hstack([csr_array((np.ones(n), each, np.arange(n + 1))) for each in codes]))
        normal = self._levels.T @ self._levels
        # Each category's indicators add up to the same constant, which a trace of ridge resolves.
        normal = (normal + diags_array(1e-9 * normal.diagonal())).tocsc()
        self._solve = SparseSolver(normal)
        self.directions = np.zeros((n, 0))
        if exact.shape[1]:
            centred = self.within(exact / np.linalg.norm(exact, axis=0).clip(1e-300))
            sizes, vectors = eigh(centred.T @ centred, driver="ev")
            self.directions = centred @ (vectors[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6]))
        sums = reduce(np.add, (self._levels[rows].T @ chunk for rows, chunk in basis.chunks()))
        along = basis.cross(self.directions)
        self._gram = basis.gram(np.ones(n)) - sums.T @ self._solve(sums) - along @ along.T
        self._gram += 1e-9 * n * np.eye(len(self._gram))  # against the rounding of that difference
        self._noise = np.random.default_rng(0).standard_normal(
            (n, np.clip(NOISE_CELLS // n, 1, MAX_NOISE_COLUMNS))
        )
        self._freedom = float((self._noise * self.within(self._noise)).sum()) / self._noise.shape[1]

    def within(self, terms: Array) -> Array:
        """`terms` [rows, k], less the fixed effects."""
        return self._centre(terms.astype(float, order="C"))

    def _centre(self, terms: Array) -> Array:
        """In place."""
        effects = self._solve(self._levels.T @ terms)
        chunks = row_chunks(len(terms))
        for rows in chunks:
            terms[rows] -= (self._levels if len(chunks) == 1 else self._levels[rows]) @ effects
        if self.directions.size:
            terms -= self.directions @ (self.directions.T @ terms)
        return terms

    def __call__(self, terms: Array) -> Array:
        return self.tuned_to(terms)(terms)

    def tuned_to(self, terms: Array) -> Smoother:
        """A linear map to residuals. Each block gets the lightest penalty that any of `terms` needs."""
        centred, block = self.within(terms), self.basis.block_of_term
        cross, total = self.basis.cross(centred), np.einsum("ij,ij->j", centred, centred)
        penalties = first_penalties(block)
        for _ in range(TUNING_STEPS):
            root = inverse_root(self._gram + np.diag(penalties))
            coefficients = root.T @ (root @ cross)
            used = 1 - penalties * (root**2).sum(axis=0)
            error = total - (coefficients * (cross + penalties[:, None] * coefficients)).sum(axis=0)
            noise = np.maximum(error / max(self._freedom - used.sum(), 1), 1e-4)
            penalties, has_settled = tuned_penalties(penalties, block, used, coefficients**2 / noise)
            if has_settled:
                break
        return partial(self._residuals, inverse_root(self._gram + np.diag(penalties)))

    def _residuals(self, root: Array, terms: Array) -> Array:
        centred = self.within(terms)
        return self._centre(self.basis.subtract_from(centred, root.T @ (root @ self.basis.cross(centred))))

    def kept(self, smoother: Smoother, cluster: Array, correlation: float) -> Array:
        """For each row, about what share of a candidate's own variation outlives `smoother`.

        It is measured on noise whose rows have this correlation within clusters, as the candidates' do.
        """
        of_cluster = np.random.default_rng(1).standard_normal((count_groups(cluster), self._noise.shape[1]))
        noise = (
            np.sqrt(1 - correlation) * self._noise + np.sqrt(correlation) * of_cluster[renumbered(cluster)]
        )
        squares = (noise**2).mean(axis=1)
        return 1 - (squares - (noise * smoother(noise)).mean(axis=1)) / squares.mean()
