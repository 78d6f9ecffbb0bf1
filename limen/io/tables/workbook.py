"""Excel workbooks, with each cell as the spreadsheet shows it."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Collection
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

from limen.errors import DataError, LimenError, suggest
from limen.io.tables.files import MAX_UNPACKED_BYTES, check_size, refusal
from limen.io.tables.grid import Header, Line, table_from_grid
from limen.io.tables.table import Table, column_key
from limen.io.tables.values import Placeholder, to_text, with_display

_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_TOKEN = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|AM/PM|y+|m+|d+|h+|s+(?:\.0+)?|[#0?][#0?,]*(?:\.[#0?]*)?|.', re.IGNORECASE
)
# ISO dates read the same as stored, and the look of Excel's default date depends on the computer.
_LEFT_AS_STORED = re.compile(r"yyyy\\?-mm\\?-dd|mm-dd-yy$|m/d/yy h:mm$|.*general|.*e[+-]0|@", re.IGNORECASE)

_OTHER_ARCHIVES = {
    "content.xml": "an OpenDocument file",
    "word/document.xml": "a Word document",
    "xl/workbook.bin": "a binary xlsb workbook",
    "Index/Document.iwa": "an Apple Numbers file",
}


def displayed(value: object, number_format: str) -> str | None:
    """None where the stored value says the same, or more exactly, or the format is not understood."""
    if isinstance(value, bool) or _LEFT_AS_STORED.match(number_format):
        return None
    sections = number_format.split(";")
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        return _moment(value, _TOKEN.findall(sections[0]))
    if not isinstance(value, int | float):
        return None
    if fraction := re.fullmatch(r"(#\\? )?\?+/(\?+)", sections[0]):
        return _fraction(value, bool(fraction[1]), len(fraction[2]))
    return _amount(value, _TOKEN.findall(sections[0]))


def _literal(token: str) -> str:
    if token[0] == "[":  # a currency, as in [$€-407]; else a colour or a language
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""
    return "" if token[0] in "_*" else token.strip('"').removeprefix("\\")


def _amount(value: float, tokens: list[str]) -> str | None:
    places = [index for index, token in enumerate(tokens) if token[0] in "#0?"]
    if len(places) != 1:
        return None
    pattern = tokens[places[0]]
    before, after = ("".join(map(_literal, part)) for part in (tokens[: places[0]], tokens[places[0] + 1 :]))
    whole, _, decimals = pattern.partition(".")
    if not (before + after).strip() or whole.endswith(",") or after.startswith(","):  # a last comma scales
        return None
    number = abs(Decimal(repr(value))).scaleb(2 * tokens.count("%") + len(decimals))
    number = number.to_integral_value(ROUND_HALF_UP).scaleb(-len(decimals))
    digits, _, rest = f"{number:{',' * (',' in whole)}.{len(decimals)}f}".partition(".")
    rest = rest.rstrip("0").ljust(decimals.count("0"), "0")
    text = before + digits.zfill(whole.count("0")) + ("." + rest if rest else "") + after
    return ("-" if value < 0 else "") + text.strip()


def _fraction(value: float, is_mixed: bool, digits: int) -> str:
    nearest = abs(Fraction(value).limit_denominator(10**digits - 1))
    whole, rest = divmod(nearest, 1) if is_mixed else (0, nearest)
    return ("-" if value < 0 else "") + (" ".join(str(part) for part in (whole, rest) if part) or "0")


def _moment(value: datetime.datetime | datetime.time | datetime.timedelta, tokens: list[str]) -> str | None:
    start = datetime.datetime(1899, 12, 30)
    if isinstance(value, datetime.timedelta):
        value = start + value
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(start, value)
    codes = [token.lower() for token in tokens]
    if any("s." in code or code in ("[m]", "[mm]", "[s]", "[ss]", "[$-f800]", "[$-f400]") for code in codes):
        return None
    month, day = _MONTHS.split()[value.month - 1], _DAYS.split()[value.weekday()]
    words = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day}
    words |= {"yy": f"{value:%y}", "yyyy": str(value.year), "am/pm": "AM" if value.hour < 12 else "PM"}
    elapsed = (value - start) // datetime.timedelta(hours=1)
    hour = (value.hour % 12 or 12) if "am/pm" in codes else value.hour
    numbers = {"d": value.day, "h": hour, "[h]": elapsed, "s": value.second, "m": value.month}
    numbers |= {"dd": value.day, "hh": hour, "[hh]": elapsed, "ss": value.second, "mm": value.month}
    fields = [index for index, code in enumerate(codes) if code in words or code in numbers]
    parts = list(map(_literal, tokens))
    for place, index in enumerate(fields):
        code = codes[index]
        # m is the month, except after hours or before seconds.
        after_hours = place > 0 and "h" in codes[fields[place - 1]]
        before_seconds = place + 1 < len(fields) and codes[fields[place + 1]] in ("s", "ss")
        number = value.minute if code[0] == "m" and (after_hours or before_seconds) else numbers.get(code)
        parts[index] = words.get(code) or str(number).zfill(len(code.strip("[]")))
    return "".join(parts).strip()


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
