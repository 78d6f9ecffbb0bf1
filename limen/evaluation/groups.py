"""`compare_groups`: one comparison for each group of a table's rows, and one corrected answer over all."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from limen._util.terminal import with_progress
from limen.errors import ConfigError, DataError, LimenWarning
from limen.evaluation.comparison import analyse
from limen.evaluation.data.columns import read_flags, read_labels
from limen.evaluation.data.guards import MIN_ROWS, Notes, listed, require_columns
from limen.evaluation.examination import examined
from limen.evaluation.options import Names, Options, Roles, names_of
from limen.evaluation.result import Comparison
from limen.evaluation.sets import Comparisons, Judged, require_reach
from limen.evaluation.simultaneous import comparison_set
from limen.io.tables.joins import as_id
from limen.records import Array
from limen.results.comparison import ComparisonSet
from limen.signals.outside import error_rate_of

TABLE = "table"  # the grouping by which of several tables a row came from
Tables: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame]
Group = tuple[str, ...]  # its value of each grouping column, as text

DIFFICULTY = "item_difficulty"


def split(tables: Tables, by: Sequence[str], columns: Sequence[str]) -> dict[Group, pd.DataFrame]:
    """The `columns` of each group's rows, in the order in which groups first appear."""
    if not isinstance(tables, Mapping):
        return _split(tables, by, columns)
    if TABLE in by:
        raise ConfigError(
            f"Several tables are always compared one by one, and {TABLE!r} stands for their names. Leave it "
            "out, or rename your column of that name."
        )
    if not tables:
        raise ConfigError("There are no tables. Give a data frame, or a mapping from names to data frames.")
    groups: dict[Group, pd.DataFrame] = {}
    for name, frame in tables.items():
        try:
            groups |= {(str(name), *group): rows for group, rows in _split(frame, by, columns).items()}
        except DataError as error:
            raise DataError(f"{name}: {error}") from error
    return groups


def _split(frame: pd.DataFrame, by: Sequence[str], columns: Sequence[str]) -> dict[Group, pd.DataFrame]:
    require_columns(frame, [*by, *columns])
    if frame.empty:
        raise DataError("The table has no rows. Check how it was made.")
    labels = [text_of(frame[name]) for name in by]
    for name, values in zip(by, labels, strict=True):
        if blank := int(values.isna().sum()):
            raise DataError(
                f"{blank:,} row(s) have no value of {name!r}, so they belong to no group. Fill it in, or "
                "remove those rows."
            )
    rows = frame[list(dict.fromkeys(columns))].reset_index(drop=True)
    return dict(iter(rows.groupby(labels, sort=False))) if by else {(): rows}


def text_of(column: pd.Series) -> pd.Series:
    """With whole numbers written as such, though a blank has turned one table's 1 into 1.0."""
    codes, levels = read_labels(column.convert_dtypes() if column.dtype.kind == "f" else column)
    return pd.Series(np.array([*levels, None], object)[codes], dtype=object)


def name_of(group: Group, by: Sequence[str]) -> str:
    """A lone number or truth value would not say what it is of."""

    def is_telling(value: str) -> bool:
        return any(map(str.isalpha, value)) and value.lower() not in ("true", "false")

    pairs = zip(by, group, strict=True)
    return ", ".join(value if is_telling(value) else f"{name}={value}" for name, value in pairs)


def difficulty_from_others(
    groups: Mapping[Group, pd.DataFrame], *, model: int, item: str, outcome: str
) -> dict[Group, Array]:
    """No row of a model enters that model's difficulties. `model` is its place among a group's values."""
    rows = {
        group: pd.DataFrame({"item": _ids(own[item]), "outcome": read_flags(own[outcome], "outcome")})
        for group, own in groups.items()
    }
    places = _places_of_tasks(pd.DataFrame(list(groups)), model)
    tasks = defaultdict(list)
    for group in groups:
        tasks[tuple(group[place] for place in places)].append(group)
    difficulty = {}
    for task in tasks.values():
        models = {
            name: pd.concat([rows[group] for group in task if group[model] == name])
            for name in dict.fromkeys(group[model] for group in task)
        }
        _refuse_copies(models)
        for group in task:
            peers = [theirs for name, theirs in models.items() if name != group[model]]
            unknown = np.full(len(rows[group]), np.nan)
            difficulty[group] = error_rate_of(peers, rows[group], ["item"], "outcome") if peers else unknown
    if all(np.isnan(values).all() for values in difficulty.values()):
        raise DataError(
            f"Difficulty cannot come from the other models: there is only one, or no value of {item!r} has "
            "an outcome from all. Name a column that is the same for an item in every model."
        )
    return difficulty


