"""The scikit-learn estimator that a study names for its robustness check."""

from collections.abc import Mapping
from typing import Any

from limen.errors import ConfigError
from limen.plugins import load_target, locate


def build_learner(spec: Mapping[str, Any] | None) -> Any:
    if spec is None:
        return None
    from sklearn.base import BaseEstimator

    target = spec.get("_target_")
    # `limen verify` builds this from someone else's results, so nothing but an estimator may be called.
    found = locate(target) if isinstance(target, str) else None
    if not (isinstance(found, type) and issubclass(found, BaseEstimator)):
        raise ConfigError(
            f"evaluation.learner._target_ is {target!r}. Name an installed scikit-learn estimator class, "
            "such as sklearn.ensemble.RandomForestClassifier."
        )
    return load_target(spec)
