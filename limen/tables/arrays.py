"""Columns that were saved as .npy files, matched to a table's rows by their order."""

import os
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

import numpy as np

from limen.errors import DataError
from limen.records import ATTACHED, Array

if TYPE_CHECKING:
    import pandas as pd

_SAVE = "Save one array of numbers with numpy.save"
_SHAPES = "[rows], [rows, width] or [rows, layers, width]"


def attach_arrays(frame: "pd.DataFrame", files: Mapping[str, str | os.PathLike[str]]) -> "pd.DataFrame":
    """A copy of `frame` with a column for each .npy file, whose nth entry belongs to the frame's nth row.

    An array of [rows] is a column of scores. One of [rows, width] or [rows, layers, width] is a column of
    vectors, which `compare` reads as a probe. Scores count as cross-validated on these rows, unless
    `compare` is given `fitted=`.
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
        if "Python objects" in str(error):
            raise DataError(
                f"{path} holds Python objects, whose pickles LIMEN never opens. {_SAVE}."
            ) from error
        raise DataError(f"{path} is damaged or cut off ({error!s:.80}). Save or copy it again.") from error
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
    return array if array.ndim == 1 else list(array)
