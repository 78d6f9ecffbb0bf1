"""Open a file, tell its format, and hand it to that format's reader."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from limen.errors import ConfigError, DataError, require_one_of
from limen.io.tables.delimited import read_delimited
from limen.io.tables.files import (
    MAX_CELLS,
    MAX_FIELD_CHARACTERS,
    MAX_ROWS,
    SAVE_AS_TABLE,
    check_size,
    decode,
    encoding_notes,
    format_suffix,
    read_bytes,
    too_long,
)
from limen.io.tables.grid import Header, without_total
from limen.io.tables.records import read_json, read_parquet
from limen.io.tables.table import Row, Table
from limen.io.tables.workbook import read_workbook

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "text"]

_SIGNATURES = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_MARKUP_START = re.compile(r"\s*<(\?xml|!doctype|html|table)[\s>]", re.IGNORECASE)


def read_table(
    path: str | Path,
    *,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: Header = None,
    sheet: str | int | None = None,
    records: str | None = None,
    decimal: str | None = None,
    used: Collection[str] = (),
    verbatim: bool = False,
) -> Table:
    """Read a table. Options that are left out are told from the file's content.

    `header` is the line number of the column names; or, for a file without them, False or a list of
    names. `sheet` is a name or a number from 1. `records` is the dotted key of nested records.
    `used` names the columns to be read, which tell a header from a title, and data from a total.
    With `verbatim`, a space after a delimiter belongs to the cell, whose `written` text then has it.
    """
    if format is not None:
        require_one_of("format", format, get_args(Format))
    if decimal not in (None, ".", ","):
        raise ConfigError(f"decimal is {decimal!r}. Set it to '.' or ','.")
    path = Path(path).expanduser()
    name, data = str(path), read_bytes(path)
    if data.startswith(b"version https://git-lfs"):  # it is text, and would pass for a passage
        raise DataError(f"{name} is a Git LFS pointer, and not the data. Run `git lfs pull`.")
    format = format or next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if format is None and format_suffix(name) == ".parquet":
        format = "parquet"

    if format == "parquet":
        table = read_parquet(data, name, records)
    elif format == "xlsx":
        table = without_total(read_workbook(data, name, sheet, header, used), used)
    else:
        text, found = decode(data, name, encoding)
        del data  # a long file would be in memory twice
        notes = [] if encoding else encoding_notes(text, found)
        format = format or _text_format(text, name)
        is_json = format in ("json", "jsonl")
        check_size(name, text.count("\n{" if is_json else "\n"), MAX_ROWS, "rows")
        if is_json:
            check_size(name, text.count(","), MAX_CELLS, "values")
            table = read_json(text, name, records, used)
        elif format == "text":
            table = _read_lines(text, name)
        else:
            delimiter = delimiter or ("\t" if format == "tsv" else None)
            table = without_total(read_delimited(text, name, delimiter, header, used, verbatim), used)
        table = replace(table, notes=(*notes, *table.notes))
    if not table.rows:
        raise DataError(f"{name} has no rows of data. Check the path, or save the data again.")
    return replace(table, decimal=decimal)


def _text_format(text: str, name: str) -> str:
    if _JSON_START.match(text):
        return "json"
    suffix = format_suffix(name)
    if _MARKUP_START.match(text) or (suffix == ".xml" and text.startswith("<")):
        raise DataError(f"{name} is HTML or XML. If it was downloaded, fetch the raw file. {SAVE_AS_TABLE}.")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return "json"
    if suffix in (".tsv", ".tab") and "\t" in text:
        return "tsv"
    return "csv"


def _read_lines(text: str, name: str) -> Table:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_FIELD_CHARACTERS:
            raise too_long(f"{name}, line {number}")
        if line.strip():
            rows.append(Row(number, {"text": line.strip()}))
    return Table(name, ("text",), tuple(rows), is_plain_text=True)
