"""The scikit-learn estimator that a study names for its robustness check."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from limen.errors import ConfigError
from limen.evaluation.crossfit.learners import require_suitable
from limen.plugins import load_target, locate, skips


def build_learner(spec: Mapping[str, Any] | None) -> Any:
    if spec is None:
        return None
    from sklearn.base import BaseEstimator

    target = spec.get("_target_")
    if isinstance(target, str) and skips(target):
        return None
    found = locate(target) if isinstance(target, str) else None
    if not (isinstance(found, type) and issubclass(found, BaseEstimator)):
        raise ConfigError(
            f"evaluation.learner._target_ is {target!r}. Name an installed scikit-learn estimator class, "
            "such as sklearn.ensemble.RandomForestClassifier."
        )
    return load_target(spec)


def try_learner(spec: Mapping[str, Any] | None, binary: bool | None) -> None:
    """Fit it on made-up rows, since failing later would spend the confirmation split for nothing."""
    if (learner := build_learner(spec)) is None:
        return
    require_suitable(learner, binary is not False)
    rows = np.random.default_rng(0).normal(size=(200, 10))
    try:
        with warnings.catch_warnings(action="ignore"):
            learner.fit(rows, (rows[:, 0] > 0).astype(float))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"evaluation.learner could not be fitted: {error} Check its arguments.") from error
