"""A flexible nuisance fit: what a Gaussian process and boosted trees predict of a term from the covariates.

The target is a smooth part, plus a rough part that can hold steps, plus noise of its cluster and of its row.
scikit-learn's version has no such noise, takes no categories, and is cubic in the rows. Here nearby rows form
blocks that are solved apart, so the cost is linear.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dsyr
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs
from scipy.optimize import minimize, nnls
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

from limen.evaluation.data.columns import standardised
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.rows import count_groups, renumbered
from limen.evaluation.regression.terms import Terms
from limen.records import Array

TUNING_BLOCK, MAX_TUNING_BLOCKS, TUNING_STEPS = 200, 6, 14
BLOCK, SMALL_BLOCK, MANY_ROWS = 750, 250, 30_000
LEAST_EVIDENCE = 5  # by how much the deviance must fall below that of noise alone

# The parameters are logarithms: of three variances, each over that of a row's own noise, and then of a weight
# for each input and each category.
SMOOTH, ROUGH, CLUSTER, WEIGHTS = 0, 1, 2, slice(3, None)
LEAST, MOST_VARIANCE, MOST_WEIGHT = -7.0, 6.0, 2.5
FAR = 50  # beyond this exponent two rows are unrelated, and smaller numbers would be slow to compute with

FOLDS, MAX_TRAINING_ROWS = 5, 20_000
MAX_CATEGORIES = 6  # those with the fewest levels
PREDICTS = 2.0  # the z from which a prediction is taken to follow its target


@dataclass(frozen=True, eq=False)
class Block:
    rows: Array
    inputs: Array  # [rows, columns], centred
    other_level: Array  # [categories, rows, rows]
    cluster: Array

    @cached_property
    def same_cluster(self) -> Array:
        """Places in a flattened [rows, rows] matrix."""
        return np.flatnonzero(self.cluster[:, None] == self.cluster)


def _decayed(variance: float, exponent: Array) -> Array:
    """variance × exp(−exponent), written over the exponent: new matrices cost more than the arithmetic."""
    np.subtract(np.log(variance), np.minimum(exponent, FAR, out=exponent), out=exponent)
    return np.exp(exponent, out=exponent)


class Covariance:
    """Of one block's rows."""

    def __init__(self, block: Block, parameters: Array) -> None:
        self._block, self._values = block, np.exp(parameters)
        of_inputs, of_categories = np.split(self._values[WEIGHTS], [block.inputs.shape[1]])
        scaled = block.inputs * np.sqrt(of_inputs)
        norms = (scaled * scaled).sum(axis=1)
        ones = np.ones(len(norms))
        squared = np.column_stack([scaled, norms, ones]) @ np.vstack([-2 * scaled.T, ones, norms])
        self._distance = squared + 1e-4
        np.sqrt(self._distance, out=self._distance)
        apart = np.tensordot(of_categories, block.other_level, 1)
        self._smooth = _decayed(self._values[SMOOTH], np.add(squared, apart, out=squared))
        self._rough = _decayed(self._values[ROUGH], np.add(self._distance, apart, out=apart))
        whole = self._smooth + self._rough
        whole.ravel()[block.same_cluster] += self._values[CLUSTER]
        whole[np.diag_indices(len(whole))] += 1
        self._factor, failed = dpotrf(whole.T, lower=True, overwrite_a=True)  # the upper is slower
        if failed:
            raise np.linalg.LinAlgError("A kernel matrix is not positive definite.")

    def inverse(self) -> Array:
        lower = dpotri(self._factor, lower=True)[0]
        return lower + np.tril(lower, -1).T

    def solve(self, values: Array) -> Array:
        return dpotrs(self._factor, values, lower=True)[0]

    def log_determinant(self) -> float:
        return float(2 * np.log(np.diag(self._factor)).sum())

    def gradient(self, solved: Array) -> Array:
        """Of the block's deviance, given `solve` of its target in units of a row's noise."""
        inverse = dpotri(self._factor, lower=True)[0]
        # Everything is symmetric, so one triangle, doubled off the diagonal, gives the same sums.
        slope = dsyr(-1.0, solved, a=inverse, lower=True, overwrite_a=True).T
        slope *= 2
        slope[np.diag_indices(len(slope))] /= 2
        smooth, rough, inputs = self._smooth * slope, self._rough * slope, self._block.inputs
        by_squared = smooth + rough / (2 * self._distance)
        by_row = by_squared.sum(axis=0) + by_squared.sum(axis=1)
        by_input = 2 * (inputs * (by_squared @ inputs)).sum(axis=0) - by_row @ inputs**2
        by_category = -np.tensordot(self._block.other_level, smooth + rough, 2)
        by_value = [slope.take(self._block.same_cluster).sum(), *by_input, *by_category]
        return np.array([smooth.sum(), rough.sum(), *(self._values[CLUSTER:] * by_value)])


