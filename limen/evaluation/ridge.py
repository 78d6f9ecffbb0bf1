"""Penalised regression on [terms, rows] matrices: fitting, choosing the ridge, and projecting.

A comparison makes hundreds of small fits with a penalty per term and a warm start. scikit-learn takes no
such penalty, and statsmodels is too slow here; the tests check these fits against both.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.special import expit

from limen.evaluation.terms import Terms, gram, unit_sums
from limen.records import Array

LIGHTEST_RIDGE, MOST_SPENT = 0.1, 0.25  # the latter is a share of the rows
_GRID = np.linspace(0, 1, 33)


def mean_of(linear: Array, binary: bool) -> Array:
    return expit(linear) if binary else linear


def weights_of(linear: Array, binary: bool) -> Array:
    if not binary:
        return np.ones(len(linear))
    p = expit(linear)
    return np.maximum(p * (1 - p), 1e-6)


def losses(outcome: Array, linear: Array, binary: bool) -> Array:
    """Log loss in nats, or squared error."""
    if not binary:
        return (outcome - linear) ** 2
    return np.log1p(np.exp(-np.abs(linear))) + np.maximum(linear, 0) - outcome * linear


def deviance_of(outcome: Array, linear: Array, binary: bool) -> float:
    return float(losses(outcome, linear, binary).sum() * (2 if binary else 1))


def _factor(matrix: Array) -> Array:
    """Cholesky, straight from LAPACK: scipy's wrappers cost more than these small solves."""
    factor, failed = dpotrf(matrix)
    if failed:  # rounding in a large Gram matrix can outweigh a tiny ridge
        factor, failed = dpotrf(matrix + 1e-10 * np.trace(matrix) * np.eye(len(matrix)))
    if failed:
        raise np.linalg.LinAlgError("A penalised Gram matrix is not positive definite.")
    return factor


def _solve(factor: Array, right: Array) -> Array:
    return dpotrs(factor, right)[0] if right.size else right


def solve(matrix: Array, right: Array) -> Array:
    """For a positive definite matrix."""
    return _solve(_factor(matrix), right)


def fit_ridge(
    terms: Terms, outcome: Array, ridge: Array, binary: bool, start: Array, curvature: Array | None = None
) -> Array:
    """Minimise the negative log-likelihood plus ½ Σ ridge × coefficient², by Newton's method.

    `curvature` is `gram` at the start, if known. It is computed again only when progress slows.
    """
    coefficients, linear = start, start @ terms
    factor, previous, current = None, np.inf, None
    for _ in range(200):
        if factor is None:
            curvature = gram(terms, weights_of(linear, binary)) if curvature is None else curvature
            factor = _factor(curvature + np.diag(ridge))
        gradient = terms @ (outcome - mean_of(linear, binary)) - ridge * coefficients
        step = _solve(factor, gradient)
        decrement = gradient @ step
        if not binary or decrement < 1e-5:
            return coefficients + step
        if decrement > 0.2 * previous:
            factor, curvature, previous = None, None, np.inf
            continue
        previous = decrement
        move = step @ terms
        if np.abs(move).max() > 0.5:  # the quadratic model may not hold that far
            if current is None:
                current = losses(outcome, linear, True).sum() + ridge @ coefficients**2 / 2
            for _ in range(30):
                trial = losses(outcome, linear + move, True).sum() + ridge @ (coefficients + step) ** 2 / 2
                if trial <= current:
                    break
                step, move = step / 2, move / 2
            current = trial
        else:
            current = None
        coefficients, linear = coefficients + step, linear + move
    return coefficients


def choose_ridge(curvatures: Array, scores: Array, weights: Array, residual: Array) -> float:
    """The ridge with the best leave-one-cluster-out gain, to second order.

    `scores` [directions, clusters] lie along the Hessian's eigenvectors. A cluster's product with itself
    is removed from the squared score, so a direction counts only if other clusters agree on it.
    """
    ridges = 0.01 * (3000 * weights.sum()) ** _GRID
    inverse = 1 / (curvatures + ridges[:, None])
    squared, own = scores.sum(axis=1) ** 2, np.einsum("ij,ij->i", scores, scores)
    in_sample = inverse @ squared - inverse**2 @ (curvatures * squared) / 2
    optimism = inverse @ own
    # The residuals still hold what these terms will explain; only the rest is noise.
    noise = max(1 - 2 * max((in_sample - optimism).max(), 0) / max(residual**2 @ (1 / weights), 1e-300), 1e-6)
    gains = in_sample - noise * optimism
    return float(ridges[len(ridges) - 1 - gains[::-1].argmax()])


