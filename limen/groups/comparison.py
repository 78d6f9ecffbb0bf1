"""`compare_groups`: in how many of a table's groups do the candidates add something?"""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from limen import evaluation
from limen.checks import require_one_of
from limen.errors import ConfigError, DataError, LimenWarning
from limen.evaluation import Options
from limen.evaluation.data.guards import listed
from limen.evaluation.data.roles import Names, Roles, names_of
from limen.evaluation.multiplicity import METHODS
from limen.groups.difficulty import DIFFICULTY, difficulty_from_others
from limen.groups.result import GroupedComparison, Judged
from limen.groups.rows import TABLE, Group, Tables, name_of, split
from limen.progress import with_progress


def compare_groups(
    tables: Tables,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    by: Names = None,
    model: str | None = None,
    difficulty: str | None = None,
    correction: str = "holm",
    examine: bool = False,
    controls: Iterable[str] = (),
    cluster: Names = None,
    leave_out: str | None = None,
    confirmation: str | None = None,
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    fitted: Iterable[str] | None = None,
    **options: Any,
) -> GroupedComparison:
    """`compare` within each group of rows that share their values of `by`, corrected over all groups.

    `tables` is a data frame, or a mapping from names to data frames, which are never pooled. `difficulty`
    names the column of items, and adds the other models' error rate on each as a baseline. The models are the
    named tables, or else the values of the only `by` column, unless `model` names their column.
    `examine` adds the analyses that a full report shows. The other arguments are those of `compare`.

    A group that cannot be analysed counts as p = 1, with a warning. If none can, that is a `DataError`.
    """
    roles = Roles.named(
        outcome, baselines, candidates, controls, cluster, leave_out, confirmation, text, mass_mean, fitted
    )
    require_one_of("correction", correction, tuple(METHODS))
    columns = names_of([*names_of(model), *names_of(by)])
    by = (TABLE, *columns) if isinstance(tables, Mapping) else columns
    _check_grouping(by, roles)
    groups = split(tables, columns, [*roles.columns, *names_of(difficulty)])
    _check_reach(len(groups), Options(**options), correction)
    notes = []
    if difficulty is not None:
        model = _column_of_models(tables, by, model)
        groups, roles = _with_difficulty(groups, roles, difficulty, by.index(model))
        notes.append(
            f"{DIFFICULTY!r} is the error rate on the same {difficulty!r} for the other values of {model!r}."
        )

    results, errors = {}, {}
    for group, rows in with_progress(groups.items(), "evaluation", len(groups), "group"):
        try:
            results[group] = _judge(rows, name_of(group, by), roles, options, examine)
        except DataError as error:
            errors[group] = str(error)
    result = GroupedComparison(by=by, correction=correction, results=results, not_evaluated=errors)
    if not results:
        raise DataError(f"None of the {len(groups):,} group(s) could be compared. {result.problems[0]}")
    for problem in result.problems:
        warnings.warn(f"{problem} It counts as p = 1.", LimenWarning, stacklevel=2)
    return result.corrected().noting(notes)


def _check_grouping(by: tuple[str, ...], roles: Roles) -> None:
    if not by:
        raise ConfigError(
            "Nothing tells the groups apart. Name a column as `by` or `model`, or give several tables."
        )
    if fixed := [name for name in by if name in (roles.outcome, *roles.baselines, *roles.candidates)]:
        raise ConfigError(f"{fixed[0]!r} would be the same in all rows of a group. Group by another column.")


def _check_reach(groups: int, options: Options, correction: str) -> None:
    """Holm's method rejects nothing until one p-value passes α over the number of groups."""
    if correction == "holm" and groups / (options.permutations + 1) > options.alpha:
        raise ConfigError(
            f"With {options.permutations:,} permutations, none of {groups:,} groups can reach α = "
            f"{options.alpha:g} after correction. Use fewer groups, or over {groups / options.alpha:,.0f} "
            "permutations."
        )


def _column_of_models(tables: Tables, by: tuple[str, ...], model: str | None) -> str:
    if model is None and len(by) > 1 and not isinstance(tables, Mapping):
        raise ConfigError(
            f"Difficulty comes from the other models. Say which of {listed(by)} tells them apart, as `model`."
        )
    return by[0] if model is None else model


def _with_difficulty(
    groups: dict[Group, pd.DataFrame], roles: Roles, item: str, model: int
) -> tuple[dict[Group, pd.DataFrame], Roles]:
    if DIFFICULTY in roles.columns:
        raise ConfigError(f"`difficulty` adds the baseline {DIFFICULTY!r} itself. Do not name it too.")
    values = difficulty_from_others(groups, model=model, item=item, outcome=roles.outcome)
    # A model's answers to one item are not independent.
    is_repeated = any(rows[item].dropna().duplicated().any() for rows in groups.values())
    clusters = names_of([*roles.clusters, item]) if is_repeated else roles.clusters
    groups = {group: rows.assign(**{DIFFICULTY: values[group]}) for group, rows in groups.items()}
    return groups, replace(roles, baselines=(*roles.baselines, DIFFICULTY), clusters=clusters)


def _judge(rows: pd.DataFrame, name: str, roles: Roles, options: dict[str, Any], examine: bool) -> Judged:
    keywords = {("cluster" if role == "clusters" else role): each for role, each in vars(roles).items()}
    if examine:
        stronger = {DIFFICULTY: [DIFFICULTY]} if DIFFICULTY in roles.baselines else None
        return evaluation.examine(rows, **keywords, stronger=stronger, options=Options(**options))
    with warnings.catch_warnings(record=True) as caught:
        comparison = evaluation.compare(rows, **keywords, **options)
    for warning in caught:
        warnings.warn(f"{name}: {warning.message}", warning.category, stacklevel=3)
    return comparison
