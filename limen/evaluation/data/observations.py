"""A user's table as checked arrays."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from limen.evaluation.data.columns import Category, Numeric, Vectors
from limen.evaluation.data.fitted import FittedBaseline
from limen.evaluation.data.guards import Notes, can_be_compared_within, missingness_indicators
from limen.evaluation.data.questions import Questions
from limen.evaluation.data.rows import Rows, cells, count_groups, renumbered
from limen.records import Array

Candidate = Numeric | Vectors


@dataclass(frozen=True, eq=False)
class Covariates:
    """Baselines and controls: all that is known without the candidates."""

    numeric: tuple[Numeric, ...] = ()
    categories: tuple[Category, ...] = ()
    shares: tuple[Numeric, ...] = ()  # of each level, where rows were averaged, under its category's name
    fitted: tuple[FittedBaseline, ...] = ()

    def without(self, names: Collection[str]) -> "Covariates":
        return Covariates(
            tuple(column for column in self.numeric if column.name not in names),
            tuple(column for column in self.categories if column.name not in names),
            tuple(column for column in self.shares if column.name not in names),
            tuple(column for column in self.fitted if column.name not in names),
        )

    def only(self, rows: Array) -> "Covariates":
        return Covariates(
            tuple(column.only(rows) for column in self.numeric),
            tuple(column.only(rows) for column in self.categories),
            tuple(column.only(rows) for column in self.shares),
            tuple(column.only(rows) for column in self.fitted),
        )


@dataclass(frozen=True, eq=False)
class Observations:
    outcome_name: str
    outcome: Array
    binary: bool
    positive_label: float | None  # the value of a binary outcome that counts as 1
    cluster: Array  # ascending codes, so that each cluster's rows lie together
    cluster_names: Array  # by code, what pairs a cluster with itself in another comparison
    crossed: tuple[Array, ...]  # codes of further groupings, which cut across the clusters
    covariates: Covariates
    baselines: tuple[str, ...]
    controls: tuple[str, ...]
    candidate_names: tuple[str, ...]  # in the user's order
    candidates: tuple[Candidate, ...]  # by name, duplicates included
    cross_validated: tuple[str, ...]  # candidates that the user fitted to these rows' outcomes
    leave_out: Category | None
    confirmation: Array | None
    questions: Questions | None  # set where only the responses to one question are compared
    rows: Rows
    excluded: dict[str, int]

    @property
    def groupings(self) -> tuple[Array, ...]:
        return (self.cluster, *self.crossed)

    @property
    def n_units(self) -> int:
        """The independent units: the groups of the coarsest grouping."""
        return min(map(count_groups, self.groupings))

    @property
    def n_rarer(self) -> int:
        """The rows with the rarer outcome. Of a continuous one, all rows count."""
        return int(min(self.outcome.sum(), (1 - self.outcome).sum())) if self.binary else len(self.outcome)

    @property
    def row_share(self) -> float:
        return self.questions.row_share if self.questions else 1.0

    @property
    def comparable(self) -> Array:
        """The rows that can tell something: all, or those of questions with more than one outcome."""
        if self.questions is None:
            return np.arange(len(self.outcome))
        return np.flatnonzero(self.questions.varies(self.outcome)[self.questions.codes])

    def possible_labels(self) -> Iterator[Category]:
        """As categories, the numeric controls whose values recur in other clusters."""
        taken = {category.name for category in self.covariates.categories}
        for column in self.covariates.numeric:
            if column.name in self.controls and column.name not in taken and column.n_distinct > 2:
                codes = renumbered(column.values)
                once_a_cluster = np.unique(cells(codes, self.cluster), return_index=True)[1]
                if can_be_compared_within(np.bincount(codes[once_a_cluster])):
                    yield Category.ranked(column.name, codes)

    def without(self, names: Collection[str]) -> "Observations":
        """As if these baselines and controls had not been named."""
        return replace(self, covariates=self.covariates.without(names))

    def with_candidates(self, names: Collection[str]) -> "Observations":
        """As if only these had been named, on the same rows."""
        numeric = [each for each in self.candidates if isinstance(each, Numeric)]
        others = self.covariates.without([each.name for each in missingness_indicators(numeric, Notes())])
        own = missingness_indicators([each for each in numeric if each.name in names], Notes())
        return replace(
            self,
            covariates=replace(others, numeric=(*others.numeric, *own)),
            candidates=tuple(column for column in self.candidates if column.name in names),
            candidate_names=tuple(name for name in self.candidate_names if name in names),
            cross_validated=tuple(name for name in self.cross_validated if name in names),
        )

    def only(self, rows: Array) -> "Observations":
        """As if the table held no other rows."""
        if len(rows) == len(self.outcome):
            return self
        return replace(
            self,
            outcome=self.outcome[rows],
            cluster=self.cluster[rows],
            crossed=tuple(codes[rows] for codes in self.crossed),
            covariates=self.covariates.only(rows),
            candidates=tuple(column.only(rows) for column in self.candidates),
            leave_out=None if self.leave_out is None else self.leave_out.only(rows),
            confirmation=None,
            questions=self.questions and self.questions.only(rows),
            rows=Rows(self.rows.first[rows]),
        )
