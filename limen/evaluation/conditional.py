"""The test of "the candidates tell nothing given baselines and controls", and the bound on their gain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, chndtrinc

from limen.evaluation.basis import MAX_SLOPE_LEVELS, candidate_terms, standardised
from limen.evaluation.guards import without_duplicates
from limen.evaluation.options import Options
from limen.evaluation.predictors import Baseline
from limen.evaluation.resampling import flipped_sums, p_value
from limen.evaluation.ridge import Projector, gram, losses, mean_of, unit_sums
from limen.evaluation.table import Given, Table
from limen.records import Array

# A term whose variance the basis explains all but this share of is approximation error, not information.
EXPLAINED = 1e-4
MAX_MODERATORS, MAX_LEVEL_MODERATORS = 4, 24


@dataclass(frozen=True, eq=False)
class ScoreTest:
    p_value: float
    statistic: float  # −log10 of the smaller p-value of the two statistics
    null: Array
    upper_bound: float  # 95%, on the population's relative gain
    degrees_of_freedom: float
    resolution: float  # the relative gain that one unit of noncentrality stands for


def score_test(observed: Array, units: Array, floor: float, options: Options) -> tuple[float, float, Array]:
    """Flip the signs of `units` [terms, units], and combine two statistics by their smaller p-value.

    The quadratic form finds an effect spread over the terms, the largest score one that is in few.
    """
    variance = units @ units.T
    spread = np.diag(variance)
    sums = np.column_stack([observed, flipped_sums(units, options.permutations, options.seed)])
    root = np.linalg.cholesky(variance + (spread.mean() / 2 + floor) * np.eye(len(spread)))
    quadratic = ((np.linalg.inv(root) @ sums) ** 2).sum(axis=0)
    largest = (sums**2 / (spread + floor)[:, None]).max(axis=0)
    at_least = [len(s) - np.searchsorted(np.sort(s), s * (1 - 1e-10)) for s in (quadratic, largest)]
    # The larger count breaks ties, or an effect that tops both rankings could not reach the lowest p.
    combined = -np.log10(
        (np.minimum(*at_least) + 1e-3 * np.maximum(*at_least) / sums.shape[1]) / sums.shape[1]
    )
    return p_value(combined[0], combined[1:]), float(combined[0]), combined[1:]


def gain_bound(observed: Array, units: Array, curvature: Array, least: float) -> tuple[float, float, float]:
    """A 95% upper bound on the noncentrality of UᵀH⁻¹U, its degrees of freedom, and its scale."""
    values, vectors = np.linalg.eigh(curvature)
    keep = values > least
    whiten = (vectors[:, keep] / np.sqrt(values[keep])).T
    if not keep.any():
        return 0.0, 0.0, 0.0
    white = whiten @ units
    inflation = np.linalg.eigvalsh(white @ white.T)
    scale = max(inflation.max(), 1e-300)
    freedom = max(inflation.sum() / scale, 1)
    # A score that is small by luck would bound the gain at zero however few the rows: raise it to the median.
    statistic = max(((whiten @ observed) ** 2).sum() / scale, chdtri(freedom, 0.5))
    if statistic > 1e5:
        return float((np.sqrt(statistic) + 1.645) ** 2 * scale), freedom, inflation.mean()
    return float(chndtrinc(statistic, freedom, 0.05) * scale), freedom, inflation.mean()


class Conditional:
    """The baseline fitted on all of `rows`, with its held-out predictions for the same rows."""

    def __init__(self, table: Table, given: Given, rows: Array, held_out: Array, options: Options) -> None:
        self._table, self._options = table, options
        self._fit = fit = Baseline(table, given, rows)
        if table.binary:  # the score is insensitive to the baseline's errors only under the final weights
            fit.projector = Projector(fit.terms, fit.projector.n_free, fit.weights)
        outcome = table.outcome[rows]
        self._residual = outcome - mean_of(fit.in_outcome_units(fit.linear), table.binary)
        self._held_out_residual = outcome - mean_of(held_out, table.binary)
        self._loss = losses(outcome, held_out, table.binary).sum() * (2 if table.binary else 1)
        self.leftover = fit.leftover(candidate_terms(without_duplicates(table.candidates), rows, len(rows)))

    def main_effects(self) -> ScoreTest:
        return self._test(self.leftover)

    def products(self) -> ScoreTest:
        """Each candidate times the baseline's prediction, the first numeric columns and common levels."""
        rows = self._fit.rows
        baselines = [column for column in self._table.given.numeric if column.name in self._table.baselines]
        moderators = [column.normal_scores(rows, len(rows)) for column in baselines[:MAX_MODERATORS]]
        moderators.append(standardised(self._fit.linear, len(rows)))
        controls = [column for column in self._table.given.numeric if column.name in self._table.controls]
        moderators += [column.normal_scores(rows, len(rows)) for column in controls[:MAX_MODERATORS]]
        levels = [
            column.codes[rows] == code
            for column in self._table.given.categories
            for code in range(min(len(column.levels), MAX_SLOPE_LEVELS))
        ]
        moderators += [
            standardised(level.astype(float), len(rows)) for level in levels[:MAX_LEVEL_MODERATORS]
        ]
        return self._test(np.vstack([self._fit.leftover(self.leftover[::2] * z) for z in moderators]))

    def _widening(self, leftover: Array) -> Array:
        """Raise each term's spread to what the model expects, where the sample's falls short of it.

        With a rare outcome or skewed noise, a sample that lacks the few large residuals has both an
        off-centre score and a small spread, which together would reject too often.
        """
        squared = self._held_out_residual**2
        expected = self._fit.weights * squared.sum() / self._fit.weights.sum()
        modelled, seen = (np.einsum("ij,ij,j->i", leftover, leftover, v) for v in (expected, squared))
        return np.sqrt(np.maximum(modelled / np.maximum(seen, 1e-300), 1))

    def _test(self, leftover: Array) -> ScoreTest:
        fit = self._fit
        curvature = gram(leftover, fit.weights)
        informative = np.diag(curvature) > 1e-8 * fit.weights.sum()
        observed = leftover @ self._residual * informative
        units = unit_sums(leftover, self._held_out_residual, fit.starts) * informative[:, None]
        units *= self._widening(leftover)[:, None]
        floor = max(EXPLAINED * self._held_out_residual @ self._held_out_residual, 1e-300)
        p, statistic, null = score_test(observed, units, floor, self._options)
        bound, freedom, scale = gain_bound(observed, units, curvature, 1e-6 * fit.weights.sum())
        loss = max(self._loss, 1e-300)
        return ScoreTest(p, statistic, null, min(bound / loss, 1.0), freedom, scale / loss)


def clusters_to_settle(test: ScoreTest, clusters: int, alpha: float, min_gain: float) -> int:
    """Clusters for 80% power at `min_gain`, or half as many again as now if that is more."""
    freedom = max(test.degrees_of_freedom, 1)
    noncentrality = chndtrinc(chdtri(freedom, alpha), freedom, 0.2) if alpha < 0.8 else 0
    needed = max(clusters * noncentrality * test.resolution / min_gain, 1.5 * clusters, 20)
    digits = 10 ** max(int(np.log10(needed)) - 1, 0)
    return int(np.ceil(needed / digits) * digits)
