"""What a comparison is asked: its settings, and which column plays which part."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from limen.errors import ConfigError, DataError, require_one_of, require_whole
from limen.evaluation.data.guards import require_names

TRANSFORMS = ("none", "log", "rank")
LIMITS = {"permutations": 10_000_000, "repeats": 1000, "folds": 100}

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Options:
    """The settings of one comparison, for `examine` and `calibrate_table`.

    Attributes
    ----------
    alpha, min_gain, permutations, seed, folds, repeats, transform
        As in `limen.compare`, with the same defaults.
    learner : scikit-learn estimator, optional
        Unfitted, for the robustness check of `examine`. By default it is gradient boosting.

    Examples
    --------
    >>> from limen.evaluation import Options
    >>> Options(min_gain=0.025).alpha
    0.05
    """

    alpha: float = 0.05
    min_gain: float = 0.01
    permutations: int = 9999
    seed: int = 0
    folds: int = 5
    repeats: int = 3
    transform: str = "none"
    learner: Any = None

    def __post_init__(self) -> None:
        for name in ("alpha", "min_gain"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 < float(value) < 1:
                raise ConfigError(f"{name} must be a number above 0 and below 1, not {value!r}.")
        for name, least in (("permutations", 1), ("seed", 0), ("folds", 2), ("repeats", 1)):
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


def names_of(columns: Names) -> tuple[str, ...]:
    """One name or several, each once."""
    if columns is None:
        return ()
    names = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    require_names(names)
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class Roles:
    outcome: str
    baselines: tuple[str, ...]
    candidates: tuple[str, ...]
    controls: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    leave_out: str | None = None
    confirmation: str | None = None
    text: tuple[str, ...] = ()  # baselines that are read from words
    mass_mean: tuple[str, ...] = ()  # columns of vectors that are read by their class means
    fitted: tuple[str, ...] | None = None  # cross-validated on these rows; None stands for attached scores
    within: tuple[str, ...] = ()  # together they name a question
    answer: str | None = None

    @classmethod
    def named(
        cls,
        outcome: str,
        baselines: Names,
        candidates: Names,
        controls: Names = (),
        cluster: Names = None,
        leave_out: str | None = None,
        confirmation: str | None = None,
        text: Names = (),
        mass_mean: Names = (),
        fitted: Names = None,
        within: Names = None,
        answer: str | None = None,
    ) -> "Roles":
        """From the keywords of `compare`, where a single name may stand for a list."""
        return cls(
            outcome,
            names_of(baselines),
            names_of(candidates),
            names_of(controls),
            names_of(cluster),
            leave_out,
            confirmation,
            names_of(text),
            names_of(mass_mean),
            None if fitted is None else names_of(fitted),
            names_of(within),
            answer,
        )

    def __post_init__(self) -> None:
        require_names(self.columns)
        if not self.candidates:
            raise ConfigError("There are no candidates to test. Name at least one column.")
        if others := [name for name in self.fitted or () if name not in self.candidates]:
            raise ConfigError(f"fitted names {others[0]!r}, which is no candidate. Name it in both places.")
        if self.answer is not None and not self.within:
            raise ConfigError("`answer` is for a vote among one question's responses. Name `within` too.")
        taken = {self.outcome: "the outcome"}
        predictors = {
            "a baseline": self.baselines,
            "a text baseline": self.text,
            "a control": self.controls,
            "a candidate": self.candidates,
        }
        for role, names in predictors.items():
            for name in names:
                if name in taken:
                    leak = ", which leaks it" if name == self.outcome else ""
                    raise DataError(
                        f"{name!r} is both {taken[name]} and {role}{leak}. Give each column one role."
                    )
                taken[name] = role

    @property
    def columns(self) -> list[str]:
        single = [name for name in (self.leave_out, self.confirmation, self.answer) if name is not None]
        return [
            self.outcome,
            *self.baselines,
            *self.text,
            *self.candidates,
            *self.controls,
            *self.clusters,
            *self.within,
            *single,
        ]
