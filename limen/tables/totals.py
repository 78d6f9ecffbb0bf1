"""A last row that may be a total. It is left out where it could not serve as data, and else refused."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from limen.errors import DataError
from limen.tables.grid import skip_note
from limen.tables.table import Row, Table, column_key
from limen.tables.values import parse_number
from limen.truth import truth_value

TOTAL = re.compile("(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def settle_total(table: Table, used: Iterable[str]) -> Table:
    """`used` names the columns that the caller reads; none stands for all."""
    if not _ends_in_total(table.rows):
        return table
    *above, last = table.rows
    keys = set(map(column_key, used))
    columns = [column for column in table.columns if column_key(column) in keys or not keys]
    if any(_breaks_pattern(str(last[column]), [str(row[column]) for row in above]) for column in columns):
        note = skip_note("total", [last.number], table.unit)
        return replace(table, rows=tuple(above), notes=(*table.notes, note))
    raise DataError(
        f"{table.where(last)} is labelled and adds up like a total, but could be data. If it is a total, "
        "remove it. If it is data, move it up, so that it is not the last row."
    )


def _ends_in_total(rows: Sequence[Row]) -> bool:
    """Whether the last row calls itself a total or a mean, and its numbers bear that out."""
    last = {column: str(cell) for column, cell in rows[-1].cells.items() if cell} if len(rows) > 2 else {}
    if not last or not TOTAL.fullmatch(next(iter(last.values()))):
        return False
    for (column, cell), mark in product(last.items(), ".,"):
        above = [value for row in rows[:-1] if (value := parse_number(str(row[column]), mark)) is not None]
        stated = parse_number(cell, mark)
        summaries = (sum(above), sum(above) / len(above)) if len(set(above)) > 1 else ()
        if stated and any(math.isclose(stated, summary, rel_tol=0.01) for summary in summaries):
            return True
    return False


def _breaks_pattern(cell: str, above: Sequence[str]) -> bool:
    """A blank under filled cells, or a count or a share under nothing but yes and no."""

    def is_binary(text: str) -> bool:
        return truth_value(text) is not None or parse_number(text.replace(",", ".")) in (0, 1)

    if not cell:
        return all(above)
    return not is_binary(cell) and any(above) and all(is_binary(text) for text in above if text)
