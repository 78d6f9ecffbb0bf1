"""Long delimited files with nothing to repair, read a column at a time.

Making an object of every row takes most of the time of reading, and a comparison needs only columns.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

from limen.errors import DataError
from limen.io.tables.delimited import DELIMITERS
from limen.io.tables.files import MAX_FIELD_CHARACTERS
from limen.io.tables.grid import LOOK_AHEAD, TOTAL, table_from_grid
from limen.io.tables.table import ColumnRows, Row, Table

FEWEST_LINES = 10_000  # fewer are read before Arrow is imported
_CELLS_AT_A_TIME = 4096  # so that a reader which stops at the first cells is spared the rest


class _ArrowTexts(Sequence[str]):
    """A column that Arrow can parse as it stands. Python's strings are made only if they are read."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    def __arrow_array__(self, type: Any = None) -> Any:
        return self._cells

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, index: Any) -> Any:
        return _stripped(self._cells[index]) if isinstance(index, slice) else self._texts[index]

    def __iter__(self) -> Iterator[str]:
        parts = (self[start : start + _CELLS_AT_A_TIME] for start in range(0, len(self), _CELLS_AT_A_TIME))
        return chain.from_iterable(parts)

    @cached_property
    def _texts(self) -> list[str]:
        return _stripped(self._cells)


def _stripped(cells: Any) -> list[str]:
    return list(map(str.strip, cells.to_numpy().tolist()))


class _ArrowRows(ColumnRows):
    def __init__(self, columns: Any, read_rows: Callable[[], Sequence[Row]]) -> None:
        self._columns, self._read_rows = columns, read_rows

    def texts(self, column: str) -> Sequence[str]:
        return _ArrowTexts(self._columns[column])

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    @cached_property
    def _rows(self) -> Sequence[Row]:
        return self._read_rows()


def regular_table(
    text: str, name: str, delimiter: str, used: Collection[str], read_rows: Callable[[], Sequence[Row]]
) -> Table | None:
    """None unless the file is a line of names, then nothing but full rows of data."""
    if delimiter not in DELIMITERS or text.count("\n") < FEWEST_LINES or re.match('\ufeff|"?sep=', text):
        return None
    grid = _split(text, delimiter)
    if grid is None or _has_odd_row(grid):
        return None
    # These lines decide which one is the header.
    ends = [*grid[:LOOK_AHEAD].to_pylist(), *grid[LOOK_AHEAD:][-1:].to_pylist()]
    lines = [(number, list(cells.values())) for number, cells in enumerate(ends, 1)]
    try:
        sample = table_from_grid(lines, name, None, used)
    except DataError:
        return None
    if sample.notes or any(TOTAL.fullmatch(cell.strip()) for cell in lines[-1][1]):
        return None
    rows = _ArrowRows(grid[1:].rename_columns(list(sample.columns)), read_rows)
    return replace(sample, rows=rows, delimiter=delimiter)


def _split(text: str, delimiter: str) -> Any:
    """Every cell as text. None if rows differ in width, or if Arrow might read a quote in its own way."""
    import pyarrow as pa
    from pyarrow import compute, csv

    data = text.rstrip("\n").encode(errors="surrogatepass")
    inside = '[^"\n]' if delimiter == "\t" else '[^"]'  # many TSV writers mean nothing by a quote
    field = f'(?:[^"\n{delimiter}]*|"(?:{inside}|"")*")'
    well_quoted = rf"\A{field}(?:[\n{delimiter}]{field})*\z"
    if b'"' in data and not compute.match_substring_regex(pa.scalar(data), well_quoted).as_py():
        return None
    names = [str(index) for index in range(text.count(delimiter, 0, text.find("\n")) + 1)]
    try:
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None


def _has_odd_row(grid: Any) -> bool:
    """Whether a row may be too long, or one after the first may be blank or repeat the first."""
    from pyarrow import compute

    if any(compute.max(compute.binary_length(cells)).as_py() > MAX_FIELD_CHARACTERS for cells in grid):
        return True
    doubtful = grid[1:]
    for index, column in enumerate(grid):
        cells = doubtful[index]
        is_blank = compute.invert(compute.match_substring_regex(cells, "[!-~]"))
        is_name = compute.match_substring(cells, column[0].as_py().strip())
        doubtful = doubtful.filter(compute.or_(is_blank, is_name))
    return len(doubtful) > 0
