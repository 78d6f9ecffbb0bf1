"""Columns of lists. A flat file holds a list as JSON, as Python, NumPy or R prints it, or separated."""

import ast
import json
import re

from limen.tables import Table
from limen.tables.values import to_text

Values = tuple[str, ...]

QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_BARE = (
    r"(?:-?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|True|False|true|false|TRUE|FALSE|None|null|nan|NA)(?![\w.])"
)
_ENTRY = re.compile(rf"(?:np\.\w+\()?({QUOTED}|{_BARE})", re.DOTALL)
_ENTRIES = rf"(?:\s*+(?:np\.\w+\((?:{QUOTED}|{_BARE})\)|{QUOTED}|{_BARE})\s*+,?)*+\s*"
# NumPy prints no commas, so neither Python's parser nor JSON's can read every form.
_LIST = re.compile(
    rf"\[({_ENTRIES})\]|c\(({_ENTRIES})\)|\((?=.*,[\s)'\"])({_ENTRIES})\)|array\(\[({_ENTRIES})\](?:,\s*dtype=\S+)?\)",
    re.DOTALL,
)
_MISSING = ("None", "null", "nan", "NA")


def list_column(table: Table, column: str, separator: str | None, *, numbers: bool) -> list[Values]:
    """Each row's values. `[0, 1]` may be one value, such as an interval: `numbers` says that it is two."""
    cells = [row[column] for row in table.rows]
    texts = {cell for cell in cells if isinstance(cell, str)}
    written = {text: found for text in texts if (found := written_list(text)) is not None}
    if separator:
        written = {text: found for text, found in written.items() if separator.strip() == ","}
    elif not numbers and not _is_column_of_lists(texts, written):
        written = {text: found for text, found in written.items() if _is_surely_list(text)}

    def values(text: str) -> Values:
        if text in written:
            return written[text]
        return tuple(map(to_text, text.split(separator))) if separator else (text,)

    return [values(cell) if isinstance(cell, str) else cell for cell in cells]


def written_list(text: str) -> Values | None:
    match = _LIST.fullmatch(text)
    if match is None:
        return () if text == "character(0)" else None
    try:
        return tuple(map(_value, _ENTRY.findall(match[match.lastindex or 0])))
    except (ValueError, SyntaxError):
        return None


def _value(entry: str) -> str:
    if entry[0] not in "'\"":
        return "" if entry in _MISSING else entry.lower()
    try:
        return to_text(json.loads(entry))
    except ValueError:
        return to_text(ast.literal_eval(entry))


def _is_surely_list(text: str) -> bool:
    return text.startswith(("c(", "array(", "character(")) or "'" in text or '"' in text


def _is_column_of_lists(texts: set[str], written: dict[str, Values]) -> bool:
    """Every cell is a list, and one of them is no interval or point: it has text, or a single entry."""
    return all(text in written for text in texts if text) and any(
        _is_surely_list(text) or len(values) == 1 for text, values in written.items()
    )
