"""From lines of cells, as text files and spreadsheets hold them, to a table with named columns."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, product

from limen._util.booleans import truth_value
from limen.errors import DataError
from limen.io.tables.table import ColumnRows, Row, Table, column_key
from limen.io.tables.values import parse_number

Line = tuple[int, list[str]]  # a line's number, and its trimmed cells
Header = bool | int | Sequence[str] | None

_LOOK_AHEAD = 200  # lines from which the header is told
_TOTAL = re.compile("(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def table_from_grid(
    lines: Iterable[Line],
    name: str,
    header: Header,
    used: Collection[str],
    unit: str = "line",
    *,
    row_names: bool = False,
) -> Table:
    """`used` names the columns that the caller reads. With `row_names`, R may have written the file."""
    blanks: list[int] = []
    filled = _filled_lines(lines, blanks)
    head = list(islice(filled, _LOOK_AHEAD if header is None else None))
    if not head:
        raise DataError(f"{name} is empty. Check the path, or save the data again.")
    start = _first_line(head, name, header)
    if header in (None, True):
        start = _line_that_names(used, head[: start + 1])
    names, body = _names_and_body(head[start:], f"{name}, {unit} {head[start][0]}", header)
    has_row_names = row_names and header is not False and _begin_with_row_names(body, len(names))
    names = ["", *names] if has_row_names else names
    columns = tuple(str(column) or f"column{index}" for index, column in enumerate(names, 1))
    repeats: list[int] = []
    rows = ColumnRows(columns, _data_lines(chain(body, filled), names, name, unit, repeats))

    skipped = {"title": [number for number, _ in head[:start]], "blank": blanks, "repeated header": repeats}
    notes = tuple(skip_note(what, numbers, unit) for what, numbers in skipped.items() if numbers)
    if has_row_names:
        notes += ("The header is one name short, so the first column is read as row names.",)
    return Table(name, columns, rows, notes, unit)


def _filled_lines(lines: Iterable[Line], blanks: list[int]) -> Iterator[Line]:
    """Adds the numbers of blank lines to `blanks`, but for those that end the file."""
    pending: list[int] = []
    for line in lines:
        if not any(line[1]):
            pending.append(line[0])
            continue
        if pending:
            blanks += pending
            pending = []
        yield line


def _data_lines(
    lines: Iterable[Line], names: list[str], file: str, unit: str, repeats: list[int]
) -> Iterator[Line]:
    """Lines with a cell for each name. Adds the numbers of those that repeat the header to `repeats`."""
    width, needed = len(names), max(index for index, name in enumerate(names, 1) if name)
    for number, cells in lines:
        # Files that were joined end to end repeat their header, perhaps with a byte order mark.
        if width > 1 and cells[-1].endswith(names[-1]) and [cell.lstrip("\ufeff") for cell in cells] == names:
            repeats.append(number)
        elif len(cells) == width:
            yield number, cells
        # A short row is a cut-off or a footnote; spreadsheets alone leave out empty cells.
        elif any(cells[width:]) or (len(cells) < needed and unit == "line"):
            raise DataError(
                f"{file}, {unit} {number} has {len(cells)} field(s) where the table has {width}. "
                "Quote any field that holds the delimiter, complete the row, or remove it if it is not data. "
                "If the lines were split in the wrong places, set `delimiter`."
            )
        else:
            yield number, cells + [""] * (width - len(cells))


def skip_note(what: str, numbers: Sequence[int], unit: str) -> str:
    listed = ", ".join(map(str, numbers[:5])) + (", …" if len(numbers) > 5 else "")
    plural = "s" if len(numbers) > 1 else ""
    return f"Skipped {len(numbers)} {what} row{plural} ({unit}{plural} {listed})."


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _first_line(filled: Sequence[Line], name: str, header: Header) -> int:
    """Index of the first line that is no title: titles fill fewer cells than the table's rows do."""
    if isinstance(header, int) and not isinstance(header, bool):
        for index, (number, _) in enumerate(filled):
            if number == header:
                return index
        raise DataError(f"{name} has nothing on line {header}. Set `header` to the line of the column names.")
    counts = Counter(_count_filled(cells) for _, cells in filled[:_LOOK_AHEAD])
    usual = max(counts, key=lambda count: (counts[count] * (count > 1), count))
    if counts[1] > 2 * counts[usual] + 10:
        usual = 1
    if header not in (None, True):
        return 0 if usual == 1 else _first_of_data([cells for _, cells in filled])
    for index, (_, cells) in enumerate(filled):
        unnamed_index = not cells[0] and (usual > 2 or len(cells) == 2)  # as pandas and R write it
        is_comment = cells[0].startswith("# ") and len(cells) != len(filled[-1][1])
        if _count_filled(cells) + unnamed_index >= usual and not is_comment:
            return index
    return 0


