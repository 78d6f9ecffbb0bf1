"""A flexible nuisance fit: what learners that assume no shape can predict of a term from the covariates."""

import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from limen.evaluation.data.columns import standardised
from limen.evaluation.data.observations import Observations
from limen.evaluation.data.rows import renumbered
from limen.evaluation.regression.gaussian_process import GaussianProcess
from limen.evaluation.regression.terms import Terms
from limen.records import Array

FOLDS, MAX_TRAINING_ROWS = 5, 20_000
MAX_CATEGORIES = 6  # those with the fewest levels
PREDICTS = 2.0  # the z from which a prediction is taken to follow its target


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
