"""Values that a study file compares with cells. YAML reads 010 as 8, 1.10 as 1.1 and off as false."""

import re
from collections.abc import Collection

import yaml

from limen.prompts.cells import same_value
from limen.tables.values import to_text

_TEXT = "tag:yaml.org,2002:str"
_SWITCHES = {"on": "true", "off": "false", "true": "on", "false": "off"}


def keep_as_written(key: yaml.Node, value: yaml.Node) -> None:
    """Call on each entry of a study file's mappings, before its value is built."""
    if key.value not in ("where", "exclude", "label_values") or not isinstance(value, yaml.MappingNode):
        return
    for name, given in value.value:
        values = given.value if isinstance(given, yaml.SequenceNode) else [given]
        for node in [name] if key.value == "label_values" else [name, *values]:
            if isinstance(node, yaml.ScalarNode) and node.tag.endswith((":int", ":float", ":bool")):
                node.value, node.tag = _spelling(node.value), _TEXT


def _spelling(written: str) -> str:
    """The written text, except where YAML's reading is the same value to anyone."""
    is_plain = re.fullmatch(r"true|false|yes|no|-?(0|[1-9]\d*)\.0", written, re.IGNORECASE)
    return _yaml_reading(written) if is_plain else written


def _yaml_reading(written: str) -> str:
    try:
        return str(to_text(yaml.safe_load(written)))
    except (yaml.YAMLError, ValueError):
        return written


def spelling_in(cells: Collection[str], wanted: str) -> str | None:
    """`wanted` if a cell holds it. Failing that, the same value as the column spells it: 0.5 for 0.50."""
    spellings = [wanted]
    if re.fullmatch(r"[-+]?(\d*\.[\de+-]*|0*[0-7]|[1-9][\d_]*)", wanted):  # neither octal nor a time of day
        spellings.append(_yaml_reading(wanted))
    if all(cell.casefold() in (*_SWITCHES, "yes", "no", "") for cell in cells):
        spellings.append(_SWITCHES.get(wanted.casefold(), wanted))
    return next((text for text in spellings if any(same_value(cell, text) for cell in cells)), None)
