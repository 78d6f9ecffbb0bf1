"""Cell values: from any format to text, and from text to numbers.

A cell is a `str`. Its subclasses keep what the file said about it beyond its text.
"""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import compress

_MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"))
_SPACERS = " \u00a0\u202f'’"
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_INFINITY = re.compile(r"([+-]?)(?:inf|infinity|∞|\.inf|1[.,]#inf0*)", re.IGNORECASE)
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACERS}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}


class StoredNumber(str):
    """The text of a value that its file stores as a number, so that no decimal mark is in doubt."""

    __slots__ = ()


class Placeholder(str):
    """Text that a program may have written in place of a value, such as R's NA or Excel's #DIV/0!."""

    __slots__ = ()


class Trimmed(str):
    """Text that its file has with white space around it, or with Windows' line endings."""

    written: str


class Displayed(str):
    """A stored value that people see as other text: 0.5 as 50%, or a class's number as its name."""

    shown: str


class _DisplayedNumber(Displayed, StoredNumber):
    pass


class ClassNumber(_DisplayedNumber):
    """A class of a Hugging Face data set. It is a category, though stored as a number."""


class Unlabelled(str):
    """A blank that its data set stores as the class -1."""

    __slots__ = ()


def with_display(stored: str, shown: str, kind: type[Displayed] | None = None) -> str:
    cell = (kind or (_DisplayedNumber if isinstance(stored, StoredNumber) else Displayed))(stored)
    cell.shown = shown
    return cell


def as_shown(cell: str) -> str:
    """A cell as a prompt or an answer has it. Numbers, labels and clusters use the stored value."""
    return cell.shown if isinstance(cell, Displayed) else str(cell)


def trimmed(text: str) -> str:
    plain = text.replace("\r\n", "\n").strip()
    if text == plain:
        return text
    cell = Trimmed(plain)
    cell.written = text
    return cell


def to_text(value: object) -> str:
    """One spelling for a value whichever format held it, with no surrounding space."""
    if isinstance(value, Displayed | Unlabelled):
        return value
    if isinstance(value, str):
        return trimmed(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return StoredNumber(int(value))
    if isinstance(value, int | float | Decimal):
        return StoredNumber(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace").strip()
    return str(value)


def as_name(text: str) -> str:
    """A cluster or category, free of differences that no one can see."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The number that `text` spells, with thousands separators or a percent sign; else None."""
    if isinstance(text, StoredNumber) or (decimal == "." and _PLAIN.fullmatch(text)):
        return float(text)
    plain = text.replace("−", "-").replace("–", "-").removesuffix("%").rstrip()
    if not _NUMBER[decimal].fullmatch(plain):
        infinity = _INFINITY.fullmatch(plain)
        return float(f"{infinity[1]}inf") if infinity else None
    for separator in _SPACERS + ("," if decimal == "." else "."):
        plain = plain.replace(separator, "")
    return float(plain.replace(",", ".")) / (100 if text.endswith("%") else 1)


def parse_numbers(texts: Sequence[str], decimal: str) -> list[float | None]:
    """`parse_number` for a column, with NaN where a value is missing. Plain digits are read in bulk."""
    import pyarrow as pa
    import pyarrow.compute as pc

    @lru_cache(maxsize=None, typed=True)
    def read(text: str) -> float | None:
        return math.nan if is_missing(text) else parse_number(text, decimal)

    if isinstance(texts, list) and not all(map(str.isascii, texts)):
        cells = pa.array([text if text.isascii() else "" for text in texts])  # Arrow refuses lone surrogates
    else:
        cells = pa.array(texts, pa.large_string())
    is_plain = pc.match_substring_regex(cells, rf"^-?[0-9]+([{decimal}][0-9]+)?([eE][+-]?[0-9]{{1,3}})?$")
    plain = pc.if_else(is_plain, cells, "0")
    plain = plain if decimal == "." else pc.replace_substring(plain, decimal, ".")
    values: list[float | None] = plain.cast(pa.float64()).to_numpy().tolist()
    if is_plain.false_count:
        for index, text in compress(enumerate(texts), pc.invert(is_plain).to_pylist()):
            values[index] = read(text)
    return values


def decimal_marks_shown(texts: Iterable[str]) -> set[str]:
    """The marks of those values that are numbers under only one of the two conventions."""
    marks = set()
    for text in texts:
        readable = [mark for mark in ".," if mark in text and parse_number(text, mark) is not None]
        if readable and parse_number(text, "." if readable[0] == "," else ",") is None:
            marks.add(readable[0])
    return marks
