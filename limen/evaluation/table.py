"""From a user's frame to checked arrays, in an order that does not depend on the frame's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from limen.errors import ConfigError, DataError
from limen.evaluation import guards
from limen.evaluation.columns import (
    Category,
    Numeric,
    is_category,
    read_flags,
    read_labels,
    read_numbers,
    transformed,
)
from limen.evaluation.guards import Notes
from limen.evaluation.level import Rows, at_outcome_level
from limen.records import Array


def names_of(columns: str | Iterable[str] | None) -> tuple[str, ...]:
    if columns is None:
        return ()
    names = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    guards.require_names(names)
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True, eq=False)
class Given:
    """What the baseline predictor may use."""

    numeric: tuple[Numeric, ...] = ()
    categories: tuple[Category, ...] = ()
    linear: tuple[Array, ...] = ()  # columns that enter as they are

    def without(self, names: Sequence[str]) -> "Given":
        return replace(
            self,
            numeric=tuple(column for column in self.numeric if column.name not in names),
            categories=tuple(column for column in self.categories if column.name not in names),
        )


@dataclass(frozen=True, eq=False)
class Table:
    outcome_name: str
    outcome: Array
    binary: bool
    cluster: Array  # ascending codes, so that each cluster's rows lie together
    given: Given
    baselines: tuple[str, ...]
    controls: tuple[str, ...]
    candidates: tuple[Numeric, ...]  # duplicates included
    leave_out: Array | None
    confirmation: Array | None
    rows: Rows
    excluded: dict[str, int]


def prepare(
    frame: pd.DataFrame,
    notes: Notes,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    controls: Iterable[str] = (),
    cluster: str | None = None,
    leave_out: str | None = None,
    confirmation: str | None = None,
    transform: str = "none",
) -> Table:
    baselines, candidates, controls = names_of(baselines), names_of(candidates), names_of(controls)
    grouping = [name for name in (cluster, leave_out, confirmation) if name is not None]
    guards.require_columns(frame, [outcome, *baselines, *candidates, *controls, *grouping])
    _require_one_role(outcome, baselines, candidates, controls)

    categorical = [name for name in controls if is_category(frame[name])]
    numbers = {name: read_numbers(frame[name], "baseline") for name in baselines}
    numbers |= {name: read_numbers(frame[name], "control") for name in controls if name not in categorical}
    guards.note_numbered_categories([name for name in controls if name not in categorical], notes)
    labels = {
        name: read_labels(frame[name]) for name in (*categorical, cluster, leave_out) if name is not None
    }
    offered = {name: read_numbers(frame[name], "candidate") for name in candidates}
    target = read_flags(frame[outcome], "outcome")
    flags = None if confirmation is None else _confirmation_flags(frame[confirmation])

    absent = {outcome: np.isnan(target)} | {name: np.isnan(values) for name, values in numbers.items()}
    absent |= {name: codes < 0 for name, (codes, _) in labels.items()}
    complete, excluded = _complete_rows(absent, notes)
    if np.ptp(target[complete]) == 0:
        raise DataError(
            f"The outcome {outcome!r} has one class (every row is {target[complete][0]:g}), so there is "
            "nothing to predict. Use items of a difficulty that gives both outcomes."
        )

    predictors = [*numbers.values(), *offered.values(), *(labels[name][0] for name in categorical)]
    ids, source = _clusters(
        complete, predictors, target, None if cluster is None else labels[cluster][0], notes
    )
    sides = [
        side for side in (None if leave_out is None else labels[leave_out][0], flags) if side is not None
    ]
    rows = at_outcome_level(source, ids, target, [numbers[name] for name in baselines], sides, notes)
    # The first of a run, not its mean: the outcome is constant there, and must stay exactly so.
    first = rows.source if rows.starts is None else rows.source[rows.starts]
    target, ids = target[first], ids[first]

    binary = len(np.unique(target)) == 2
    if binary and set(np.unique(target)) != {0, 1}:
        notes.add(f"The outcome has two values, so it is binary: {target.max():g} counts as 1.", warn=False)
    if binary and transform != "none":
        notes.add(f"The {transform} transform does not apply to a binary outcome.", warn=False)
    target = (target == target.max()).astype(float) if binary else transformed(target, outcome, transform)
    guards.require_enough(target, ids, binary, notes)

    def columns(names: Iterable[str]) -> list[Numeric]:
        return [Numeric(name, rows.numbers((numbers | offered)[name])) for name in names]

    by_role = {
        "baseline": guards.without_constants(columns(baselines), "baseline", notes),
        "control": guards.without_constants(columns(n for n in controls if n in numbers), "control", notes),
        "candidate": guards.usable_candidates(columns(candidates), notes),
    }
    if baselines and not by_role["baseline"]:
        raise DataError(f"Every baseline ({guards.listed(baselines)}) is constant. Name one that varies.")
    ranked_outcome = Numeric(outcome, target)
    for role, members in by_role.items():
        for column in members:
            guards.refuse_leak(column, role, ranked_outcome, binary, notes)
    guards.without_duplicates([column for members in by_role.values() for column in members], notes)

    pooled = (guards.pooled_category(n, rows.codes(labels[n][0]), labels[n][1], notes) for n in categorical)
    categories = tuple(category for category in pooled if category is not None)
    for category in categories if binary else ():
        guards.note_settled_levels(category, target, notes)
    # Duplicates stay in the baseline, where the ridge shares their weight: the ladder may remove either.
    numeric = [*by_role["baseline"], *by_role["control"]]
    used = {column.name for column in numeric} | {category.name for category in categories}
    mixes = {name: rows.shares(labels[name][0]) for name in categorical}
    shares = [share for name in categorical for share in mixes[name]]
    used |= {name for name in categorical if mixes[name]}
    numeric += guards.missingness_indicators(by_role["candidate"], notes)
    if rows.starts is not None and np.ptp(sizes := np.diff(rows.starts, append=len(rows.source))):
        numeric.append(Numeric("rows in the cluster", sizes.astype(float)))

    return Table(
        outcome_name=outcome,
        outcome=target,
        binary=binary,
        cluster=ids,
        given=Given(tuple(numeric), categories, tuple(shares)),
        baselines=tuple(name for name in baselines if name in used),
        controls=tuple(name for name in controls if name in used),
        candidates=tuple(by_role["candidate"]),
        leave_out=None if leave_out is None else labels[leave_out][0][first],
        confirmation=None if flags is None else flags[first],
        rows=rows,
        excluded=excluded,
    )


def _require_one_role(
    outcome: str, baselines: Sequence[str], candidates: Sequence[str], controls: Sequence[str]
) -> None:
    if not candidates:
        raise ConfigError("There are no candidates to test. Name at least one column.")
    roles = {outcome: "the outcome"}
    for role, names in (("a baseline", baselines), ("a control", controls), ("a candidate", candidates)):
        for name in names:
            if name in roles:
                leak = ", which leaks it" if name == outcome else ""
                raise DataError(
                    f"{name!r} is both {roles[name]} and {role}{leak}. Give each column one role."
                )
            roles[name] = role


def _confirmation_flags(column: pd.Series) -> Array:
    flags = read_flags(column, "confirmation column")
    if not np.isin(flags, (0, 1)).all():
        raise DataError(f"The confirmation column {column.name!r} must be true or false in every row.")
    return flags == 1


def _complete_rows(absent: dict[str, Array], notes: Notes) -> tuple[Array, dict[str, int]]:
    keep = np.ones(len(next(iter(absent.values()))), dtype=bool)
    excluded = {}
    for name, missing in absent.items():
        if count := int((missing & keep).sum()):
            excluded[f"missing {name}"] = count
            keep &= ~missing
    reasons = "; ".join(f"{count} {reason}" for reason, count in excluded.items())
    if not keep.any():
        raise DataError(
            f"The table has no complete rows ({reasons or 'it is empty'}). "
            "Fill in or leave out the columns that are missing."
        )
    if excluded:
        notes.add(
            f"Left out {(~keep).sum()} of {len(keep)} rows with a missing or infinite value: {reasons}."
        )
    return np.flatnonzero(keep), excluded


def _clusters(
    rows: Array, predictors: Sequence[Array], outcome: Array, named: Array | None, notes: Notes
) -> tuple[Array, Array]:
    """A cluster code for each frame row, and the usable rows sorted by cluster and then by content."""
    rows = rows[np.lexsort([values[rows] for values in (outcome, *reversed(predictors))])]
    if named is None:
        repeated = np.ones(len(rows) - 1, dtype=bool)
        for values in predictors:
            ordered = np.nan_to_num(values[rows], nan=np.inf)
            repeated &= ordered[1:] == ordered[:-1]
        # Coarse columns repeat by chance; fine-grained ones repeat only when an item does.
        distinct = len(rows) - repeated.sum()
        if repeated.any() and any(len(np.unique(v[rows])) > max(20, distinct / 2) for v in predictors):
            notes.add(f"{repeated.sum()} rows repeat another's predictors exactly, and share its cluster.")
        else:
            repeated[:] = False
        codes = np.concatenate([[0], np.cumsum(~repeated)])
    else:
        codes = np.unique(named[rows], return_inverse=True)[1]
    # Scrambled, so that neighbouring clusters, which resampling may merge, have nothing in common.
    codes = np.random.default_rng(0).permutation(codes.max() + 1)[codes]
    ids = np.full(len(outcome), -1)
    ids[rows] = codes
    return ids, rows[np.argsort(codes, kind="stable")]
