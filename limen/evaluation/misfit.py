"""Mirrors: the part of the candidates' contribution that baselines and controls could have given."""

from itertools import combinations_with_replacement

import numpy as np
from threadpoolctl import threadpool_limits

from limen.evaluation.basis import candidate_terms
from limen.evaluation.guards import without_duplicates
from limen.evaluation.learners import boosting, learner_inputs, thinned
from limen.evaluation.options import Options
from limen.evaluation.predictors import Baseline
from limen.evaluation.ridge import Projector
from limen.evaluation.splits import Plan, grouped_folds
from limen.evaluation.table import Table
from limen.records import Array

MAX_CUBIC_COLUMNS = 10


def _contribution(table: Table, plan: Plan) -> Array:
    """For every row, the mix of candidate terms that the full predictor uses."""
    everything = np.arange(len(table.outcome))
    train = everything if table.confirmation is None else np.setdiff1d(everything, plan.scored)
    fit = Baseline(table, table.given, train, np.setdiff1d(everything, train))
    terms = candidate_terms(without_duplicates(table.candidates), fit.rows, len(train))
    mix = fit.full_coefficients(fit.leftover(terms))[2:]
    return (mix @ terms)[np.argsort(fit.rows)]


def _cubic_fit(scores: Array, target: Array, n_train: int) -> Array:
    """Ridge regression on all products of up to three columns, which trees are slow to learn."""
    factors = [np.ones(len(target)), *scores]
    terms = np.array([a * b * c for a, b, c in combinations_with_replacement(factors, 3)])
    projector = Projector(terms[:, :n_train], 1, np.ones(n_train))
    return (target - projector.residuals(terms, target[None])[0])[n_train:]


def mirrors(table: Table, plan: Plan, options: Options) -> tuple[Array, ...]:
    """Cross-fitted predictions of the candidates' contribution from baselines and controls alone."""
    target = _contribution(table, plan)
    n = len(target)
    numeric = min(len(table.given.numeric), MAX_CUBIC_COLUMNS)
    predictions = np.zeros((2, n))
    learner = boosting(False, n, options.seed, learning_rate=0.2, max_bins=255, min_samples_leaf=10)
    with threadpool_limits(1):
        for train, held_out in grouped_folds(table, np.arange(n), options.folds, 1, options.seed)[0]:
            train = thinned(train)
            rows = np.concatenate([train, held_out])
            inputs = learner_inputs(table.given, (), rows, len(train))
            learner.fit(inputs[: len(train)], target[train])
            predictions[0, held_out] = learner.predict(inputs[len(train) :])
            predictions[1, held_out] = _cubic_fit(inputs[:, :numeric].T, target[rows], len(train))
    return tuple(predictions)
