"""Cells that a family cannot do without, and values that a study file names."""

import re

from limen.errors import DataError
from limen.prompts.patterns import find
from limen.tables import Row, Table
from limen.tables.values import Unlabelled, as_name, as_shown

_YAML_WORDS = {"true": ("true", "yes"), "false": ("false", "no")}


def required(table: Table, row: Row, column: str) -> str:
    if text := table.text(row, column):
        return text
    raise blank(table, row, column)


def blank(table: Table, row: Row, column: str) -> DataError:
    what = "is unlabelled (-1)" if isinstance(row[column], Unlabelled) else "is empty"
    return DataError(
        f"{table.where(row)}: column {column!r} {what}. "
        f"Fill it in, or leave such rows out with `exclude: {{{column}: ''}}`."
    )


def extracted(table: Table, row: Row, key: str, pattern: str, text: str) -> str:
    if found := (find(pattern, text) or "").strip():
        return found
    raise DataError(
        f"{table.where(row)}: {key} {pattern!r} finds nothing in {text[-80:]!r}. "
        "Correct the row or the pattern."
    )


def same_value(cell: str, wanted: str) -> bool:
    """Whether a cell, as stored or as shown, holds a value. YAML reads yes as true, and 1.0 as 1."""
    wanted = as_name(wanted).casefold()
    spellings = {as_name(text).casefold() for text in (cell, as_shown(cell))}
    spellings.add("-1" if isinstance(cell, Unlabelled) else re.sub(r"^(-?\d+)[.,]0$", r"\1", cell).casefold())
    return not spellings.isdisjoint(_YAML_WORDS.get(wanted, (wanted,)))
