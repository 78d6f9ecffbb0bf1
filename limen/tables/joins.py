"""Match the rows of two tables, losing none and multiplying none."""

import re
from collections.abc import Collection, Sequence

from limen.errors import DataError, suggest
from limen.tables.table import Row, Table, column_key
from limen.tables.values import as_name

Key = tuple[str, ...]


def joined_rows(table: Table, needed: Sequence[Row], other: Table, keys: Sequence[tuple[str, str]]) -> Table:
    """`other`, with the one row that belongs to each of `needed`, which are rows of `table`.

    `keys` pairs a column of `table` with its counterpart in `other`.
    """
    own = [table.column(name) for name, _ in keys]
    try:
        theirs = [other.column(name) for _, name in keys]
    except DataError as error:
        matched = " ".join(f"{name}=COLUMN" for name, _ in keys)
        raise DataError(f"{error} Say which columns to match rows by, as in --on {matched}.") from error

    def named(key: Key) -> str:
        return " and ".join(f"{column} {value!r:.60}" for column, value in zip(own, key, strict=True))

    by_key: dict[Key, Row] = {}
    for row in other.rows:
        if (first := by_key.setdefault(key := _key(other, row, theirs), row)) is not row:
            raise DataError(
                f"{other.where(row)} repeats {named(key)} of {other.unit} {first.number}, so the join would "
                "multiply rows. Keep one, or match by more columns with --on."
            )
    wanted = [_key(table, row, own) for row in needed]
    if missing := [key for key in wanted if key not in by_key]:
        raise DataError(
            f"{other.name} has no row for {len(missing):,} of the {len(wanted):,} in {table.name}, such as "
            f"{named(missing[0])}, so the join would lose them. Add those rows, with blanks where there is "
            "no value, or check --on."
        )
    known = {_key(table, row, own) for row in table.rows}
    if strays := [key for key in by_key if key not in known]:
        raise DataError(
            f"{len(strays):,} row(s) of {other.name} match none of {table.name}, such as {named(strays[0])}, "
            "so the join would lose them. Remove them, or check that both files are of one run."
        )
    return other.with_rows([by_key[key] for key in wanted])


def as_id(text: str) -> str:
    """pandas writes the ids 1 and 2 as 1.0 and 2.0 once their column has had a blank."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", as_name(text))


def _key(table: Table, row: Row, columns: Sequence[str]) -> Key:
    return tuple(as_id(table.text(row, column)) for column in columns)


def holder(name: str, tables: Sequence[Table], keys: Collection[str]) -> Table:
    """Which of the joined tables has a column. Only a key may be in both."""
    found = [table for table in tables if column_key(name) in map(column_key, table.columns)]
    if len(found) > 1 and column_key(name) not in map(column_key, keys):
        raise DataError(f"{found[0].name} and {found[1].name} both have a column {name!r}. Rename one.")
    if not found and len(tables) > 1:
        advice = suggest(name, (column for table in reversed(tables) for column in table.columns))
        raise DataError(f"Neither {tables[0].name} nor {tables[1].name} has a column {name!r}. {advice}")
    return (found or tables)[0]
