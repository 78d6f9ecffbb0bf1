"""Open a file, tell its format, and hand it to that format's reader."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from limen.errors import ConfigError, DataError, suggest
from limen.tables.binary import read_parquet, read_workbook
from limen.tables.decoding import decode
from limen.tables.delimited import named_delimiter, sniff_delimiter, split_lines
from limen.tables.grid import Header, table_from_grid
from limen.tables.limits import MAX_FIELD_CHARACTERS, MAX_FILE_BYTES, check_size, too_long
from limen.tables.nested import read_json
from limen.tables.table import Row, Table

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "text"]

_SIGNATURES = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
_REFUSED = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it first",
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Office file. Save it as plain xlsx or CSV",
    b"%PDF-": "is a PDF. Save the data as CSV",
    b"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')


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
) -> Table:
    """Read a table. Options that are left out are told from the file's content.

    `header` is the line number of the column names; or, for a file without them, False or a list of
    names. `sheet` is a name or a number from 1. `records` is the dotted key of a JSON file's records.
    """
    if format is not None and format not in get_args(Format):
        raise ConfigError(f"Unknown format {format!r}. {suggest(format, get_args(Format))}")
    if decimal not in (None, ".", ","):
        raise ConfigError(f"decimal is {decimal!r}. Set it to '.' or ','.")
    path = Path(path).expanduser()
    name, data = str(path), _read_bytes(path)
    format = format or next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if format is None and path.suffix.lower() == ".parquet":
        format = "parquet"

    if format == "parquet":
        table = read_parquet(data, name)
    elif format == "xlsx":
        table = read_workbook(data, name, sheet, header)
    else:
        text, notes = decode(data, name, encoding)
        format = format or _text_format(text, path.suffix.lower())
        if format in ("json", "jsonl"):
            table = read_json(text, name, records)
        elif format == "text":
            table = _read_lines(text, name)
        else:
            table = _read_delimited(text, name, delimiter or ("\t" if format == "tsv" else None), header)
        table = replace(table, notes=(*notes, *table.notes))
    if not table.rows:
        raise DataError(f"{name} has no rows of data. Check the path, or save the data again.")
    return replace(table, decimal=decimal)


def _read_bytes(path: Path) -> bytes:
    try:
        check_size(str(path), path.stat().st_size, MAX_FILE_BYTES, "bytes")
        with path.open("rb") as file:
            data = file.read(-1 if path.is_file() else MAX_FILE_BYTES + 1)  # a pipe declares no size
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    check_size(str(path), len(data), MAX_FILE_BYTES, "bytes or more")
    for start, problem in _REFUSED.items():
        if data.startswith(start):
            raise DataError(f"{path} {problem}.")
    return data


def _text_format(text: str, suffix: str) -> str:
    if _JSON_START.match(text) or suffix in (".json", ".jsonl", ".ndjson"):
        return "json"
    if suffix in (".tsv", ".tab") and "\t" in text:
        return "tsv"
    return "csv"


def _read_delimited(text: str, name: str, delimiter: str | None, header: Header) -> Table:
    delimiter = named_delimiter(delimiter) if delimiter else sniff_delimiter(text) or ","
    return replace(table_from_grid(split_lines(text, name, delimiter), name, header), delimiter=delimiter)


def _read_lines(text: str, name: str) -> Table:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_FIELD_CHARACTERS:
            raise too_long(f"{name}, line {number}")
        if line.strip():
            rows.append(Row(number, {"text": line.strip()}))
    return Table(name, ("text",), tuple(rows), is_plain_text=True)