def deviance(parameters: Array, blocks: Sequence[Block], target: Array) -> tuple[float, Array]:
    """Minus twice the log-likelihood at the best variance of a row's noise, and its gradient."""
    covariances = [Covariance(block, parameters) for block in blocks]
    parts = [target[block.rows] for block in blocks]
    solved = [covariance.solve(part) for covariance, part in zip(covariances, parts, strict=True)]
    n = sum(map(len, parts))
    noise = max(float(np.concatenate(parts) @ np.concatenate(solved)) / n, 1e-12)
    gradients = [each.gradient(part / noise**0.5) for each, part in zip(covariances, solved, strict=True)]
    total = n * np.log(noise) + sum(covariance.log_determinant() for covariance in covariances)
    return total, np.sum(gradients, axis=0)


def deviance_of_noise(blocks: Sequence[Block], target: Array) -> float:
    """The lowest that cluster and row noise alone can reach, from its closed form."""
    parts = [(renumbered(block.cluster), target[block.rows]) for block in blocks]
    sizes = np.concatenate([np.bincount(cluster) for cluster, _ in parts])
    sums = np.concatenate([np.bincount(cluster, values) for cluster, values in parts])
    total = sum(float(values @ values) for _, values in parts)
    of_cluster = np.exp(np.linspace(LEAST, MOST_VARIANCE, 60))[:, None]
    noise = (total - (sums**2 * of_cluster / (1 + sizes * of_cluster)).sum(axis=1)) / sizes.sum()
    deviances = sizes.sum() * np.log(np.maximum(noise, 1e-12)) + np.log1p(sizes * of_cluster).sum(axis=1)
    return float(deviances.min())


