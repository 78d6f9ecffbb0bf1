"""Tie each example to the row that it came from, as its file has it."""

from collections.abc import Sequence
from dataclasses import replace

from limen.prompts.examples import Example
from limen.prompts.kinds import KINDS
from limen.prompts.spec import FamilySpec
from limen.records import Origin
from limen.tables import Table
from limen.tables.table import column_key


def with_origins(
    examples: Sequence[Example], table: Table, untidied: Table, spec: FamilySpec, fields: Sequence[str]
) -> list[Example]:
    text = spec.text or ("text" if KINDS[spec.kind].is_prose else None)
    named = [*fields, *spec.choices, spec.answer, spec.response, spec.good, spec.bad, text]
    wanted = {column_key(name) for name in named if name}
    conversation = (f"{column_key(spec.messages)}.",) if isinstance(spec.messages, str) else ()
    used = tuple(
        column
        for column in table.columns
        if column_key(column) in wanted or column_key(column).startswith(conversation)
    )
    origins = {
        id(row): Origin(f"{table.unit} {row.number}", raw.cells, used)
        for row, raw in zip(table.rows, untidied.rows, strict=True)
    }
    for first, lines in {id(each.source): each.lines for each in examples if len(each.lines) > 1}.items():
        # Paragraphs may open with the same line, as the speeches of a play do.
        cells = {column: tuple(str(origins[id(line)].cells[column]) for line in lines) for column in used}
        origins[first] = replace(origins[first], cells=cells)
    return [replace(example, origin=origins[id(example.source)]) for example in examples]
