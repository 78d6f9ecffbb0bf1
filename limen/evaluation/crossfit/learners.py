"""The comparison again with a scikit-learn estimator, which assumes no shape for the effect."""

from typing import Any

import numpy as np
from scipy.special import logit
from threadpoolctl import threadpool_limits

from limen.errors import ConfigError
from limen.evaluation.crossfit.metrics import relative_gain, swap_test
from limen.evaluation.crossfit.predictors import CrossFit
from limen.evaluation.data.columns import Numeric
from limen.evaluation.options import Options
from limen.records import Array
from limen.results.comparison import Robustness

SMALLEST_PROBABILITY = 1e-3  # trees and neighbours can say 0, whose log loss is infinite
MAX_LEVELS = 250  # of each category that get a column


def _boosting(classify: bool, rows: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    # Sized by the rows, since early stopping would split clusters.
    size = {"max_iter": 40, "max_leaf_nodes": 6} if rows < 4000 else {"max_iter": 60, "max_leaf_nodes": 12}
    return kind(early_stopping=False, max_bins=63, random_state=seed % 2**32, **size)


def _covariates(held_out: CrossFit, rows: Array, n_train: int) -> list[Array]:
    """Normal scores and one-hot levels, which any estimator can take."""
    covariates = held_out.data.covariates
    features = [column.scores[rows] for column in covariates.numeric]
    features += [Numeric(each.name, each.scores(rows, n_train)).scores for each in covariates.fitted]
    for category in covariates.categories:
        features += [category.codes[rows] == code for code in range(min(category.n_recurring, MAX_LEVELS))]
    features += [share.values[rows] for share in covariates.shares]
    return features or [np.zeros(len(rows))]


def require_suitable(learner: Any, binary: bool) -> None:
    if learner is None:
        return
    from sklearn.base import is_classifier

    name = type(learner).__name__
    if is_classifier(learner) and not binary:
        raise ConfigError(
            f"The learner {name} is a classifier and the outcome is continuous. Name a regressor."
        )
    if is_classifier(learner) and not hasattr(learner, "predict_proba"):
        raise ConfigError(f"The learner {name} gives no probabilities. Name one that has predict_proba.")


def _estimator(options: Options, binary: bool, rows: int) -> Any:
    from sklearn.base import clone

    if options.learner is None:
        return _boosting(binary, rows, options.seed)
    learner = clone(options.learner)
    unseeded = [
        k for k, value in learner.get_params().items() if k.endswith("random_state") and value is None
    ]
    return learner.set_params(**dict.fromkeys(unseeded, options.seed % 2**32))


def _predict(learner: Any, inputs: Array, outcome: Array, binary: bool) -> Array:
    train, held_out = inputs[: len(outcome)], inputs[len(outcome) :]
    try:
        learner.fit(train, outcome)
        classifies = binary and hasattr(learner, "predict_proba")
        mean = learner.predict_proba(held_out)[:, 1] if classifies else np.ravel(learner.predict(held_out))
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"The learner {type(learner).__name__} could not be fitted: {error} "
            "Change its settings or name another."
        ) from error
    return logit(np.clip(mean, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)) if binary else mean


def robustness(held_out: CrossFit, options: Options) -> Robustness:
    """The learner with and without the candidates, on the first repeat's folds."""
    data, splits, bootstrap, terms = held_out.data, held_out.splits, held_out.bootstrap, held_out.terms
    predictions = np.zeros((2, len(data.outcome)))
    with threadpool_limits(1):  # again, as scikit-learn's OpenMP may have loaded only now
        for fold in held_out.folds[0]:
            rows = np.concatenate([fold.train, fold.held_out])
            known = _covariates(held_out, rows, len(fold.train))
            added = [column.scores[rows] for column in terms.columns]
            added += [probe.trained(fold.residual, fold.train)[rows] for probe in terms.probes.values()]
            for row, features in zip(predictions, (known, known + added), strict=True):
                learner = _estimator(options, data.binary, len(data.outcome))
                inputs = np.column_stack(features).astype(float)
                inputs = data.questions.only(rows).centred(inputs) if data.questions else inputs
                row[fold.held_out] = _predict(learner, inputs, data.outcome[fold.train], data.binary)
    before, after = (held_out.losses(row[None, splits.scored]) for row in predictions)
    p_value, _ = swap_test(before - after, bootstrap.starts, options.permutations, options.seed)
    return {
        "learner": type(learner).__name__,
        **bootstrap.gain(before, after),
        "relative_gain": relative_gain(before, after),
        "relative_interval": bootstrap.relative_interval(before, after),
        "held_out_p_value": p_value,
    }