def _ids(column: pd.Series) -> pd.Series:
    return text_of(column).map(as_id, na_action="ignore").astype(object)


def _places_of_tasks(groups: pd.DataFrame, model: int) -> list[int]:
    """The groupings that cut across models, such as a task. Each may number its items anew."""

    def varies(place: int, within: int) -> bool:
        return bool(groups.groupby(within)[place].nunique().max() > 1)

    return [place for place in groups if place != model and varies(place, model) and varies(model, place)]


def _refuse_copies(models: Mapping[str, pd.DataFrame]) -> None:
    """Through a second copy of a model, each row's own outcome would enter its difficulty."""
    means = {name: rows.groupby("item").outcome.mean() for name, rows in models.items()}
    outcomes = pd.DataFrame(means).dropna()
    seen: dict[bytes, str] = {}
    for name, values in outcomes.items():
        # Two models may well agree on a few items, or on items that nearly all go one way.
        is_telling = (values != values.median()).sum() >= MIN_ROWS
        if is_telling and (twin := seen.setdefault(values.to_numpy().tobytes(), name)) != name:
            raise DataError(
                f"{twin} and {name} have the same outcome on all {len(values):,} items, so a row's "
                "difficulty would hold its own outcome. Give each model once, with outcomes of its own."
            )


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupedComparison(Comparisons[Group]):
    """The result of `limen.compare_groups`.

    Every verdict is corrected over all groups, those that could not be evaluated included. A group goes by a
    tuple of its values of `by`, as text. It shows a table of all groups in a notebook, and when printed.

    Attributes
    ----------
    by : tuple of str
        The columns that tell the groups apart. With named tables, the first is "table".
    along : str or None
        The last of them, if its groups make a curve.
    correction : {"holm", "bh"}
        How the p-values were adjusted.
    results : dict
        Each group's `Comparison`, or with ``examine=True`` its `Examination`.
    not_evaluated : dict of str
        For each other group, the reason.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> rows["model"] = ["small", "large"] * 150
    >>> result = limen.compare_groups(rows, by="model", **roles)
    >>> result.comparisons[("small",)].verdict
    'useful'
    """

    by: tuple[str, ...]
    along: str | None = None

    @property
    def heading(self) -> str:
        """What tells the members apart."""
        return ", ".join(map(str, self.by))

    @property
    def n_groups(self) -> int:
        """How many groups there are, evaluated or not."""
        return len(self._keys)

    def to_frame(self) -> pd.DataFrame:
        """A row for each group, indexed by its values of `by`, with the columns of a report's table.csv."""
        rows = self._rows()
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=self.by))

    def to_dict(self) -> dict[str, Any]:
        """Strict-JSON data, as `limen compare --json` prints it.

        It has "answer", "by", "correction", "n_groups", "n_useful", "comparison_sets", and the lists
        "comparisons" and "not_evaluated", whose entries have a "group".
        """
        return super().to_dict() | {"by": list(self.by), "n_groups": self.n_groups}

    def _name(self, key: Group) -> str:
        return name_of(key, self.by)

    def _about(self, key: Group) -> dict[str, Any]:
        return super()._about(key) | {"group": dict(zip(self.by, key, strict=True))}

    @cached_property
    def _comparison_sets(self) -> list[ComparisonSet]:
        made = self.comparisons
        if self.along is None:
            return [
                comparison_set({self._name(key): made.get(key) for key in self._keys}, None, paired=False)
            ]
        curves: dict[str, dict[str, Comparison | None]] = defaultdict(dict)
        for key in sorted(self._keys, key=lambda key: float(key[-1])):
            curves[name_of(key[:-1], self.by[:-1])][key[-1]] = made.get(key)
        return [
            {**comparison_set(points, str(self.along), paired=False), "model": name}
            for name, points in curves.items()
            if any(points.values())
        ]


