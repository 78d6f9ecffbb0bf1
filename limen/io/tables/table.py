"""A table whose cells are text until a caller says what a column means."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, cast

from limen._util.booleans import are_truth_words, truth_value
from limen.errors import DataError, suggest
from limen.io.tables.values import as_name, decimal_marks_shown, is_missing, parse_numbers

if TYPE_CHECKING:
    import pandas as pd

Cell = str | tuple[str, ...]  # a tuple is a list of values, as JSON and Parquet can hold

_BATCH_ROWS = 256  # larger batches are slower: they keep the garbage collector busy
_UNPACKED_BATCHES = 16  # so that a short table does not import Arrow


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # where it starts in its file, counted in the table's `unit`
    cells: Mapping[str, Cell]
    own_spellings: Mapping[str, str] | None = None  # of columns whose key this record writes in another way

    def __getitem__(self, column: str) -> Cell:
        return self.cells.get(column, "")


class _Column(Sequence[str]):
    """Cells in batches. Those of plain text become Arrow arrays, which are small and quick to parse."""

    def __init__(self) -> None:
        self._batches: list[Any] = []

    def add(self, cells: tuple[str, ...]) -> None:
        if len(self._batches) >= _UNPACKED_BATCHES and set(map(type, cells)) == {str}:
            import pyarrow as pa

            cells = pa.array(cells, pa.large_string())
        self._batches.append(cells)

    def __arrow_array__(self, type: Any = None) -> Any:
        import pyarrow as pa

        return pa.concat_arrays([pa.array(batch, pa.large_string()) for batch in self._batches])

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def __getitem__(self, index: Any) -> Any:
        cell = self._batches[index // _BATCH_ROWS][index % _BATCH_ROWS]
        return cell if isinstance(cell, str) else cell.as_py()

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(b if isinstance(b, tuple) else b.to_pylist() for b in self._batches)


class ColumnRows(Sequence[Row]):
    """Rows that are stored by column. A comparison reads only columns, and so never makes a `Row`."""

    def __init__(self, names: Sequence[str], lines: Iterator[tuple[int, list[str]]]) -> None:
        """Each line is a number, and at least as many cells as there are names."""
        self._names, self._columns = names, [_Column() for _ in names]
        self._numbers: list[int] = []
        while batch := list(islice(lines, _BATCH_ROWS)):
            numbers, rows = zip(*batch, strict=True)
            self._numbers += numbers
            for column, cells in zip(self._columns, zip(*rows, strict=False), strict=False):
                column.add(cells)

    def texts(self, name: str) -> Sequence[str]:
        return self._columns[self._names.index(name)]

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        return self._row(self._numbers[place], *(column[place] for column in self._columns))

    def __iter__(self) -> Iterator[Row]:
        return map(self._row, self._numbers, *self._columns)

    def _row(self, number: int, *cells: str) -> Row:
        return Row(number, dict(zip(self._names, cells, strict=True)))


def column_key(name: str) -> str:
    """What is left of a column's name when case, spaces, hyphens and underscores do not count."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", as_name(name)).casefold()


