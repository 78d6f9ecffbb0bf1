"""The comparison again with a scikit-learn estimator, which assumes no shape for the effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit
from threadpoolctl import threadpool_limits

from limen.errors import ConfigError
from limen.evaluation.columns import Numeric
from limen.evaluation.guards import without_duplicates
from limen.evaluation.observations import Given, Observations
from limen.evaluation.options import Options
from limen.evaluation.resampling import Bootstrap, swap_test
from limen.evaluation.ridge import losses
from limen.evaluation.splits import Splits
from limen.records import Array

SMALLEST_PROBABILITY = 1e-3  # trees and neighbours can say 0, whose log loss is infinite


def _boosting(classify: bool, rows: int, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    # Sized by the rows, since early stopping would split clusters.
    size = {"max_iter": 40, "max_leaf_nodes": 6} if rows < 4000 else {"max_iter": 60, "max_leaf_nodes": 12}
    return kind(early_stopping=False, max_bins=63, random_state=seed % 2**32, **size)


def _inputs(given: Given, extra: Sequence[Numeric], rows: Array, n_train: int) -> Array:
    """[rows, features]: normal scores and one-hot levels, with `extra` last. Any estimator can take them."""
    features = [column.normal_scores(rows, n_train) for column in given.numeric]
    features += [c.pooled[rows] == code for c in given.categories for code in range(c.n_pooled)]
    features += [share.values[rows] for share in given.shares]
    features = features or [np.zeros(len(rows))]
    return np.column_stack([*features, *(column.normal_scores(rows, n_train) for column in extra)]).astype(
        float
    )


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


def robustness(data: Observations, splits: Splits, bootstrap: Bootstrap, options: Options) -> dict[str, Any]:
    """The learner with and without the candidates, on the first repeat's folds."""
    candidates = without_duplicates(data.candidates)
    predictions = np.zeros((2, len(data.outcome)))
    with threadpool_limits(1):  # again, as scikit-learn's OpenMP may have loaded only now
        for train, held_out in splits.repeats[0]:
            inputs = _inputs(data.given, candidates, np.concatenate([train, held_out]), len(train))
            for row, features in zip(predictions, (inputs[:, : -len(candidates)], inputs), strict=True):
                learner = _estimator(options, data.binary, len(data.outcome))
                row[held_out] = _predict(learner, features, data.outcome[train], data.binary)
    before, after = (losses(data.outcome, row, data.binary)[splits.scored] for row in predictions)
    p_value, _ = swap_test(before - after, bootstrap.starts, options.permutations, options.seed)
    return {
        "learner": type(learner).__name__,
        **bootstrap.gain(before, after),
        "relative_gain": float(1 - after.sum() / max(before.sum(), 1e-300)),
        "relative_interval": bootstrap.relative_interval(before, after),
        "held_out_p_value": p_value,
    }