class Projector:
    """A basis, split into its free terms and the eigenvectors of what the others add to them."""

    def __init__(self, terms: Terms, n_free: int, weights: Array, n_spent: int = 0) -> None:
        """`n_spent` counts degrees of freedom that were removed from terms and targets beforehand."""
        self.weights, self.n_free, self._n_spent = weights, n_free, n_spent
        self.gram = gram(terms, weights)
        self._clustering: Array | None = None  # each direction's design effect
        # The ridge only resolves exact collinearity, and spares the intercept.
        ridge = np.diag([1e-9] + [1e-4] * (n_free - 1))
        self._free = _factor(self.gram[:n_free, :n_free] + ridge)
        cross = self.gram[:n_free, n_free:]
        overlap = _solve(self._free, cross)
        curvatures, vectors = np.linalg.eigh(self.gram[n_free:, n_free:] - cross.T @ overlap)
        self.curvatures = np.maximum(curvatures, 0)
        self.directions = np.vstack([-overlap @ vectors, vectors])

    def best_ridge(self, terms: Terms, residual: Array, starts: Array) -> float:
        """For the terms after the free ones, given the residuals of a fit without them."""
        scores = self.directions.T @ unit_sums(terms, residual, starts)
        return choose_ridge(self.curvatures, scores, self.weights, residual)

    def _cost_in_rows(self, terms: Terms, targets: Array, starts: Array) -> Array:
        """[directions, targets]: fitting what is constant in a cluster spends all of that cluster's rows."""
        n = len(self.weights)
        if len(starts) == n:
            return np.ones((len(self.curvatures), 1))
        root = np.sqrt(self.weights)
        if self._clustering is None:
            between = ((self.directions.T @ unit_sums(terms, root, starts)) ** 2).sum(axis=1)
            self._clustering = np.minimum(between / (self.curvatures + 1e-6), np.diff(starts, append=n).max())
        centred = targets[:, :n] - targets[:, :n].mean(axis=1, keepdims=True)
        own = (centred**2).sum(axis=1) + 1e-300
        pairs = (np.add.reduceat(centred, starts, axis=1) ** 2).sum(axis=1) - own
        correlation = np.clip(pairs / own * n / ((np.diff(starts, append=n) ** 2).sum() - n), 0, 1)
        return 1 + np.outer(self._clustering - 1, correlation)

    def residuals(self, terms: Terms, targets: Array, starts: Array, fitted: Terms | None = None) -> Array:
        """What the basis leaves of each target. If only its leading rows have weights, `fitted` holds those.

        Each target has a ridge of its own, a third of what generalised cross-validation picks: one that
        the basis explains is removed whole, and one that it does not costs few degrees of freedom.
        `starts` holds each cluster's first row.
        """
        n, fitted = len(self.weights), terms if fitted is None else fitted
        weighted = targets[:, :n] * self.weights
        cross, free, along = self._coordinates(fitted, weighted)
        left = np.einsum("ij,ij->i", weighted, targets[:, :n]) - (free * cross[: self.n_free]).sum(axis=0)
        del weighted
        ridges = 0.03 * (100 * self.weights.sum()) ** _GRID
        inverse = 1 / (self.curvatures + ridges[:, None])
        error = np.maximum(left - (2 * inverse - self.curvatures * inverse**2) @ along**2, 0)
        spent = (inverse * self.curvatures) @ self._cost_in_rows(fitted, targets, starts)
        spare = np.maximum(n - self.n_free - self._n_spent - 1.4 * spent, 1e-3)
        chosen = ridges[(error / spare**2).argmin(axis=0)] / 3
        return targets - self._coefficients(free, along, chosen).T @ terms

    def cleared(self, terms: Terms, targets: Array) -> Array:
        """Like `residuals`, but one linear map for all targets: as near a projection as the rows afford."""
        ridges = LIGHTEST_RIDGE * (100 * self.weights.sum()) ** _GRID
        spent = (self.curvatures / (self.curvatures + ridges[:, None])).sum(axis=1)
        affordable = ridges[spent <= MOST_SPENT * (len(self.weights) - self._n_spent)]
        _, free, along = self._coordinates(terms, targets * self.weights)
        return targets - self._coefficients(free, along, affordable.min(initial=ridges[-1])).T @ terms

    def _coordinates(self, terms: Terms, weighted: Array) -> tuple[Array, Array, Array]:
        cross = terms @ weighted.T
        return cross, _solve(self._free, cross[: self.n_free]), self.directions.T @ cross

    def _coefficients(self, free: Array, along: Array, ridge: Array) -> Array:
        coefficients = self.directions @ (along / (self.curvatures[:, None] + ridge))
        coefficients[: self.n_free] += free
        return coefficients