class GaussianProcess:
    def __init__(self, inputs: Sequence[Array], categories: Sequence[Array], cluster: Array) -> None:
        """`categories` holds codes. Either list may be empty."""
        self._inputs, self._cluster = np.reshape(inputs, (-1, len(cluster))), cluster
        self._categories = np.reshape(categories, (-1, len(cluster))).astype(int)

    def block(self, rows: Array) -> Block:
        codes, inputs = self._categories[:, rows], self._inputs[:, rows].T
        other_level = (codes[:, :, None] != codes[:, None, :]).astype(float)
        return Block(rows, inputs - inputs.mean(axis=0), other_level, self._cluster[rows])

    def _partition(self, parameters: Array, size: int, most: int | None = None) -> list[Array]:
        """Halve the rows along whatever sets them furthest apart, until they fit into blocks.

        With `most`, only an even sample of so many blocks is formed.
        """
        n = len(self._cluster)
        total = -(-n // size)
        step = -(-total // (most or total))
        blocks, pending = [], [(np.arange(n), 0)]  # rows, and the number of their first block
        while pending:
            rows, first = pending.pop()
            n_blocks = -(-len(rows) // size)
            if -first % step >= n_blocks:
                continue
            if n_blocks == 1:
                blocks.append(rows)
                continue
            sample = rows if n <= MANY_ROWS else rows[:: len(rows) // size]
            shares = [
                np.unique(each, return_counts=True)[1] / len(sample) for each in self._categories[:, sample]
            ]
            spreads = np.concatenate([self._inputs[:, sample].var(axis=1), [1 - s @ s for s in shares]])
            widest = [*self._inputs, *self._categories][(np.exp(parameters[WEIGHTS]) * spreads).argmax()]
            rows = rows[np.argsort(widest[rows], kind="stable")]
            lower, upper = np.split(rows, [len(rows) * (n_blocks // 2) // n_blocks])
            pending += [(lower, first + -(-len(upper) // size)), (upper, first)]
        return blocks

    def held_out(self, target: Array) -> Array | None:
        """Each row's prediction from the other clusters, or None if the target looks like noise."""
        parameters, evidence = self._tune(target, [0.2] * len(self._inputs) + [0.7] * len(self._categories))
        if evidence <= LEAST_EVIDENCE:
            return None
        predictions = np.empty(len(target))
        for rows in self._partition(parameters, BLOCK if len(target) <= MANY_ROWS else SMALL_BLOCK):
            block = self.block(rows)
            inverse = Covariance(block, parameters).inverse()
            pairs = np.divmod(block.same_cluster, len(rows))
            errors = splu(csc_array((inverse[pairs], pairs))).solve(inverse @ target[rows])
            predictions[rows] = target[rows] - errors
        return predictions

    def _tune(self, target: Array, weights: Sequence[float]) -> tuple[Array, float]:
        """The likeliest parameters, on an even sample of small blocks, and the evidence for them."""
        has_clusters = count_groups(self._cluster) < len(target)
        start = np.array([0, -0.7, -1.2 if has_clusters else LEAST, *np.log(weights)])
        most = [MOST_VARIANCE, MOST_VARIANCE, MOST_VARIANCE if has_clusters else LEAST]
        bounds = [(LEAST, each) for each in most + [MOST_WEIGHT] * len(weights)]
        blocks = [self.block(rows) for rows in self._partition(start, TUNING_BLOCK, MAX_TUNING_BLOCKS)]
        unit = sum(len(block.rows) for block in blocks) / 30  # makes the optimiser's first step sensible
        of_noise = deviance_of_noise(blocks, target)

        def objective(parameters: Array) -> tuple[float, Array]:
            value, gradient = deviance(parameters, blocks, target)
            return (value - of_noise) / unit, gradient / unit

        limits = {"maxfun": TUNING_STEPS, "gtol": 0.5 / unit, "ftol": 0.003}
        best = minimize(objective, start, jac=True, bounds=bounds, options=limits)
        return best.x, -best.fun * unit


def nuisance_fit(data: Observations, terms: Terms, term: Array) -> Array | None:
    """A held-out prediction of `term` from the covariates, or None if they predict nothing of it.

    A Gaussian process follows smooth surfaces and boosted trees follow edges. The two are stacked.
    """
    residualiser, covariates = terms.residualiser, data.covariates
    levels = residualiser.finest_levels
    rows = np.flatnonzero(np.bincount(levels)[levels] > 1)  # a row alone in its level has no residual
    inputs = [column.scores[rows] for column in (*covariates.numeric, *covariates.shares)]
    categories = sorted(covariates.categories, key=lambda each: len(each.counts))[:MAX_CATEGORIES]
    if not inputs and len(categories) < 2:
        return None
    codes, cluster = [each.codes[rows] for each in categories], renumbered(data.cluster[rows])
    whole, curved = (standardised(each[rows]) for each in _before_residualising(term, terms))
    found = []
    for prediction in (
        GaussianProcess(inputs, codes, cluster).held_out(curved),
        _trees(inputs, codes, cluster, whole),
    ):
        if prediction is not None:
            found.append(np.zeros(len(term)))
            found[-1][rows] = prediction
    predictions = np.column_stack(found)
    beyond_basis = residualiser(predictions)
    weights = nnls(beyond_basis, term)[0]
    z = standardised(beyond_basis @ weights) @ standardised(term) / np.sqrt(len(term))
    return standardised(predictions @ weights) if z > PREDICTS else None


def _before_residualising(term: Array, terms: Terms) -> tuple[Array, Array]:
    """`term` with what the basis took out put back, and that less its straight lines.

    A whole surface is easier to learn than what is left of one. Trees need all of it, since a slope that is
    taken out tilts every plateau, while slopes would only distract a Gaussian process.
    """
    residualiser = terms.residualiser
    if terms.columns:
        term = term + terms.explained @ np.linalg.lstsq(terms.lines, term, rcond=1e-3)[0]
    whole = residualiser.within(term[:, None])[:, 0]
    if len(residualiser.basis.blocks) < 2:
        return whole, whole
    lines = residualiser.within(residualiser.basis.blocks[1])
    return whole, whole - lines @ np.linalg.lstsq(lines.T @ lines, lines.T @ whole, rcond=1e-8)[0]


def _trees(inputs: list[Array], codes: list[Array], cluster: Array, target: Array) -> Array:
    from sklearn.ensemble import HistGradientBoostingRegressor

    features, fold, predictions = np.column_stack([*inputs, *codes]), cluster % FOLDS, np.zeros(len(target))
    trees = HistGradientBoostingRegressor(
        learning_rate=0.3,
        max_iter=15,
        max_leaf_nodes=24,
        min_samples_leaf=5,
        max_bins=63,
        early_stopping=False,
    )
    with threadpool_limits(1):  # again, as scikit-learn's OpenMP may have loaded only now
        for each in np.unique(fold) if np.ptp(fold) else ():
            train = np.flatnonzero(fold != each)
            train = train[:: -(-len(train) // MAX_TRAINING_ROWS)]
            predictions[fold == each] = trees.fit(features[train], target[train]).predict(
                features[fold == each]
            )
    return predictions
