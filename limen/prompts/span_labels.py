"""Read a column of character spans, in the forms that files hold them in."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from limen.errors import DataError
from limen.records import CharacterSpan
from limen.spans import checked_spans
from limen.tables import Row, Table
from limen.tables.table import column_key

_PARTS = ("start", "end", "text")


def read_spans(table: Table, name: str, responses: list[str]) -> Iterator[tuple[CharacterSpan, ...]]:
    found = {column_key(column): column for column in table.columns}
    # A list of objects has become a column for each key, and only empty lists keep the name itself.
    parts = {part: found[key] for part in _PARTS if (key := column_key(f"{name}.{part}")) in found}
    inner = [column for key, column in found.items() if key.startswith(f"{column_key(name)}.")]
    if inner and not parts.keys() >= {"start", "end"}:
        raise DataError(
            f"The spans of {table.name} have {', '.join(inner)}. Give each a `start` and an `end`."
        )
    column = found.get(column_key(name), "") if parts else table.column(name)
    for row, response in zip(table.rows, responses, strict=True):
        if parts and row[parts["start"]]:
            given = _objects(row, parts)
        elif row[column] == "":
            raise DataError(
                f"{table.where(row)}: column {name!r} is blank, which may mean no span or no labelling. "
                "Write [] for a response without spans, or remove the row."
            )
        else:
            given = _parsed(row[column]) if isinstance(row[column], str) else list(map(_parsed, row[column]))
        yield checked_spans(given, response, table.where(row))


def _objects(row: Row, parts: dict[str, str]) -> list[dict[str, Any]]:
    listed = {
        part: [cell] if isinstance(cell := row[column], str) else cell for part, column in parts.items()
    }
    return [
        {
            part: str(cells[place]) if part == "text" else _parsed(cells[place])
            for part, cells in listed.items()
            if place < len(cells)
        }
        for place in range(len(listed["start"]))
    ]


def _parsed(cell: Any) -> Any:
    """As JSON, or as Python prints it. Anything else is left for the check to quote."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(str(cell))
    return str(cell)
