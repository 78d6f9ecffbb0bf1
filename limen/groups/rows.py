"""One table or several, cut into groups."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from limen.errors import ConfigError, DataError
from limen.evaluation.data.columns import read_labels
from limen.evaluation.data.guards import require_columns

TABLE = "table"  # the grouping by which of several tables a row came from
Tables: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame]
Group = tuple[str, ...]  # its value of each grouping column, as text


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
