"""Filter a table's rows and tidy their text, counting all that changes."""

import re
import unicodedata
from collections import Counter

from limen.errors import DataError
from limen.prompts.answers import same_value
from limen.prompts.spec import FamilySpec
from limen.tables import Cell, Row, Table


def filter_rows(table: Table, spec: FamilySpec, counts: Counter[str]) -> Table:
    rows = list(table.rows)
    for conditions, keep in ((spec.where, True), (spec.exclude, False)):
        for name, values in conditions.items():
            column = table.column(name)
            cells = [table.text(row, column) if row[column] else "" for row in rows]  # an empty list is blank
            matches = {cell: any(same_value(cell, value) for value in values) for cell in set(cells)}
            rows = [row for row, cell in zip(rows, cells, strict=True) if matches[cell] == keep]
            if not rows:
                seen = ", ".join(sorted(repr(cell[:40]) for cell in matches)[:10])
                raise DataError(
                    f"The filter on column {name!r} leaves no row of {table.name}. "
                    f"Check it against the column's values: {seen}."
                )
    counts["rows_filtered_out"] = len(table) - len(rows)
    return table.with_rows(rows)


def tidy_text(table: Table, spec: FamilySpec, counts: Counter[str]) -> Table:
    # One pass, longest first, so that the order of replacements in a study file does not matter.
    pattern = re.compile("|".join(map(re.escape, sorted(spec.replace, key=len, reverse=True))))

    def tidy(text: str) -> str:
        # Text that looks the same must give the model the same tokens, whichever program saved it.
        if spec.normalise_text and not text.isascii():
            plain = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
            counts["cells_normalised"] += plain != text
            text = plain
        if spec.replace:
            changed, count = pattern.subn(lambda match: spec.replace[match[0]], text)
            counts["replacements"] += count
            text = changed.strip() if count else text
        return text

    def tidy_cell(cell: Cell) -> Cell:
        return tidy(cell) if isinstance(cell, str) else tuple(map(tidy, cell))

    rows = [
        Row(row.number, {name: tidy_cell(cell) for name, cell in row.cells.items()}) for row in table.rows
    ]
    return table.with_rows(rows)
