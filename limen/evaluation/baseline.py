"""The baseline predictor, and what further terms add to it."""

from collections.abc import Sequence

import numpy as np

from limen.evaluation.basis import Basis, baseline_basis
from limen.evaluation.observations import Given, Observations
from limen.evaluation.relevance import ProductSearch
from limen.evaluation.resampling import unit_starts
from limen.evaluation.ridge import Projector, choose_ridge, fit_ridge, mean_of, weights_of
from limen.evaluation.terms import gram, unit_sums
from limen.records import Array

FREE_RIDGE, LEAST_LEVEL_RIDGE = 0.01, 0.25  # just enough to keep separated classes finite
MIN_FLEXIBLE, MAX_FLEXIBLE = 3, 12  # numeric columns that get curves and products
ROWS_PER_FLEXIBLE = 300  # with so many rows for each, columns get them without having to stand out


class Baseline:
    """Fitted on `train`. Arrays run over the training rows and then the `held_out` ones.

    `also_flexible` names numeric columns, by index, that get curves and products even if the outcome does
    not ask for them.
    """

    def __init__(
        self,
        data: Observations,
        given: Given,
        train: Array,
        held_out: Array | None = None,
        also_flexible: Sequence[int] = (),
    ) -> None:
        self.given, self.binary = given, data.binary
        self.rows = train if held_out is None else np.concatenate([train, held_out])
        self.n_train = n = len(train)
        self.starts = unit_starts(data.cluster[train])
        outcome = data.outcome[train]
        self._centre = 0.0 if self.binary else float(outcome.mean())
        self._scale = 1.0 if self.binary else float(outcome.std()) or 1.0
        self.outcome = (outcome - self._centre) / self._scale

        scores = [column.normal_scores(self.rows, n) for column in given.numeric]
        relevance = ProductSearch(scores, given.categories, self.rows, data.cluster[train], 2).search(
            self.outcome
        )
        affordable = max(MIN_FLEXIBLE, n // ROWS_PER_FLEXIBLE)
        flexible = list(dict.fromkeys([*relevance.leading(affordable, MAX_FLEXIBLE), *also_flexible]))
        self.ranked_scores = [scores[index] for index in dict.fromkeys(flexible + relevance.columns)]
        self._fit(baseline_basis(given, scores, relevance.terms, flexible, self.rows, n))

    def _fit(self, basis: Basis) -> None:
        """In three stages, each of which chooses its ridges on the residuals of the one before."""
        self.terms = basis.terms
        self._fitted = fitted = basis.terms[:, : self.n_train]
        self.ridge = np.full(len(fitted), FREE_RIDGE)
        self.ridge[0] = 1e-6
        self.coefficients = np.zeros(len(fitted))
        self._refit(basis.n_free)
        for group in basis.groups:
            terms = fitted[np.r_[: basis.n_free, group], :]
            chosen = Projector(terms, basis.n_free, self.weights).best_ridge(
                terms, self.residual, self.starts
            )
            self.ridge[group] = max(chosen, LEAST_LEVEL_RIDGE)
        self._refit(basis.n_plain)
        self.projector = Projector(fitted, basis.n_plain, self.weights)
        self.ridge[basis.n_plain :] = self.projector.best_ridge(fitted, self.residual, self.starts)
        self._refit(len(fitted), self.projector.gram)

    def _refit(self, n_terms: int, curvature: Array | None = None) -> None:
        terms, ridge, start = self._fitted[:n_terms, :], self.ridge[:n_terms], self.coefficients[:n_terms]
        self.coefficients[:n_terms] = fit_ridge(terms, self.outcome, ridge, self.binary, start, curvature)
        self.linear = self.coefficients @ self.terms
        self.weights = weights_of(self.linear[: self.n_train], self.binary)
        self.residual = self.outcome - mean_of(self.linear[: self.n_train], self.binary)

    def in_outcome_units(self, linear: Array) -> Array:
        return linear * self._scale + self._centre

    def leftover(self, terms: Array) -> Array:
        """What the baseline's terms do not explain of these, held within the training rows' range."""
        left = self.projector.residuals(self.terms, terms, self.starts, self._fitted)
        seen = left[:, : self.n_train]
        return np.clip(left, seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True), out=left)

    def refitted(self, terms: Array, ridge: float) -> Array:
        """The training rows' predictions once `terms` are added, and the baseline shifted and rescaled."""
        design = np.vstack([np.ones(self.n_train), self.linear[: self.n_train], terms[:, : self.n_train]])
        start = np.zeros(len(design))
        start[1] = 1
        return fit_ridge(design, self.outcome, np.full(len(design), ridge), self.binary, start) @ design

    def with_terms(self, groups: Sequence[Array], units: Array | None = None) -> Array:
        """The baseline plus groups of leftover terms, each with a ridge of its own.

        A ridge is the one that predicts a left-out unit best: a cluster, unless `units` holds other codes.
        The baseline may be shifted and rescaled, since log-odds grow when a real predictor joins. That is
        done under its own penalty, so without new terms it stays exactly as it was.
        """
        n = self.n_train
        terms = np.vstack([np.ones(len(self.rows)), self.linear, *groups])
        curvature = gram(terms[:, :n], self.weights)
        ridge, start = np.zeros(len(terms)), np.zeros(len(terms))
        ridge[:2] = 1e-6, self.ridge @ self.coefficients**2 + 1e-9
        start[1] = 1
        at = 2
        for group in (group for group in groups if len(group)):
            own = slice(at, at := at + len(group))
            curvatures, vectors = np.linalg.eigh(curvature[own, own])
            if units is None:
                sums = unit_sums(group[:, :n], self.residual, self.starts)
            else:
                sums = np.array([np.bincount(units, term[:n] * self.residual) for term in group])
            ridge[own] = choose_ridge(
                np.maximum(curvatures, 0), vectors.T @ sums, self.weights, self.residual
            )
        return fit_ridge(terms[:, :n], self.outcome, ridge, self.binary, start, curvature) @ terms
