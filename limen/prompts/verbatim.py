"""Columns whose text reaches the model exactly as it is written."""

import re
from collections.abc import Sequence

from limen.prompts.spec import FamilySpec
from limen.prompts.templates import Template
from limen.tables import Table
from limen.tables.table import column_key

_TURN_MARK = re.compile(r"<[|｜][\w▁]+[|｜]?>|<start_of_turn>|\[/INST\]|### (Response|Assistant):")


def holds_rendered_prompts(table: Table, spec: FamilySpec, templates: Sequence[Template]) -> bool:
    """Whether the prompt ends with a column that a chat template has already written."""
    if spec.chat or spec.verbatim is False or any(not one.fields or one.literals[-1] for one in templates):
        return False
    columns = _named(table, [template.fields[-1] for template in templates])
    return any(_TURN_MARK.search(str(row[column])) for row in table.rows for column in columns)


def verbatim_columns(table: Table, spec: FamilySpec, fields: Sequence[str], is_rendered: bool) -> set[str]:
    names = list(fields) if spec.verbatim or is_rendered else []
    if spec.spans:  # its offsets count every character
        names.append(str(spec.response))
    if spec.verbatim:
        names += filter(None, (spec.response, spec.good, spec.bad))
        names += [f"{spec.messages}.content", f"{spec.messages}.value"] if spec.has_message_column else []
    return _named(table, names)


def _named(table: Table, names: Sequence[str]) -> set[str]:
    keys = set(map(column_key, names))
    return {column for column in table.columns if column_key(column) in keys}
