"""Adding columns to a table, from another table or from .npy files. No row is lost or multiplied."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

import numpy as np

from limen.errors import DataError, suggest
from limen.io.tables.table import Row, Table, column_key
from limen.io.tables.values import as_name
from limen.records import ATTACHED, Array

if TYPE_CHECKING:
    import pandas as pd


_Key = tuple[str, ...]

_SAVE = "Save one array of numbers with numpy.save"
_SHAPES = "[rows], [rows, width] or [rows, layers, width]"


def key_pairs(written: Sequence[str]) -> list[tuple[str, str]]:
    """From "own=theirs", or from the one name that a column has in both tables."""
    return [(each.partition("=")[0], each.rpartition("=")[2]) for each in written]


def joined_rows(
    table: Table,
    needed: Sequence[Row],
    other: Table,
    keys: Sequence[tuple[str, str]],
    option: str = "--on",
    *,
    for_all: bool = False,
) -> Table:
    """`other`, with the one row that belongs to each of `needed`, which are rows of `table`.

    `keys` pairs a column of `table` with its counterpart in `other`, and the user sets them by `option`.
    `for_all` gives a row for each of `table`'s, an empty one where it is neither needed nor there.
    """
    own = [table.column(name) for name, _ in keys]
    try:
        theirs = [other.column(name) for _, name in keys]
    except DataError as error:
        matched = " ".join(f"{name}=COLUMN" for name, _ in keys)
        raise DataError(f"{error} Say which columns to match rows by, as in {option} {matched}.") from error

    def named(key: _Key) -> str:
        return " and ".join(f"{column} {value!r:.60}" for column, value in zip(own, key, strict=True))

    by_key: dict[_Key, Row] = {}
    for row in other.rows:
        if (first := by_key.setdefault(key := _key(other, row, theirs), row)) is not row:
            raise DataError(
                f"{other.where(row)} repeats {named(key)} of {other.unit} {first.number}, so the join would "
                f"multiply rows. Keep one, or match by more columns with {option}."
            )
    wanted = [_key(table, row, own) for row in needed]
    if missing := [key for key in wanted if key not in by_key]:
        raise DataError(
            f"{other.name} has no row for {len(missing):,} of the {len(wanted):,} in {table.name}, such as "
            f"{named(missing[0])}, so the join would lose them. Add those rows, with blanks where there is "
            f"no value, or check {option}."
        )
    every = [_key(table, row, own) for row in table.rows]
    known = set(every)
    if strays := [key for key in by_key if key not in known]:
        raise DataError(
            f"{len(strays):,} row(s) of {other.name} match none of {table.name}, such as {named(strays[0])}, "
            "so the join would lose them. Remove them, or check that both files are of one run."
        )
    return other.with_rows([by_key.get(key, Row(0, {})) for key in (every if for_all else wanted)])


def as_id(text: str) -> str:
    """pandas writes the ids 1 and 2 as 1.0 and 2.0 once their column has had a blank."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", as_name(text))


def _key(table: Table, row: Row, columns: Sequence[str]) -> _Key:
    return tuple(as_id(table.text(row, column)) for column in columns)


def holder(name: str, tables: Sequence[Table], keys: Collection[str]) -> Table:
    """Which of the joined tables has a column. Only a key may be in both."""
    found = [table for table in tables if column_key(name) in map(column_key, table.columns)]
    if len(found) > 1 and column_key(name) not in map(column_key, keys):
        raise DataError(f"{found[0].name} and {found[1].name} both have a column {name!r}. Rename one.")
    if not found and len(tables) > 1:
        advice = suggest(name, (column for table in reversed(tables) for column in table.columns))
        raise DataError(f"Neither {tables[0].name} nor {tables[1].name} has a column {name!r}. {advice}")
    return (found or tables)[0]


def attach_arrays(frame: "pd.DataFrame", files: Mapping[str, str | os.PathLike[str]]) -> "pd.DataFrame":
    """Add columns of scores or hidden states to a table, from .npy files.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table. It is not changed.
    files : mapping of str to path
        For each new column, a file written by `numpy.save`. Its nth entry belongs to the nth row of
        `frame`, whatever the index says. The shape [rows] gives a column of scores. [rows, width] and
        [rows, layers, width] give a column of vectors, on which `limen.compare` fits a linear probe.

    Returns
    -------
    pandas.DataFrame
        A copy of `frame` with the new columns. Vectors are mapped from their file, not loaded.
        `limen.compare` takes attached scores to be cross-validated on these rows, unless it is given
        `fitted=`.

    Raises
    ------
    LimenError
        If a name is taken, or a file is not one array of numbers with an entry for each row.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np, pandas as pd, limen
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/probe.npy", [0.9, 0.2])
    ...     table = limen.attach_arrays(pd.DataFrame({"correct": [1, 0]}), {"probe": f"{folder}/probe.npy"})
    >>> table
       correct  probe
    0        1    0.9
    1        0    0.2
    """
    attached = frame.copy(deep=False)
    for name, path in files.items():
        if name in frame.columns:
            raise DataError(f"The table already has a column {name!r}. Attach {path} under another name.")
        attached[name] = as_column(read_array(Path(path), len(frame), "the table"))
    attached.attrs = frame.attrs | {ATTACHED: [*frame.attrs.get(ATTACHED, ()), *files]}
    return attached


def read_array(path: Path, rows: int, table: str) -> Array:
    """Mapped rather than loaded, so that the vectors of many models need not fit in memory together."""
    try:
        with path.expanduser().open("rb") as file:
            start = file.read(6)
        if start != b"\x93NUMPY":
            raise DataError(f"{path} is no .npy file; an npz archive or a pickle is not read here. {_SAVE}.")
        mapped = np.load(path.expanduser(), mmap_mode="r", allow_pickle=False)
        if path.expanduser().stat().st_size > mapped.offset + mapped.nbytes:
            raise DataError(f"{path} goes on after its first array. {_SAVE}, stacked if there are several.")
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise DataError(
            f"{path} is damaged, is cut off or holds Python objects, whose pickles LIMEN never opens "
            f"({error!s:.80}). {_SAVE}."
        ) from error
    array = np.asarray(mapped)
    if array.dtype.kind not in "fiub":
        raise DataError(f"{path} has the type {array.dtype}. {_SAVE}, such as float32.")
    if not 1 <= array.ndim <= 3 or 0 in array.shape[1:]:
        raise DataError(f"{path} has the shape {list(array.shape)}. Save it as {_SHAPES}.")
    if len(array) != rows:
        raise DataError(
            f"{path} has {len(array):,} rows (its shape is {list(array.shape)}), and {table} has {rows:,}. "
            f"They are matched by their order: save one entry for each row, as {_SHAPES}."
        )
    return array.reshape(rows).astype(float) if array.size == rows else array


def as_column(array: Array) -> Array | list[Array]:
    """In the form that pandas takes: numbers, or an array for each row."""
    return array if array.ndim == 1 else list(array)
