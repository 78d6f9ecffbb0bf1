"""Filter a table's rows and tidy their text, counting all that changes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from limen.errors import DataError
from limen.io.tables import Cell, Row, Table
from limen.io.tables.table import column_key
from limen.io.tables.values import Displayed, Trimmed, as_shown, with_display
from limen.prompts.reading.cells import list_column, same_value, spelling_in
from limen.prompts.spec import FamilySpec
from limen.prompts.writing.templates import Template

_TURN_MARK = re.compile(r"<[|｜][\w▁]+[|｜]?>|<start_of_turn>|\[/INST\]|### (Response|Assistant):")


@dataclass(frozen=True)
class Filtered:
    table: Table
    notes: list[str]
    respelt: dict[str, dict[str, list[str]]]  # `where` and `exclude`, with values as the columns spell them


def filter_rows(table: Table, spec: FamilySpec, counts: Counter[str]) -> Filtered:
    kept, notes = set(range(len(table))), []
    respelt: dict[str, dict[str, list[str]]] = {"where": {}, "exclude": {}}
    for key, conditions in (("where", spec.where), ("exclude", spec.exclude)):
        for name, values in conditions.items():
            holders = _rows_by_value(table, table.column(name))
            matched: set[int] = set()
            for value in values:
                spelling = spelling_in(holders, value)
                respelt[key].setdefault(name, []).append(spelling or value)
                if spelling != value:
                    instead = f"; it is read as {spelling!r}" if spelling else ""
                    notes.append(f"`{key}` has {value!r} for column {name!r}, which matches no row{instead}.")
                matched.update(
                    *(rows for cell, rows in holders.items() if same_value(cell, spelling or value))
                )
            remaining = kept & matched if key == "where" else kept - matched
            if not remaining:
                seen = sorted({repr(as_shown(cell)[:40]) for cell, rows in holders.items() if rows & kept})
                raise DataError(
                    f"The filter on column {name!r} leaves no row of {table.name}. "
                    f"Check it against the column's values: {', '.join(seen[:10])}."
                )
            kept = remaining
    counts["rows_filtered_out"] = len(table) - len(kept)
    rows = [row for index, row in enumerate(table.rows) if index in kept]
    return Filtered(table.with_rows(rows), notes, respelt)


def _rows_by_value(table: Table, column: str) -> dict[str, set[int]]:
    """A list holds each of its entries, and one with none is blank. A written list holds its text too."""
    holders: defaultdict[str, set[int]] = defaultdict(set)
    listed = list_column(table, column, None, numbers=False)
    for index, (row, values) in enumerate(zip(table.rows, listed, strict=True)):
        if isinstance(cell := row[column], str):
            holders[cell].add(index)
        for value in list(filter(None, values)) or [""]:
            holders[value].add(index)
    return holders


def tidy_text(table: Table, spec: FamilySpec, verbatim: Collection[str], counts: Counter[str]) -> Table:
    # One pass, longest first, so that the order of replacements in a study file does not matter.
    pattern = re.compile("|".join(map(re.escape, sorted(spec.replace, key=len, reverse=True))))

    def tidy(text: str, is_verbatim: bool) -> str:
        if isinstance(text, Displayed):
            return with_display(text, tidy(text.shown, is_verbatim), type(text))
        if is_verbatim:
            text = text.written if isinstance(text, Trimmed) and text else text
        elif spec.normalise_text and not text.isascii():
            # Text that looks the same must give the model the same tokens, whichever program saved it.
            plain = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
            counts["cells_normalised"] += plain != text
            text = plain
        if spec.replace:
            changed, count = pattern.subn(lambda match: spec.replace[match[0]], text)
            counts["replacements"] += count
            if count:  # `changed` is a plain str, which no longer tells what kind of cell it was
                text = changed if is_verbatim else changed.strip()
        return text

    def tidy_cell(column: str, cell: Cell) -> Cell:
        change = partial(tidy, is_verbatim=column in verbatim)
        return change(cell) if isinstance(cell, str) else tuple(map(change, cell))

    rows = [
        Row(row.number, {name: tidy_cell(name, cell) for name, cell in row.cells.items()})
        for row in table.rows
    ]
    return table.with_rows(rows)


def holds_rendered_prompts(table: Table, spec: FamilySpec, templates: Sequence[Template]) -> bool:
    """Whether the prompt ends with a column that a chat template has already written."""
    if spec.chat or spec.verbatim is False or any(not one.fields or one.literals[-1] for one in templates):
        return False
    columns = _columns_named(table, [template.fields[-1] for template in templates])
    return any(_TURN_MARK.search(str(row[column])) for row in table.rows for column in columns)


def verbatim_columns(table: Table, spec: FamilySpec, fields: Sequence[str], is_rendered: bool) -> set[str]:
    names = list(fields) if spec.verbatim or is_rendered else []
    if spec.spans:  # its offsets count every character
        names += filter(None, (spec.response, spec.tokens))
    if spec.verbatim:
        names += filter(None, (spec.response, spec.good, spec.bad))
        names += [f"{spec.messages}.content", f"{spec.messages}.value"] if spec.has_message_column else []
    return _columns_named(table, names)


def _columns_named(table: Table, names: Sequence[str]) -> set[str]:
    keys = set(map(column_key, names))
    return {column for column in table.columns if column_key(column) in keys}
