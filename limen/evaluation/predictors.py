"""The baseline predictor, what candidates add to it, and both on held-out rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from limen.evaluation.basis import baseline_basis, candidate_terms
from limen.evaluation.columns import Numeric
from limen.evaluation.guards import without_duplicates
from limen.evaluation.resampling import unit_starts
from limen.evaluation.ridge import Projector, choose_ridge, fit_ridge, gram, mean_of, unit_sums, weights_of
from limen.evaluation.splits import Split
from limen.evaluation.table import Given, Table
from limen.records import Array

BASELINE, FULL = "baseline", "full"


class Baseline:
    """Fitted on `train`. Arrays run over the training rows and then the `held_out` ones."""

    def __init__(self, table: Table, given: Given, train: Array, held_out: Array | None = None) -> None:
        self.rows = train if held_out is None else np.concatenate([train, held_out])
        self.n_train = n = len(train)
        self.binary = binary = table.binary
        self.starts = unit_starts(table.cluster[train])
        outcome = table.outcome[train]
        self._centre = 0.0 if binary else float(outcome.mean())
        self._scale = 1.0 if binary else float(outcome.std()) or 1.0
        self.outcome = outcome = (outcome - self._centre) / self._scale

        basis = baseline_basis(given, self.rows, n)
        self.terms, n_free = basis.terms, len(basis.free_ridge)
        fitted = self.terms[:, :n]
        coefficients = np.zeros(len(fitted))
        coefficients[:n_free] = fit_ridge(
            fitted[:n_free], outcome, basis.free_ridge, binary, np.zeros(n_free)
        )
        linear = coefficients[:n_free] @ fitted[:n_free]
        weights, residual = weights_of(linear, binary), outcome - mean_of(linear, binary)
        self.projector = Projector(fitted, n_free, weights)
        scores = self.projector.directions.T @ unit_sums(fitted, residual, self.starts)
        chosen = choose_ridge(self.projector.curvatures, scores, weights, residual)
        self.ridge = np.concatenate([basis.free_ridge, np.full(len(fitted) - n_free, chosen)])
        self.coefficients = fit_ridge(fitted, outcome, self.ridge, binary, coefficients, self.projector.gram)
        self.linear = self.coefficients @ self.terms
        self.weights = weights_of(self.linear[:n], binary)
        self.residual = outcome - mean_of(self.linear[:n], binary)

    def in_outcome_units(self, linear: Array) -> Array:
        return linear * self._scale + self._centre

    def leftover(self, terms: Array) -> Array:
        return self.projector.residuals(self.terms, terms)

    def with_terms(self, leftover: Array) -> Array:
        """The full predictor: the baseline plus terms that were regressed off its basis."""
        coefficients = self.full_coefficients(leftover)
        return coefficients[0] + coefficients[1] * self.linear + coefficients[2:] @ leftover

    def full_coefficients(self, leftover: Array) -> Array:
        """Of a constant, the baseline's prediction, and each new term.

        The baseline may be shifted and rescaled, since log-odds grow when a real predictor joins. That is
        done under its own penalty, so without the new terms it stays exactly as it was.
        """
        n = self.n_train
        terms = np.vstack([np.ones(n), self.linear[:n], leftover[:, :n]])
        curvature = gram(terms, self.weights)
        curvatures, vectors = np.linalg.eigh(curvature[2:, 2:])
        scores = vectors.T @ unit_sums(terms[2:], self.residual, self.starts)
        chosen = choose_ridge(np.maximum(curvatures, 0), scores, self.weights, self.residual)
        ridge, start = np.full(len(terms), chosen), np.zeros(len(terms))
        ridge[:2] = 1e-6, self.ridge @ self.coefficients**2 + 1e-9
        start[1] = 1
        return fit_ridge(terms, self.outcome, ridge, self.binary, start, curvature)


@dataclass(frozen=True, eq=False)
class Addition:
    """Terms that are built and projected once a fold, and the named subsets of them to fit."""

    terms: Callable[[Array, int], Array]  # (rows, how many of them are for training) -> [terms, rows]
    subsets: Mapping[str, Array | slice]


def addition(columns: Sequence[Numeric], subsets: Mapping[str, Sequence[Numeric]]) -> Addition:
    def places(subset: Sequence[Numeric]) -> Array:
        return np.array([2 * columns.index(c) + k for c in without_duplicates(subset) for k in (0, 1)], int)

    return Addition(
        lambda rows, n_train: candidate_terms(columns, rows, n_train),
        {name: places(subset) for name, subset in subsets.items()},
    )


def all_of(columns: Sequence[Numeric], name: str = FULL) -> Addition:
    distinct = without_duplicates(columns)
    return Addition(lambda rows, n_train: candidate_terms(distinct, rows, n_train), {name: slice(None)})


def cross_fit(
    table: Table, given: Given, repeats: Sequence[Sequence[Split]], additions: Sequence[Addition] = ()
) -> dict[str, Array]:
    """Held-out log-odds or means of the baseline and of each subset, averaged over the repeats."""
    names = [BASELINE, *(name for extra in additions for name in extra.subsets)]
    totals = {name: np.zeros(len(table.outcome)) for name in names}
    for train, held_out in (split for repeat in repeats for split in repeat):
        baseline = Baseline(table, given, train, held_out)
        totals[BASELINE][held_out] += baseline.in_outcome_units(baseline.linear[len(train) :])
        for extra in additions:
            leftover = baseline.leftover(extra.terms(baseline.rows, len(train)))
            for name, places in extra.subsets.items():
                subset = leftover[places]
                linear = baseline.with_terms(subset) if len(subset) else baseline.linear
                totals[name][held_out] += baseline.in_outcome_units(linear[len(train) :])
        del baseline  # or two bases would be in memory at once
    scored = np.sort(np.concatenate([held_out for _, held_out in repeats[0]]))
    return {name: total[scored] / len(repeats) for name, total in totals.items()}