@dataclass(frozen=True)
class Table:
    """Rows of named cells, and the ways to read a column as numbers, outcomes or categories."""

    name: str  # of the file, for messages
    columns: tuple[str, ...]
    rows: Sequence[Row]
    notes: tuple[str, ...] = ()  # what was skipped or assumed
    unit: str = "line"
    decimal: str | None = None  # as declared
    delimiter: str | None = None
    is_plain_text: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, row: Row) -> str:
        return f"{self.name}, {self.unit} {row.number}"

    def with_rows(self, rows: Sequence[Row], more_columns: Sequence[str] = ()) -> "Table":
        added = (column for column in more_columns if column not in self.columns)
        return replace(self, rows=tuple(rows), columns=(*self.columns, *added))

    def column(self, name: str) -> str:
        """The file's own spelling of a column."""
        found = [column for column in self.columns if column == name] or [
            column for column in self.columns if column_key(column) == column_key(name)
        ]
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns called {name!r}. Rename all but one.")
        if not found:
            advice = suggest(name, (column[:60] for column in self.columns))
            if self.unit != "record" and not get_close_matches(name, self.columns):
                advice += " If those are not its column names, set `header` or `delimiter`."
            raise DataError(f"{self.name} has no column {name!r}. {advice}")
        return found[0]

    def text(self, row: Row, column: str) -> str:
        """One cell, which must not be a list of several values."""
        cell = row[column]
        if isinstance(cell, tuple) and len(cell) == 1:
            return cell[0]
        if isinstance(cell, tuple):
            raise DataError(
                f"{self.where(row)}: column {column!r} holds a list where one value is needed. "
                "Name another column, or save the value in a column of its own."
            )
        return cell

    def texts(self, name: str) -> list[str]:
        return list(self._texts(name))

    def _texts(self, name: str) -> Sequence[str]:
        column = self.column(name)
        if isinstance(self.rows, ColumnRows):
            return self.rows.texts(column)
        return [self.text(row, column) for row in self.rows]

    def numbers(self, name: str) -> list[float]:
        """A column of numbers, NaN where one is missing."""
        return self._numbers(name, self._texts(name))

    def labels(self, name: str, fix: str = "Write 1/0, yes/no, true/false or a number.") -> list[float]:
        """A column of outcomes: yes/no, true/false or numbers. `fix` ends the error about any other value."""
        texts = self._texts(name)
        parsed = zip(map(cache(truth_value), texts), self._parse(name, texts), strict=True)
        values = [number if truth is None else truth for truth, number in parsed]
        return self._require(name, values, "an outcome", fix)

    def numbers_or_categories(self, name: str) -> list[float] | list[str | None]:
        """Numbers if all values are. Numbers with a few strays are refused, as they are likely typos."""
        texts = self._texts(name)
        values = self._parse(name, texts)
        strays = values.count(None)
        numbers = sum(value is not None and not math.isnan(value) for value in values)
        if numbers and (strays <= 1 or strays <= numbers / 4):
            fix = "Correct it; or, if these are categories, write all of them with a letter in front."
            return self._require(name, values, "a number, unlike the rest of the column", fix)
        if not numbers and all(text.casefold() in ("true", "false", "") for text in texts):
            texts = [text.casefold() for text in texts]  # each format spells booleans its own way
        return _names(texts)

    def to_frame(
        self,
        *,
        outcome: str | None,
        numeric: Sequence[str] = (),
        either: Sequence[str] = (),
        text: Sequence[str] = (),
    ) -> "pd.DataFrame":
        """The named columns, typed by their role and spelt as the caller spelt them."""
        import pandas as pd

        asked: dict[str, str] = {}
        for name in (*filter(None, [outcome]), *numeric, *either, *text):
            if (other := asked.setdefault(self.column(name), name)) != name:
                raise DataError(f"{other!r} and {name!r} are the same column of {self.name}. Name it once.")
        readers: list[tuple[Sequence[str], Callable[[str], Sequence[object]]]] = [
            ([outcome] if outcome else [], self.labels),
            (numeric, self._numbers_or_flags),
            (either, self.numbers_or_categories),
            (text, lambda name: _names(self.texts(name))),
        ]
        data: dict[str, pd.Series] = {}
        for names, read in readers:
            data |= {name: pd.Series(read(name)) for name in names if name not in data}
        return pd.DataFrame(data)

    def _numbers_or_flags(self, name: str) -> list[float]:
        texts = self._texts(name)
        is_flags = are_truth_words(text for text in texts if not is_missing(text))
        return self.labels(name) if is_flags else self._numbers(name, texts)

    def _numbers(self, name: str, texts: Sequence[str]) -> list[float]:
        fix = "Correct it, or leave the cell blank."
        return self._require(name, self._parse(name, texts), "a number", fix)

    def _require(self, name: str, values: list[float | None], what: str, fix: str) -> list[float]:
        column = self.column(name)
        if None in values:
            row = self.rows[values.index(None)]
            raise DataError(
                f"{self.where(row)}: {row[column][:60]!r} in column {column!r} is not {what}. {fix}"
            )
        return cast(list[float], values)

    def _parse(self, name: str, texts: Sequence[str]) -> list[float | None]:
        """Each value under the column's decimal mark; None where it is no number."""
        if self.decimal:
            return parse_numbers(texts, self.decimal)
        point = parse_numbers(texts, ".")
        if None not in point and "." in decimal_marks_shown(islice(texts, 100)):
            return point  # the usual case, settled without a second reading
        if not re.search("[.,]", "".join(texts)):
            return point
        comma = parse_numbers(texts, ",")
        if point.count(None) != comma.count(None):
            return min(point, comma, key=lambda values: values.count(None))
        for index, (text, a, b) in enumerate(zip(texts, point, comma, strict=True)):
            if a is not None and b is not None and a != b and not is_missing(text):
                return point if self._mark_of_ambiguous(index, name, text) == "." else comma
        return point

    def _mark_of_ambiguous(self, index: int, name: str, text: str) -> str:
        """1,234 and 1.234 each have two readings. Take the mark as decimal only if the file agrees."""
        mark = "," if "," in text else "."
        usual = mark == "." and self.delimiter != ";"
        if (usual and (self.delimiter == "," or not self._marks_shown)) or self._marks_shown == {mark}:
            return mark
        raise DataError(
            f"{self.where(self.rows[index])}: in {text!r} (column {name!r}), {mark!r} could mark decimals "
            "or thousands. Set `decimal` to '.' or ','."
        )

    @cached_property
    def _marks_shown(self) -> set[str]:
        cells = (cell for row in self.rows for cell in row.cells.values())
        return decimal_marks_shown(cell for cell in cells if isinstance(cell, str))


def _names(texts: Sequence[str]) -> list[str | None]:
    names = {text: as_name(text) or None for text in set(texts)}
    return [names[text] for text in texts]
