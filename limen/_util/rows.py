"""Arrays with a row for each token, which may be larger than memory: kept in a file, and read in blocks."""

import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from limen.errors import StorageError

_VALUES_PER_BLOCK = 2**20
_MOST_BYTES_IN_MEMORY = 2**22


class RowFile:
    """Rows of one shape and type, which go to a file once they are many."""

    def __init__(self, file: IO[bytes], like: NDArray[Any]) -> None:
        self._file, self._shape, self._dtype = file, like.shape[1:], like.dtype
        self._rows, self._row_bytes = 0, np.empty((1, *self._shape), like.dtype).nbytes

    def append(self, rows: NDArray[Any]) -> int:
        """Returns the number of the first. Unlike writing to a map, this raises if the disk is full."""
        self._file.write(rows.astype(self._dtype, copy=False).tobytes())
        self._rows += len(rows)
        return self._rows - len(rows)

    def read(self, ranges: Iterable[tuple[int, int]]) -> NDArray[Any]:
        """The rows of each range, given by its first row and their number, end to end."""
        content, total = bytearray(), 0
        for first, count in ranges:
            self._file.seek(first * self._row_bytes)
            content += self._file.read(count * self._row_bytes)
            total += count
        return np.ndarray((total, *self._shape), self._dtype, content)

    def whole(self) -> NDArray[Any]:
        """A large array is mapped from the file, which it keeps until it is freed."""
        if self._rows * self._row_bytes <= _MOST_BYTES_IN_MEMORY:
            return self.read([(0, self._rows)])
        descriptor = self._file.fileno()
        self._file.flush()
        return np.ndarray((self._rows, *self._shape), self._dtype, mmap.mmap(descriptor, 0))


@contextmanager
def row_file(like: NDArray[Any], folder: Path | None = None) -> Iterator[RowFile]:
    """A temporary one with no name: in `folder` if that can be written to, and else under TMPDIR."""
    place = str(folder) if folder and os.access(folder, os.W_OK) else tempfile.gettempdir()
    try:
        with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=place) as file:
            yield RowFile(file, like)
    except OSError as error:
        raise StorageError(
            f"Could not keep the tokens' states in {place}: {error.strerror}. Free some space there."
        ) from error


def copied(array: NDArray[Any], rows: slice) -> NDArray[Any]:
    """Some rows. Those of a mapped file would otherwise count as the process's memory from then on."""
    part, owner = array[rows].copy(), array.base
    owner = owner.base if isinstance(owner, np.ndarray) else owner
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
    return part


def blocks(offsets: NDArray[Any], row_size: int) -> Iterator[tuple[int, int]]:
    """Ranges of responses whose rows, of `row_size` values each, take a few megabytes or are one response."""
    firsts = np.unique(offsets[:-1] // max(_VALUES_PER_BLOCK // row_size, 1), return_index=True)[1]
    return pairwise([*firsts.tolist(), len(offsets) - 1])
