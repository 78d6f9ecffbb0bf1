"""The settings of one comparison."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from limen.checks import require_one_of, require_whole
from limen.errors import ConfigError

TRANSFORMS = ("none", "log", "rank")
LIMITS = {"permutations": 10_000_000, "repeats": 1000, "folds": 100}


@dataclass(frozen=True)
class Options:
    alpha: float = 0.05
    min_gain: float = 0.01  # the smallest gain of interest, as a share of the baseline's loss
    permutations: int = 9999
    seed: int = 0
    folds: int = 5
    repeats: int = 3
    transform: str = "none"  # of a continuous outcome
    learner: Any = None  # an unfitted scikit-learn estimator; None is gradient boosting

    def __post_init__(self) -> None:
        for name in ("alpha", "min_gain"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 < float(value) < 1:
                raise ConfigError(f"{name} must be a number above 0 and below 1, not {value!r}.")
        for name, least in (
            ("permutations", 1),
            ("seed", 0),
            ("folds", 2),
            ("repeats", 1),
        ):
            require_whole(name, getattr(self, name), least, LIMITS.get(name))
        require_one_of("transform", self.transform, TRANSFORMS)
        if self.learner is not None and (
            isinstance(self.learner, type)
            or not all(hasattr(self.learner, method) for method in ("fit", "predict", "get_params"))
        ):
            raise ConfigError(
                f"learner must be a scikit-learn estimator, not {self.learner!r}. "
                "Pass an unfitted instance, such as RandomForestClassifier()."
            )