def _first_of_data(rows: Sequence[Sequence[str]]) -> int:
    """Without a header, only a lone first cell can be a title, and only if no later row has its shape."""
    full = next(index for index, cells in enumerate(rows) if any(cells[1:]))
    lone = {len(cells) for cells in rows[full:] if not any(cells[1:])}
    return next((index for index, cells in enumerate(rows[:full]) if len(cells) in lone), full)


def _line_that_names(used: Collection[str], lines: Sequence[Line]) -> int:
    """A header with unnamed columns looks like a title, but it holds the names that were asked for."""
    keys = set(map(column_key, used))
    found = [len(keys.intersection(map(column_key, cells))) for _, cells in lines]
    return max(range(len(lines)), key=lambda index: (found[index], index))


def _begin_with_row_names(body: Sequence[Line], width: int) -> bool:
    """R's write.table begins each row with a name of its own, and gives that column no heading."""
    return (
        all(len(cells) == width + 1 for _, cells in body)
        and any(cells[-1] for _, cells in body)
        and len({cells[0] for _, cells in body}) == len(body)
    )


def _names_and_body(lines: Sequence[Line], where: str, header: Header) -> tuple[list[str], Sequence[Line]]:
    first = lines[0][1]
    if header is False:
        return [f"column{index}" for index in range(1, len(first) + 1)], lines
    if isinstance(header, Sequence):
        return list(header), lines
    if header is None and all(parse_number(cell) is not None for cell in first if cell):
        raise DataError(
            f"{where} holds numbers where column names should be. "
            "Add a line of names, or give them with `header`."
        )
    return first, lines[1:]


def without_total(table: Table, used: Iterable[str]) -> Table:
    """Drop a last row of totals, or refuse one that could be data. An empty `used` means every column."""
    if not _ends_in_total(table.rows):
        return table
    *above, last = table.rows
    keys = set(map(column_key, used))
    columns = [column for column in table.columns if column_key(column) in keys or not keys]
    if any(_breaks_pattern(str(last[column]), [str(row[column]) for row in above]) for column in columns):
        note = skip_note("total", [last.number], table.unit)
        return replace(table, rows=tuple(above), notes=(*table.notes, note))
    raise DataError(
        f"{table.where(last)} is labelled and adds up like a total, but could be data. If it is a total, "
        "remove it. If it is data, move it up, so that it is not the last row."
    )


def _ends_in_total(rows: Sequence[Row]) -> bool:
    """Whether the last row calls itself a total or a mean, and its numbers bear that out."""
    last = {column: str(cell) for column, cell in rows[-1].cells.items() if cell} if len(rows) > 2 else {}
    if not last or not _TOTAL.fullmatch(next(iter(last.values()))):
        return False
    *others, _ = rows
    for (column, cell), mark in product(last.items(), ".,"):
        above = [value for row in others if (value := parse_number(str(row[column]), mark)) is not None]
        stated = parse_number(cell, mark)
        summaries = (sum(above), sum(above) / len(above)) if len(set(above)) > 1 else ()
        if stated and any(math.isclose(stated, summary, rel_tol=0.01) for summary in summaries):
            return True
    return False


def _breaks_pattern(cell: str, above: Sequence[str]) -> bool:
    """A blank under filled cells, or a count or a share under nothing but yes and no."""

    def is_binary(text: str) -> bool:
        return truth_value(text) is not None or parse_number(text.replace(",", ".")) in (0, 1)

    if not cell:
        return all(above)
    return not is_binary(cell) and any(above) and all(is_binary(text) for text in above if text)