def compare_groups(
    tables: Tables,
    *,
    outcome: str,
    baselines: Iterable[str],
    candidates: Iterable[str],
    by: Names = None,
    along: str | None = None,
    model: str | None = None,
    difficulty: str | None = None,
    correction: str = "holm",
    examine: bool = False,
    controls: Iterable[str] = (),
    cluster: Names = None,
    within: Names = None,
    answer: str | None = None,
    leave_out: str | None = None,
    confirmation: str | None = None,
    text: Iterable[str] = (),
    mass_mean: Iterable[str] = (),
    fitted: Iterable[str] | None = None,
    **options: Any,
) -> GroupedComparison:
    """Make one comparison for each group of rows, such as each model, and correct over all of them.

    Parameters
    ----------
    tables : pandas.DataFrame, or mapping of str to pandas.DataFrame
        Named tables are never pooled.
    outcome, baselines, candidates, controls, cluster, leave_out, confirmation : various
        As in `limen.compare`.
    text, mass_mean, fitted, within, answer : various
        As in `limen.compare`.
    along : str, optional
        A column of numbers, such as the step of a trace. It groups rows too, and its groups make a curve.
    by : str or list of str, optional
        Rows that share these columns' values are a group. A blank value is refused.
    model : str, optional
        The column that tells models apart, which groups rows too. By default the models are the named tables,
        or the only column of `by`.
    difficulty : str, optional
        The column of items. The other models' error rate on each item becomes the baseline
        ``item_difficulty``. With `model` and `by` it comes from the same task, so each may number its items
        anew. A row whose item another model lacks is left out, and counted. A model's several answers to one
        item become a cluster.
    correction : {"holm", "bh"}, default "holm"
        As in `limen.evaluation.adjust`.
    examine : bool, default False
        Whether to add the analyses of `limen.evaluation.examine`, which a full report shows.
    **options
        `alpha`, `min_gain`, `permutations`, `seed`, `folds`, `repeats` and `transform`, as in
        `limen.compare`.

    Returns
    -------
    GroupedComparison
        A group that cannot be analysed counts as p = 1, with a warning.

    Raises
    ------
    LimenError
        If no group can be analysed.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> rows["model"] = ["small", "large"] * 150
    >>> result = limen.compare_groups(rows, by="model", **roles)
    >>> result.n_useful, result.n_groups
    (2, 2)
    """
    roles = Roles.named(
        outcome,
        baselines,
        candidates,
        controls,
        cluster,
        leave_out,
        confirmation,
        text,
        mass_mean,
        fitted,
        within,
        answer,
    )
    others = (name for name in (*names_of(model), *names_of(by)) if name != along)
    columns = names_of([*others, *names_of(along)])
    by = (TABLE, *columns) if isinstance(tables, Mapping) else columns
    _check_grouping(by, roles)
    groups = split(tables, columns, [*roles.columns, *names_of(difficulty)])
    groups = groups if along is None else _in_order(groups, along)
    settings = Options(**options)
    require_reach(len(groups), "group", settings, correction)
    notes = []
    if difficulty is not None:
        model = _column_of_models(tables, by, model)
        if model == along:
            raise ConfigError(f"Difficulty comes from other models, and not from other values of {along!r}.")
        groups, roles = _with_difficulty(groups, roles, difficulty, by.index(model))
        notes.append(
            f"{DIFFICULTY!r} is the error rate on the same {difficulty!r} for the other values of {model!r}."
        )

    results, errors = {}, {}
    for group, rows in with_progress(groups.items(), "evaluation", len(groups), "group"):
        try:
            results[group] = _judge(rows, name_of(group, by), roles, settings, examine)
        except DataError as error:
            errors[group] = str(error)
    result = GroupedComparison(
        by=by, along=along, correction=correction, results=results, not_evaluated=errors
    )
    if not results:
        raise DataError(f"None of the {len(groups):,} group(s) could be compared. {result.problems[0]}")
    return result._corrected("group", notes)


def _check_grouping(by: tuple[str, ...], roles: Roles) -> None:
    if not by:
        raise ConfigError(
            "Nothing tells the groups apart. Name a column as `by` or `model`, or give several tables."
        )
    if fixed := [name for name in by if name in (roles.outcome, *roles.baselines, *roles.candidates)]:
        raise ConfigError(f"{fixed[0]!r} would be the same in all rows of a group. Group by another column.")


def _in_order(groups: dict[Group, pd.DataFrame], along: str) -> dict[Group, pd.DataFrame]:
    try:
        return dict(sorted(groups.items(), key=lambda pair: (pair[0][:-1], float(pair[0][-1]))))
    except ValueError as error:
        raise DataError(f"A curve runs along numbers, and {along!r} holds text. Name it as `by`.") from error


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


def _judge(rows: pd.DataFrame, name: str, roles: Roles, options: Options, examine: bool) -> Judged:
    notes = Notes()
    with threadpool_limits(1):
        analysis = analyse(rows, roles, options, notes)
        if examine:
            stronger = {DIFFICULTY: [DIFFICULTY]} if DIFFICULTY in roles.baselines else None
            return examined(analysis, rows, text=roles.text, stronger=stronger)
        comparison = analysis.comparison()
    for sentence in notes.warnings:
        warnings.warn(f"{name}: {sentence}", LimenWarning, stacklevel=3)
    return comparison
