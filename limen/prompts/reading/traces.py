"""Rows that hold lists: several sampled responses with a label each, or the steps of one trace."""

import math
from collections.abc import Iterator, Sequence

from limen.errors import DataError
from limen.io.tables import Row, Table
from limen.io.tables.values import as_shown
from limen.prompts.reading.cells import blank_error, list_column
from limen.prompts.spec import FamilySpec

SAMPLE_COLUMN = "{sample}"  # no template can name it
_NO_ERROR = -1  # as ProcessBench writes it


def with_samples_unpacked(table: Table, spec: FamilySpec, file_columns: Sequence[str]) -> Table:
    """Where rows list their labels, a row for each. Other named columns follow if they list as many."""
    label = table.column(str(spec.label))
    labels = list_column(table, label, None, numbers=True)
    if all(len(each) <= 1 for each in labels):
        return table
    response = spec.response and table.column(spec.response)
    named = (*filter(None, [spec.response]), *spec.columns, *spec.where, *spec.exclude, *file_columns)
    lists = {column: list_column(table, column, None, numbers=True) for column in map(table.column, named)}
    for index, row in enumerate(table.rows):
        if not labels[index]:
            raise blank_error(table, row, label)
        if response and (count := len(lists[response][index])) != len(labels[index]):
            raise DataError(
                f"{table.where(row)} has {count} response(s) in {response!r} and {len(labels[index])} "
                f"label(s) in {label!r}. List one label for each response."
            )
    counts = list(map(len, labels))
    parallel = {column: own for column, own in lists.items() if list(map(len, own)) == counts}
    parallel[label] = labels
    rows = []
    for index, row in enumerate(table.rows):
        for place in range(counts[index]):
            cells = {name: own[index][place] for name, own in parallel.items()}
            rows.append(Row(row.number, {**row.cells, **cells, SAMPLE_COLUMN: str(place)}))
    return table.with_rows(rows, [SAMPLE_COLUMN])


def read_steps(table: Table, spec: FamilySpec) -> Iterator[tuple[list[str], int | None]]:
    """Each row's steps, and which is the first that is wrong."""
    column, error_column = table.column(str(spec.steps)), table.column(str(spec.first_error))
    listed = list_column(table, column, spec.list_separator, numbers=False)
    if all(len(steps) <= 1 for steps in listed):
        raise DataError(
            f"No row of {table.name} has more than one step in {column!r}. Save the steps as a list, or give "
            "the text between them as `list_separator`."
        )
    for row, steps, error in zip(table.rows, listed, table.numbers(error_column), strict=True):
        if not steps or not all(step.strip() for step in steps):
            raise DataError(
                f"{table.where(row)}: column {column!r} has an empty step. Remove it, or the row."
            )
        is_right = math.isnan(error) or error == _NO_ERROR
        if not (is_right or (error.is_integer() and 0 <= error < len(steps))):
            raise DataError(
                f"{table.where(row)}: {error_column!r} is {error:g}, and the trace has {len(steps)} step(s). "
                "Count steps from 0, and leave it blank or write -1 where none is wrong."
            )
        yield [as_shown(step).strip() for step in steps], None if is_right else int(error)
