"""Which column of a table plays which part in a comparison."""

from collections.abc import Iterable
from dataclasses import dataclass

from limen.errors import ConfigError, DataError
from limen.evaluation.data.guards import require_names

Names = str | Iterable[str] | None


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
        )

    def __post_init__(self) -> None:
        require_names(self.columns)
        if not self.candidates:
            raise ConfigError("There are no candidates to test. Name at least one column.")
        if others := [name for name in self.fitted or () if name not in self.candidates]:
            raise ConfigError(f"fitted names {others[0]!r}, which is no candidate. Name it in both places.")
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
        splits = [name for name in (self.leave_out, self.confirmation) if name is not None]
        return [
            self.outcome,
            *self.baselines,
            *self.text,
            *self.candidates,
            *self.controls,
            *self.clusters,
            *splits,
        ]
