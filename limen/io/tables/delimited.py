"""CSV, TSV and their relatives, as numbered lines of cells."""

import csv
import io
import re

from limen.errors import ConfigError, DataError
from limen.io.tables.files import MAX_FIELD_CHARACTERS, too_long
from limen.io.tables.grid import Line
from limen.io.tables.values import Placeholder

DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 20_000
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_EXCEL_HINT = re.compile(r"\A\"?sep=(.)\"?$", re.MULTILINE)
_QUOTED_WORDS = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')  # the header of R's write.table
_PLACEHOLDERS = frozenset(
    {"NA", "NaN", "nan", "NULL", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
)


def named_delimiter(given: str) -> str:
    delimiter = _NAMED.get(given, given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ConfigError(f"delimiter {given!r} must be one character, or one of: {', '.join(_NAMED)}.")
    return delimiter


def sniff_delimiter(text: str) -> str | None:
    """None if the text seems to be one column."""
    if hint := _EXCEL_HINT.match(text):
        return hint[1]
    if _QUOTED_WORDS.match(text):
        return " "
    sample = text[: max(text.find("\n", _SAMPLE_CHARACTERS), 0) or 10 * _SAMPLE_CHARACTERS]
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if len(present) < 2:
        return present[0] if present else None
    # The detector alone misreads prose with commas and line breaks, so an even grid settles the matter first.
    even = [delimiter for delimiter in present if _ends_evenly(sample, delimiter)]
    if len(even) == 1:
        return even[0]

    from clevercsv import Detector

    # Only the delimiter is wanted. Each other sign would be tried as a quote or an escape, slowly.
    sample = re.sub(r"[^\w\s,;|\".+-]", "x", sample)
    dialect = Detector().detect(sample, delimiters=even or present, method="consistency")
    return dialect.delimiter if dialect and dialect.delimiter else None


def _ends_evenly(sample: str, delimiter: str) -> bool:
    """Whether the rows, from the first that is as wide as the last, are all that wide, and most rows are."""
    try:
        rows = [row for row in csv.reader(io.StringIO(sample), delimiter=delimiter) if any(row)]
    except csv.Error:
        return False
    widths = [len(row) for row in (rows[:-1] if len(sample) >= _SAMPLE_CHARACTERS else rows)]
    table = widths[widths.index(widths[-1]) :] if widths else []
    return len(set(table)) == 1 and table[0] > 1 and len(table) > len(widths) / 2


def split_lines(text: str, name: str, delimiter: str, verbatim: bool) -> list[Line]:
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
    lines = _split(text, name, delimiter, verbatim)
    if not all(_PLACEHOLDERS.isdisjoint(cells) for _, cells in lines):
        _mark_placeholders(lines, text.split("\n"))
    return lines


def _mark_placeholders(lines: list[Line], written: list[str]) -> None:
    """R quotes the text NA and leaves a missing value bare; the csv module drops that difference."""
    ends = [number for number, _ in lines[1:]] + [len(written) + 1]
    for (number, cells), end in zip(lines, ends, strict=False):
        if _PLACEHOLDERS.isdisjoint(cells):
            continue
        for index, cell in enumerate(cells):
            if cell in _PLACEHOLDERS:
                quoted = sum(line.count(f'"{cell}"') for line in written[number - 1 : end - 1])
                cells[index] = Placeholder(cell) if quoted < cells.count(cell) else cell


def _split(text: str, name: str, delimiter: str, verbatim: bool) -> list[Line]:
    if delimiter != "\t" or '"' not in text:
        return _split_quoted(text, name, delimiter, verbatim)
    # Many TSV writers never quote, and a field of theirs may begin with a quotation mark.
    bare = [(number, line.split("\t")) for number, line in enumerate(text.split("\n"), 1) if line]
    is_rectangular = len({len(cells) for _, cells in bare}) == 1
    try:
        quoted = _split_quoted(text, name, delimiter, verbatim)
    except DataError:
        if is_rectangular:
            return bare
        raise
    return bare if is_rectangular and sum(bool(cells) for _, cells in quoted) < len(bare) else quoted


def _split_quoted(text: str, name: str, delimiter: str, verbatim: bool) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=not verbatim, strict=True)
    lines: list[Line] = []
    start = 1
    earlier_limit = csv.field_size_limit(MAX_FIELD_CHARACTERS)
    try:
        for cells in reader:
            lines.append((start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{name}, line {start}") from error
        raise DataError(
            f"{name}, line {start}: a quoted field is not closed properly ({error}). "
            'Close the quote just before the delimiter, and write a quote inside a field as "".'
        ) from error
    finally:
        csv.field_size_limit(earlier_limit)
    return lines
