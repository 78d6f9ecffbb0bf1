"""What a cell holds: a required value, a list in any usual spelling, or a value that a study names.

A flat file holds a list as JSON, as Python, NumPy or R prints it, or separated. YAML reads 010 as 8, 1.10 as
1.1 and off as false, so a study's values are compared with cells as they were written.
"""

import ast
import json
import re
from collections.abc import Collection

import yaml

from limen.errors import DataError
from limen.io.tables import Row, Table
from limen.io.tables.values import Unlabelled, as_name, as_shown, to_text
from limen.prompts.patterns import find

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

_YAML_TEXT = "tag:yaml.org,2002:str"
_YAML_WORDS = {"true": ("true", "yes"), "false": ("false", "no")}
_SWITCHES = {"on": "true", "off": "false", "true": "on", "false": "off"}


def required(table: Table, row: Row, column: str) -> str:
    if text := table.text(row, column):
        return text
    raise blank_error(table, row, column)


def blank_error(table: Table, row: Row, column: str) -> DataError:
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


def same_value(cell: str, wanted: str) -> bool:
    """Whether a cell, as stored or as shown, holds a value. YAML reads yes as true, and 1.0 as 1."""
    wanted = as_name(wanted).casefold()
    spellings = {as_name(text).casefold() for text in (cell, as_shown(cell))}
    spellings.add("-1" if isinstance(cell, Unlabelled) else re.sub(r"^(-?\d+)[.,]0$", r"\1", cell).casefold())
    return not spellings.isdisjoint(_YAML_WORDS.get(wanted, (wanted,)))


def spelling_in(cells: Collection[str], wanted: str) -> str | None:
    """`wanted` if a cell holds it. Failing that, the same value as the column spells it: 0.5 for 0.50."""
    spellings = [wanted]
    if re.fullmatch(r"[-+]?(\d*\.[\de+-]*|0*[0-7]|[1-9][\d_]*)", wanted):  # neither octal nor a time of day
        spellings.append(_yaml_reading(wanted))
    if all(cell.casefold() in (*_SWITCHES, "yes", "no", "") for cell in cells):
        spellings.append(_SWITCHES.get(wanted.casefold(), wanted))
    return next((text for text in spellings if any(same_value(cell, text) for cell in cells)), None)


def keep_as_written(key: yaml.Node, value: yaml.Node) -> None:
    """Call on each entry of a study file's mappings, before its value is built."""
    if key.value not in ("where", "exclude", "label_values") or not isinstance(value, yaml.MappingNode):
        return
    for name, given in value.value:
        values = given.value if isinstance(given, yaml.SequenceNode) else [given]
        for node in [name] if key.value == "label_values" else [name, *values]:
            if isinstance(node, yaml.ScalarNode) and node.tag.endswith((":int", ":float", ":bool")):
                node.value, node.tag = _spelling(node.value), _YAML_TEXT


def _spelling(written: str) -> str:
    """The written text, except where YAML's reading is the same value to anyone."""
    is_plain = re.fullmatch(r"true|false|yes|no|-?(0|[1-9]\d*)\.0", written, re.IGNORECASE)
    return _yaml_reading(written) if is_plain else written


def _yaml_reading(written: str) -> str:
    try:
        return str(to_text(yaml.safe_load(written)))
    except (yaml.YAMLError, ValueError):
        return written
