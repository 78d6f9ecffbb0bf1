"""Excel workbooks. A cell is its stored value; only percentages and leading zeros are also read as shown."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from limen.errors import DataError, LimenError, suggest
from limen.io.tables.files import (
    MAX_FIELD_CHARACTERS,
    MAX_UNPACKED_BYTES,
    SAVE_AS_TABLE,
    check_size,
    too_long,
)
from limen.io.tables.grid import Header, Line, table_from_grid
from limen.io.tables.table import Table, column_key
from limen.io.tables.values import Displayed, Placeholder, StoredNumber, to_text, with_display

_PERCENT = re.compile(r"[#,]*0(?:\.(0+))?\\?( ?)%(?:;.*)?")
# Formats that add nothing to the stored value. The look of Excel's default date depends on the computer.
_PLAIN_FORMAT = re.compile(
    r"[#0,.]*$|yyyy\\?-mm\\?-dd|mm-dd-yy$|m/d/yy h:mm$|.*general|.*e[+-]0|@", re.IGNORECASE
)

Formats = dict[tuple[int, int], str]  # by row number and column index: number formats that are not applied


def read_workbook(
    data: bytes, name: str, sheet: str | int | None, header: Header, used: Collection[str]
) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_size(name, unpacked, MAX_UNPACKED_BYTES, "bytes once unpacked")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which do not matter here
            title, lines, formats, notes = _read_sheet(data, name, sheet)
    except LimenError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(
            f"{name} is not a readable xlsx workbook ({error}). It is damaged, or another kind of zip "
            f"archive. {SAVE_AS_TABLE}."
        ) from error
    table = table_from_grid(lines, f"{name}, sheet {title!r}", header, used, "row")
    return replace(table, notes=(*notes, *table.notes, *_format_notes(table, formats, used)))


def _read_sheet(
    data: bytes, name: str, sheet: str | int | None
) -> tuple[str, list[Line], Formats, list[str]]:
    from openpyxl import load_workbook

    values = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    formulas = load_workbook(io.BytesIO(data), read_only=True)
    for page in (*values.worksheets, *formulas.worksheets):
        page.reset_dimensions()  # some writers declare a wrong size, which would cut rows off
    titles = [page.title for page in values.worksheets]
    title = (
        _only_sheet_with_table(values.worksheets, name)
        if sheet is None
        else _named_sheet(titles, name, sheet)
    )
    lines: list[Line] = []
    formats: Formats = {}
    for number, (cells, sources) in enumerate(zip(values[title].rows, formulas[title].rows, strict=True), 1):
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise DataError(
                    f"{name}, sheet {title!r}, cell {source.coordinate}: a formula has no saved result. "
                    "Open the workbook in a spreadsheet program and save it again."
                )
        texts = list(map(_text, cells))
        if max(map(len, texts), default=0) > MAX_FIELD_CHARACTERS:
            raise too_long(f"{name}, sheet {title!r}, row {number}")
        lines.append((number, texts))
        for index, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            is_as_stored = text and cell.data_type in ("n", "d") and not isinstance(text, Displayed)
            if is_as_stored and not _PLAIN_FORMAT.match(cell.number_format or ""):
                formats[number, index] = cell.number_format
    guessed = sheet is None and len(titles) > 1
    return title, lines, formats, [f"Read sheet {title!r}, the only one with a table."] if guessed else []


def _named_sheet(titles: list[str], name: str, sheet: str | int) -> str:
    for title in sorted(titles, key=lambda title: title != sheet):
        if column_key(title) == column_key(str(sheet)):
            return title
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise DataError(f"{name} has no sheet {sheet!r}. {suggest(sheet, titles)}")


def _only_sheet_with_table(pages: list[Any], name: str) -> str:
    widths = {
        page.title: [
            sum(value is not None for value in row) for row in page.iter_rows(1, 50, values_only=True)
        ]
        for page in pages
    }
    tables = [title for title, rows in widths.items() if sum(width > 1 for width in rows) > 1]
    tables = tables or [title for title, rows in widths.items() if any(rows)] or [pages[0].title]
    if len(tables) > 1:
        raise DataError(f"{name} has tables on several sheets. Set `sheet` to one of: {', '.join(tables)}.")
    return tables[0]


def _text(cell: Any) -> str:
    text = to_text(cell.value)
    if cell.data_type == "e":
        return Placeholder(text)
    if text.isdigit() and re.fullmatch("00+", cell.number_format or ""):
        return text.zfill(len(cell.number_format))  # 7, shown as 007
    if isinstance(text, StoredNumber) and (percent := _PERCENT.fullmatch(cell.number_format or "")):
        with localcontext(rounding=ROUND_HALF_UP):  # as Excel rounds
            return with_display(text, f"{100 * Decimal(text):.{len(percent[1] or '')}f}{percent[2]}%")
    return text


def _format_notes(table: Table, formats: Formats, used: Collection[str]) -> Iterator[str]:
    """One for each used column in which the sheet shows something else than LIMEN reads."""
    keys = set(map(column_key, used))
    for index, column in enumerate(table.columns if formats else ()):
        rows = table.rows if column_key(column) in keys else ()
        if row := next((row for row in rows if (row.number, index) in formats), None):
            yield (
                f"Column {column!r} is read without its number format {formats[row.number, index]!r}: row "
                f"{row.number} gives {str(row[column])!r}. To keep what the sheet shows, save it as CSV."
            )
