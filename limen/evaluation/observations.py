"""A user's table as checked arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from limen.evaluation.columns import Category, Numeric
from limen.evaluation.learned import Learned
from limen.evaluation.level import Rows
from limen.records import Array


@dataclass(frozen=True, eq=False)
class Given:
    """What the baseline predictor may use."""

    numeric: tuple[Numeric, ...] = ()
    categories: tuple[Category, ...] = ()
    shares: tuple[Numeric, ...] = ()  # of each level, where rows were averaged, under its category's name
    components: tuple[Array, ...] = ()  # [terms, rows] of what each fitted baseline reads
    triples: tuple[Array, ...] = ()  # three-way products that stood out
    mirrors: tuple[Numeric, ...] = ()  # predictions of the candidates from all the above

    @property
    def fitted(self) -> list[Learned]:
        return [column for column in self.numeric if isinstance(column, Learned)]

    def without(self, names: Sequence[str]) -> "Given":
        return replace(
            self,
            numeric=tuple(column for column in self.numeric if column.name not in names),
            categories=tuple(column for column in self.categories if column.name not in names),
            shares=tuple(column for column in self.shares if column.name not in names),
        )


@dataclass(frozen=True, eq=False)
class Observations:
    outcome_name: str
    outcome: Array
    binary: bool
    cluster: Array  # ascending codes, so that each cluster's rows lie together
    crossed: tuple[Array, ...]  # codes of further groupings, which cut across the clusters
    given: Given
    baselines: tuple[str, ...]
    controls: tuple[str, ...]
    candidate_names: tuple[str, ...]  # in the user's order
    candidates: tuple[Numeric, ...]  # by name, duplicates included
    leave_out: Category | None
    confirmation: Array | None
    rows: Rows
    excluded: dict[str, int]

    @property
    def has_learned_columns(self) -> bool:
        return any(isinstance(column, Learned) for column in (*self.given.numeric, *self.candidates))

    def with_outcome(self, outcome: Array) -> "Observations":
        def relearned(columns: Sequence[Numeric]) -> tuple[Numeric, ...]:
            return tuple(each.for_outcome(outcome) if isinstance(each, Learned) else each for each in columns)

        given = replace(self.given, numeric=relearned(self.given.numeric))
        return replace(self, outcome=outcome, given=given, candidates=relearned(self.candidates))

    def only(self, rows: Array) -> "Observations":
        """As if the table held no other rows."""
        if len(rows) == len(self.outcome):
            return self
        given = self.given
        return replace(
            self,
            outcome=self.outcome[rows],
            cluster=self.cluster[rows],
            crossed=tuple(codes[rows] for codes in self.crossed),
            given=Given(
                tuple(column.only(rows) for column in given.numeric),
                tuple(column.only(rows) for column in given.categories),
                tuple(column.only(rows) for column in given.shares),
            ),
            candidates=tuple(column.only(rows) for column in self.candidates),
            leave_out=None if self.leave_out is None else self.leave_out.only(rows),
            confirmation=None,
            rows=Rows(self.rows.first[rows]),
        )
