"""Score statistics: how far the outcome's residuals follow each block of terms, and how far by chance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress

import numpy as np

from limen.evaluation.data.columns import Numeric
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.rows import renumbered, signed_groupings, sums_by
from limen.evaluation.inference.gain import Reduction
from limen.evaluation.regression.basis import row_chunks
from limen.evaluation.regression.penalised import Fit
from limen.evaluation.regression.terms import LINES, SCORES, SQUARES, Terms
from limen.records import Array

FAMILY = (LINES, SCORES, SQUARES)  # the blocks that always count towards the gain
FOUND = 0.005  # the tail probability below which a further block counts too
VANISHED = 3e-3  # of a candidate's variance: a direction that keeps less holds only the errors of the fit
LEAST_VARIANCE = 0.25  # of a score, over what independent rows would give
MAX_UNITS = 1024  # beyond this, clusters change sign in groups: still valid, and the cost stops growing
FEW_UNITS, MEASURED_TERMS, MAX_REFITS, REFIT_CELLS = 100, 8, 32, 2_000_000
REVERSED_Z, REVERSED_SLOPE = -3 * 2**0.5, -0.05


@dataclass(frozen=True, eq=False)
class Block:
    """Scores come in two sets: one for each term, then one for each of their uncorrelated directions."""

    name: str
    n_terms: int
    observed: Array
    sums: list[Array]  # [scores, units] for each grouping, scaled up to each score's whole variance
    reduction: Reduction
    strongest: Array  # [rows]: the combination of the terms that the residuals follow most
    directions: Array | None  # [rows, k], kept for the blocks that count towards the gain
    is_one_sided: bool = False

    @property
    def is_opposed(self) -> bool:
        """Whether every score of a one-sided block points the wrong way."""
        return self.is_one_sided and bool((self.observed[: self.n_terms] <= 0).all())


class Scorer:
    def __init__(self, data: Observations, fit: Fit, kept: float) -> None:
        self._fit, self._residual, self._dispersion = fit, fit.residual, fit.dispersion
        self._least_information = VANISHED * kept * fit.weights.sum()
        self._groupings = [renumbered(codes) for codes in data.groupings]
        self._units, self._refitted = min(self._groupings, key=np.max), np.zeros((0, len(fit.outcome)))
        if data.n_units <= FEW_UNITS:
            draws = np.clip(REFIT_CELLS // len(fit.outcome), 2, MAX_REFITS)
            signs = np.random.default_rng(0).choice((-1, 1), (data.n_units, draws))[self._units]
            self._refitted = fit.curvature.unexplained(signs * (self._residual / fit.weights)[:, None]).T
            self._refitted *= fit.weights

    def _absorbed(self, terms: Array) -> float:
        """The share of the scores' variance that fitting the baseline has taken out of the residuals.

        A few clusters lose more than their rows' leverage says, which a wild bootstrap of the fit measures.
        """
        if not len(self._refitted):
            return self._fit.leverage
        seen, *refitted = (
            float((sums_by(self._units, terms[:, :MEASURED_TERMS] * each[:, None]) ** 2).sum())
            for each in (self._residual, *self._refitted)
        )
        return float(np.clip(1 - np.mean(refitted) / (seen + 1e-300), self._fit.leverage, 0.9))

    def __call__(self, name: str, terms: Array, inflation: float = 1) -> Block | None:
        """None if nothing is left of the terms. `inflation` multiplies the variance of their scores."""
        fit, residual = self._fit, self._residual / np.sqrt(self._dispersion)
        efficient = fit.curvature.unexplained(terms)
        parts = row_chunks(len(terms))
        information = reduce(
            np.add, (efficient[rows].T @ (terms[rows] * fit.weights[rows, None]) for rows in parts)
        )
        sizes, vectors = np.linalg.eigh(information)
        is_left = np.diag(information) > self._least_information
        if not is_left.any():
            return None
        whiten = vectors[:, sizes > self._least_information] / np.sqrt(sizes[sizes > self._least_information])
        both = np.hstack([np.diag(1 / np.sqrt(np.abs(np.diag(information)) + 1e-300))[:, is_left], whiten])
        n_terms, observed = int(is_left.sum()), residual @ terms @ both

        # Each row's part of each score.
        efficient *= residual[:, None] / np.sqrt(1 - self._absorbed(efficient))
        # A question's effect takes noise from its rows' parts, and none from their sum.
        own = efficient.T @ efficient / fit.row_share
        between = np.zeros_like(own)
        for sign, codes in signed_groupings(self._groupings):
            if codes.max() + 1 < len(codes):  # or no two rows share a group
                of_groups = sums_by(codes, efficient)
                between += sign * (of_groups.T @ of_groups - own)
        # A binary outcome's variance follows from its mean, while a continuous one's has to be seen.
        variance = inflation * both.T @ (between + (information if fit.binary else own)) @ both
        # With a rare outcome or skewed noise, a sample that lacks the few large residuals has both an
        # off-centre score and a small spread. So a spread is never taken to be below the model's.
        least = np.maximum(np.diag(variance), inflation * np.diag(both.T @ (between + information) @ both))
        sums = [
            (sums_by(codes % MAX_UNITS, efficient) @ both).T * np.sqrt(inflation) for codes in self._groupings
        ]
        scaled = [
            each * np.sqrt(np.maximum(least / ((each**2).sum(axis=1) + 1e-300), 1))[:, None] for each in sums
        ]

        spectrum = np.maximum(np.linalg.eigvalsh(variance[n_terms:, n_terms:]), LEAST_VARIANCE)
        along = observed[n_terms:]
        reduction = Reduction(float(along @ along), float(spectrum.sum()), float(spectrum @ spectrum))
        counts = name in FAMILY or reduction.tail(self._units.max() + 1) < FOUND
        directions = terms @ whiten if counts else None
        return Block(name, n_terms, observed, scaled, reduction, terms @ (whiten @ along), directions)


def score_blocks(data: Observations, terms: Terms, fit: Fit, kept: float) -> list[Block]:
    """Each block beyond the blocks of FAMILY before it, so that their deviance reductions add up."""
    score, blocks = Scorer(data, fit, kept), []
    earlier: list[Array] = []
    for name, columns in _blocks_of_terms(data, terms, fit):
        for directions in earlier:
            weighted = directions.T * fit.weights
            fitted = directions @ np.linalg.solve(weighted @ directions, weighted @ columns)
            columns = np.subtract(columns, fitted, out=fitted)
        # Where rows were scored by fits to each other's outcomes, each pair of rows enters a sum twice.
        is_fitted = name == SCORES or (name != LINES and terms.is_cross_validated.any())
        if columns.shape[1] and (block := score(name, columns, 2 if is_fitted else 1)):
            blocks.append(replace(block, is_one_sided=name == SCORES))
            earlier += [block.directions] if name in FAMILY and block.directions is not None else []
    return blocks


def _direction(data: Observations, score: Numeric) -> int:
    """−1 for a fitted score that is plainly meant to fall as the outcome rises, as a chance of error is.

    Cross-validation sets a useless score against the outcome too, since a row's own outcome is missing from
    its fit. But it does so alike for a whole cluster, and only by a sliver of the outcome's own units.
    """
    outcome = data.outcome - data.outcome.mean()
    sums = sums_by(data.cluster, outcome * score.scores)
    slope = np.nansum(outcome * (score.values - np.nanmean(score.values))) / (outcome @ outcome)
    return -1 if sums.sum() < REVERSED_Z * np.linalg.norm(sums) and slope < REVERSED_SLOPE else 1


def _blocks_of_terms(data: Observations, terms: Terms, fit: Fit) -> Iterator[tuple[str, Array]]:
    is_fitted = terms.is_cross_validated
    yield LINES, terms.lines[:, ~is_fitted]
    signs = [_direction(data, column) for column in compress(terms.columns, is_fitted)]
    probes = [probe.cross_fitted(fit.residual) for probe in terms.probes.values()]
    yield SCORES, np.column_stack([terms.lines[:, is_fitted] * signs, *probes])
    yield SQUARES, terms.squares
    yield from terms.further(fit.linear)
