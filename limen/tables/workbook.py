"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from limen.errors import DataError, LimenError, suggest
from limen.tables.display import displayed
from limen.tables.files import refusal
from limen.tables.grid import Header, Line, table_from_grid
from limen.tables.limits import MAX_UNPACKED_BYTES, check_size
from limen.tables.table import Table, column_key
from limen.tables.values import Placeholder, to_text, with_display

_OTHER_ARCHIVES = {
    "content.xml": "an OpenDocument file",
    "word/document.xml": "a Word document",
    "xl/workbook.bin": "a binary xlsb workbook",
    "Index/Document.iwa": "an Apple Numbers file",
}


def read_workbook(
    data: bytes, name: str, sheet: str | int | None, header: Header, used: Collection[str]
) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            _refuse_other_archives(archive.namelist(), name)
        check_size(name, unpacked, MAX_UNPACKED_BYTES, "bytes once unpacked")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which do not matter here
            title, lines, notes = _read_sheet(data, name, sheet)
    except LimenError:
        raise
    except zipfile.BadZipFile as error:
        raise DataError(
            f"{name} is not a readable xlsx workbook or zip archive: it is damaged or was cut off. "
            "Save or fetch it again."
        ) from error
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(
            f"{name} is not a readable xlsx workbook ({error}). Save it as xlsx or CSV."
        ) from error
    table = table_from_grid(lines, f"{name}, sheet {title!r}", header, used, "row")
    return replace(table, notes=(*notes, *table.notes))


def _refuse_other_archives(members: list[str], name: str) -> None:
    for member, what in _OTHER_ARCHIVES.items():
        if member in members:
            raise refusal(name, what)
    if "[Content_Types].xml" not in members:
        raise refusal(name, "a zip archive", "Unpack it, and name the file that holds the table")


def _read_sheet(data: bytes, name: str, sheet: str | int | None) -> tuple[str, list[Line], list[str]]:
    from openpyxl import load_workbook

    values = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    formulas = load_workbook(io.BytesIO(data), read_only=True)
    for page in (*values.worksheets, *formulas.worksheets):
        page.reset_dimensions()  # some writers declare a wrong size, which would cut rows off
    titles = [page.title for page in values.worksheets]
    title = _only_table(values.worksheets, name) if sheet is None else _named(titles, name, sheet)
    lines: list[Line] = []
    for number, (cells, sources) in enumerate(zip(values[title].rows, formulas[title].rows, strict=True), 1):
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise DataError(
                    f"{name}, sheet {title!r}, cell {source.coordinate}: a formula has no saved result. "
                    "Open the workbook in a spreadsheet program and save it again."
                )
        lines.append((number, [_text(cell) for cell in cells]))
    guessed = sheet is None and len(titles) > 1
    return title, lines, [f"Read sheet {title!r}, the only one with a table."] if guessed else []


def _text(cell: Any) -> str:
    text = to_text(cell.value)
    if text.isdigit() and re.fullmatch("00+", cell.number_format or ""):
        return text.zfill(len(cell.number_format))  # 7, shown as 007
    if cell.data_type == "e":
        return Placeholder(text)
    shown = displayed(cell.value, cell.number_format or "")
    return with_display(text, shown) if shown else text


def _named(titles: list[str], name: str, sheet: str | int) -> str:
    for title in sorted(titles, key=lambda title: title != sheet):
        if column_key(title) == column_key(str(sheet)):
            return title
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise DataError(f"{name} has no sheet {sheet!r}. {suggest(sheet, titles)}")


def _only_table(pages: list[Any], name: str) -> str:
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
