"""CSV and TSV: reading them as tables, and writing CSV that a spreadsheet opens without running anything."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from limen.errors import ConfigError, DataError
from limen.io.tables.files import MAX_CELLS, MAX_FIELD_CHARACTERS, check_size, too_long
from limen.io.tables.grid import Header, Line, table_from_grid
from limen.io.tables.table import Table, column_key
from limen.io.tables.values import Placeholder, trimmed

_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS, _HEADER_LINES = 20_000, 20
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
# First lines that state the delimiter: Excel's `sep=;`, and the quoted names of R's write.table.
_EXCEL_HINT = re.compile(r'"?sep=(.)"?$', re.MULTILINE)
_R_HEADER = re.compile(r'"[^"\n]*"(?:( )"[^"\n]*")+\n')
_PLACEHOLDERS = frozenset(
    {"NA", "NaN", "nan", "NULL", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
)


def read_delimited(
    text: str, name: str, delimiter: str | None, header: Header, used: Collection[str], verbatim: bool
) -> Table:
    delimiter = _named_delimiter(delimiter) if delimiter else _detect_delimiter(text, used)
    check_size(name, text.count(delimiter), MAX_CELLS, "cells")
    # Under an unquoted header, one field too many is more likely a comma in the text than a row name.
    row_names = delimiter != "," or text.startswith('"')
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
    written = text.split("\n")
    earlier_limit = csv.field_size_limit(MAX_FIELD_CHARACTERS)
    try:
        is_quoted = delimiter != "\t" or '"' not in text or _is_quoted_tsv(written, verbatim)
        lines = _parse(written, name, delimiter, verbatim, is_quoted)
        return replace(table_from_grid(lines, name, header, used, row_names=row_names), delimiter=delimiter)
    finally:
        csv.field_size_limit(earlier_limit)


def _named_delimiter(given: str) -> str:
    delimiter = _NAMED.get(given, given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ConfigError(f"delimiter {given!r} must be one character, or one of: {', '.join(_NAMED)}.")
    return delimiter


def _detect_delimiter(text: str, used: Collection[str]) -> str:
    """The one that sets apart most of the `used` names, and then gives the most consistent first rows."""
    if stated := _EXCEL_HINT.match(text) or _R_HEADER.match(text):
        return stated[1]
    sample = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    present = [delimiter for delimiter in _DELIMITERS if delimiter in sample] or [","]
    if len(present) == 1:
        return present[0]
    from clevercsv.detect_pattern import pattern_score  # late: the import takes 0.2 s
    from clevercsv.detect_type import type_score
    from clevercsv.dialect import SimpleDialect

    start, names = sample[:_SAMPLE_CHARACTERS].replace("\0", ""), set(map(column_key, used))

    def merit(delimiter: str) -> tuple[int, float]:
        dialect = SimpleDialect(delimiter, '"', "")
        lines = csv.reader(start.split("\n")[:_HEADER_LINES], delimiter=delimiter)
        named = max(len(names.intersection(map(column_key, cells))) for cells in lines)
        # One name alone may be a cell of data, in a file with no header.
        # Prose is of no known type, so types may weaken a score but not void it.
        return max(named, 1), pattern_score(sample, dialect) * (0.5 + type_score(start, dialect))

    return max(present, key=merit)


def _is_quoted_tsv(written: list[str], verbatim: bool) -> bool:
    """Many TSV writers never quote. So where all lines have as many tabs, no quote may join two of them."""
    tabs = [line.count("\t") for line in written if line]
    if len(set(tabs)) > 1:
        return True
    try:
        return sum(bool(cells) for _, cells in _parse(written, "", "\t", verbatim, True)) == len(tabs)
    except DataError:
        return False


def _parse(written: list[str], name: str, delimiter: str, verbatim: bool, is_quoted: bool) -> Iterator[Line]:
    reader = csv.reader(
        (line + "\n" for line in written),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=is_quoted and not verbatim,
        strict=True,
    )
    start = 0
    try:
        for cells in reader:
            # R quotes the text NA and leaves a missing value bare; the csv module drops that difference.
            for word in _PLACEHOLDERS.intersection(cells):
                if "".join(written[start : reader.line_num]).count(f'"{word}"') < cells.count(word):
                    cells = [Placeholder(cell) if cell == word else cell for cell in cells]
            yield start + 1, cells if list(map(str.strip, cells)) == cells else list(map(trimmed, cells))
            start = reader.line_num
    except csv.Error as error:
        if sum(len(line) + 1 for line in written[start : reader.line_num]) > MAX_FIELD_CHARACTERS:
            raise too_long(f"{name}, line {start + 1}") from error
        raise DataError(
            f"{name}, line {start + 1}: a quoted field is not closed properly ({error}). "
            'Close the quote just before the delimiter, and write a quote inside a field as "". '
            f"If the delimiter is not {delimiter!r}, set `delimiter`."
        ) from error


def to_safe_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as CSV. Text that could start a formula gets a leading apostrophe; numbers stay numbers."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    out = io.StringIO()
    # Quoted text stays one cell even in a spreadsheet that splits at semicolons or tabs.
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if columns:
        writer.writerow(map(_safe, columns))
        writer.writerows([_safe(row.get(name)) for name in columns] for row in rows)
    return out.getvalue()


def _safe(value: Any) -> Any:
    if isinstance(value, Real):
        return "" if math.isnan(value) else value
    text = "" if value is None else str(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky else text
