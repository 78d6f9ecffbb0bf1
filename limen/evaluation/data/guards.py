"""Checks on a table. Each refuses with the cause and the fix, or repairs and says so."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from limen.errors import DataError, suggest
from limen.evaluation.data.columns import Category, Numeric
from limen.records import Array

MIN_CLUSTERS, FEW_CLUSTERS = 3, 20
MIN_ROWS = 20
MIN_MINORITY, FEW_MINORITY = 5, 25
MAX_CATEGORIES = 50
MIN_SHARING = 0.1  # of the rows must share their level with another, for a category to be controlled


@dataclass
class Notes:
    """Sentences for the result. `warnings` are those that may change how it should be read."""

    sentences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)

    def copy(self, without: Collection[str]) -> "Notes":
        """Less the leak warnings about these columns."""
        others = [each for each in self.leaks if any(f" candidate {name!r} " in each for name in without)]
        return Notes(*([each for each in own if each not in others] for own in vars(self).values()))

    def add_leak(self, sentence: str) -> None:
        """A warning that the first screen repeats."""
        self.add(sentence)
        self.leaks.append(sentence)

    def add(self, sentence: str, *, warn: bool = True) -> None:
        if sentence not in self.sentences:
            self.sentences.append(sentence)
            if warn:
                self.warnings.append(sentence)


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name) for name in names[:6])
    return shown + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def require_names(names: Sequence[object]) -> None:
    for name in names:
        if not isinstance(name, Hashable):
            raise DataError(
                f"A {type(name).__name__} was given where a column's name belongs. Pass the name."
            )


def require_columns(frame: pd.DataFrame, names: Sequence[str]) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"The table must be a pandas DataFrame, not {type(frame).__name__}.")
    require_names(names)
    for name in names:
        if name not in frame.columns:
            raise DataError(f"The table has no column {name!r}. {suggest(name, frame.columns)}")
        if isinstance(frame[name], pd.DataFrame):
            raise DataError(f"The table has more than one column named {name!r}. Rename or drop the others.")


def require_enough(
    outcome: Array, cluster: Array, binary: bool, notes: Notes, where: str = "The table"
) -> None:
    n_clusters = len(np.unique(cluster))
    if n_clusters < MIN_CLUSTERS or len(outcome) < MIN_ROWS:
        raise DataError(
            f"{where} has {len(outcome)} usable rows in {n_clusters} clusters, and a held-out comparison "
            f"needs at least {MIN_ROWS} rows and {MIN_CLUSTERS} clusters. Add independent items."
        )
    if np.ptp(outcome) == 0:
        raise DataError(f"{where} has one value of the outcome, so there is nothing to predict. Add items.")
    if n_clusters < FEW_CLUSTERS:
        notes.add(
            f"{where} has only {n_clusters} clusters: p cannot fall below {2.0 ** (1 - n_clusters):.2g} "
            f"and intervals are rough. Use at least {FEW_CLUSTERS}."
        )
    if not binary:
        return
    rarer = outcome == (outcome.mean() < 0.5)
    spread = min(len(np.unique(cluster[outcome == value])) for value in (0, 1))
    if rarer.sum() < MIN_MINORITY or spread < 2:
        raise DataError(
            f"{where} has {rarer.sum()} rows with the rarer outcome, and one class lies in {spread} "
            f"cluster(s). Each class needs at least {MIN_MINORITY} rows, in 2 clusters or more. "
            "Add items, or use ones of a difficulty that gives both outcomes."
        )
    if rarer.sum() < FEW_MINORITY:
        notes.add(
            f"{where} has only {rarer.sum()} rows with the rarer outcome, so the tests have little power."
        )


def refuse_stray_labels(distinct: Array, outcome: Array, name: str) -> None:
    """Two labels beside a code such as −1 or 99, which usually marks rows that were not graded."""
    is_code = (distinct <= -1) | (distinct >= 9)
    labels, codes = distinct[~is_code].tolist(), distinct[is_code]
    if labels in ([0, 1], [1, 2]) and len(codes) in (1, 2):
        raise DataError(
            f"The outcome {name!r} holds {labels[0]:g} and {labels[1]:g}, and {codes[0]:g} in "
            f"{(outcome == codes[0]).sum()} rows. If that marks rows without a label, leave them blank or "
            "out. If the values are points on a scale, add 10 to them all."
        )


def note_heavy_tails(outcome: Array, name: str, notes: Notes) -> None:
    squares = np.sort((outcome - outcome.mean()) ** 2)
    few = max(len(squares) // 100, 1)
    if squares[-few:].sum() > squares.sum() / 2:
        notes.add(
            f"{few} row(s) hold most of the variance of {name!r}, so a gain in squared error is mostly about "
            "them. To ask about all rows, use transform='log' or 'rank'."
        )


def refuse_leak(column: Numeric, role: str, outcome: Numeric, binary: bool, notes: Notes) -> None:
    seen = np.isfinite(column.values)
    values, target = column.values[seen], outcome.values[seen]
    if binary:
        ones, zeros = values[target == 1], values[target == 0]
        if not (len(ones) and len(zeros)) or (ones.min() <= zeros.max() and zeros.min() <= ones.max()):
            return
        if min(len(ones), len(zeros)) < FEW_MINORITY and column.n_distinct > 2:
            notes.add_leak(
                f"The {role} {column.name!r} separates the two outcomes perfectly. Check it for a leak."
            )
            return
    elif not column.same_order_as(outcome):
        return
    raise DataError(
        f"The {role} {column.name!r} predicts the outcome {outcome.name!r} without error, so it leaks it. "
        "Leave it out: it was probably computed from the outcome."
    )


def without_constants(columns: Sequence[Numeric], role: str, notes: Notes) -> list[Numeric]:
    if constant := [column.name for column in columns if column.n_distinct < 2]:
        notes.add(f"Left out as constant: the {role} {listed(constant)}.", warn=role != "control")
    return [column for column in columns if column.n_distinct > 1]


def without_duplicates(columns: Sequence[Numeric], notes: Notes | None = None) -> list[Numeric]:
    kept: list[Numeric] = []
    for column in columns:
        twin = next((other for other in kept if column.same_order_as(other)), None)
        if twin is None:
            kept.append(column)
        elif notes:
            notes.add(
                f"{column.name!r} duplicates the ranking of {twin.name!r}, so it counts once.", warn=False
            )
    return kept


def usable_candidates(columns: Sequence[Numeric], notes: Notes) -> list[Numeric]:
    sparse = [column.name for column in columns if np.isnan(column.values).mean() > 0.5]
    if sparse:
        notes.add(f"Left out as missing in more than half of the rows: the candidate {listed(sparse)}.")
    kept = without_constants([column for column in columns if column.name not in sparse], "candidate", notes)
    if not kept:
        raise DataError(
            f"Every candidate ({listed([column.name for column in columns])}) is constant or mostly missing. "
            "Name one that varies, or keep only the rows where it is present."
        )
    return kept


def missingness_indicators(candidates: Sequence[Numeric], notes: Notes) -> list[Numeric]:
    """Whether a candidate is missing may follow the outcome, and that must not count as its gain."""
    gappy = [column for column in candidates if np.isnan(column.values).any()]
    if gappy:
        counts = ", ".join(f"{column.name!r} in {np.isnan(column.values).sum()} rows" for column in gappy)
        notes.add(f"Missing candidates ({counts}) take the mean score, and the baseline is told where.")
    return without_duplicates(
        [Numeric(f"{column.name} is missing", np.isnan(column.values).astype(float)) for column in gappy]
    )


def can_be_compared_within(counts: Array) -> bool:
    """Whether enough rows share their level with another."""
    return bool(counts[counts > 1].sum() >= max(MIN_ROWS, MIN_SHARING * counts.sum()))


def is_usable_category(control: Category, notes: Notes) -> bool:
    name, counts, rows = control.name, control.counts, len(control.codes)
    if len(counts) < 2:
        notes.add(f"Left out as constant: the control {name!r}.", warn=False)
        return False
    alone = int((counts == 1).sum())
    if not can_be_compared_within(counts):
        notes.add(
            f"The control {name!r} has a level of its own for {alone} of {rows} rows, which leaves too few "
            "to compare within levels. Its levels are not controlled."
        )
        return False
    if alone:
        notes.add(
            f"{alone} of {rows} rows are alone in their level of {name!r}. Candidates are compared within "
            "levels, so those rows add nothing to p_value and population_gain.",
            warn=alone > rows / 4,
        )
    return True


def note_settled_levels(control: Category, outcome: Array, notes: Notes) -> None:
    """Levels are counted and never quoted: they are the user's data, and notes are published."""
    counts = control.counts
    is_settled = np.isin(np.bincount(control.codes, outcome) / counts, (0, 1))
    if is_settled.all() and np.median(counts) >= MIN_MINORITY:
        raise DataError(
            f"The control {control.name!r} fixes the outcome in each of its levels, so it leaks it "
            "and nothing is left to predict. Leave it out, or add items to give its levels both outcomes."
        )
    if len(sizes := counts[is_settled & (counts >= 10)]):
        notes.add(
            f"The outcome never varies in {len(sizes)} level(s) of {control.name!r}: "
            f"those {sizes.sum()} rows tell nothing about the candidates.",
            warn=len(counts) <= 20,
        )
