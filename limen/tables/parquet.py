"""Parquet files."""

import io
from collections.abc import Iterator
from typing import Any

from limen.errors import DataError
from limen.tables.limits import MAX_CELLS, MAX_ROWS, MAX_UNPACKED_BYTES, check_size
from limen.tables.nested import table_from_records
from limen.tables.table import Table


def read_parquet(data: bytes, name: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        _check_unpacked_size(data, file.metadata, name)
        records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
        return table_from_records(enumerate(records, 1), name, "record")
    except (pyarrow.ArrowException, OSError) as error:
        is_cut = data.startswith(b"PAR1") and not data.endswith(b"PAR1")
        raise DataError(
            f"{name} is not a readable Parquet file ({'it was cut off' if is_cut else error}). "
            "Save or fetch it again."
        ) from error


def _check_unpacked_size(data: bytes, about: Any, name: str) -> None:
    """The declared size is that of encoded values, and an encoding stores a repeated text only once."""
    groups = [about.row_group(group) for group in range(about.num_row_groups)]
    columns = [[group.column(index) for group in groups] for index in range(about.num_columns)]
    check_size(name, about.num_rows, MAX_ROWS, "rows")
    check_size(name, sum(chunk.num_values for chunks in columns for chunk in chunks), MAX_CELLS, "cells")
    declared = sum(group.total_byte_size for group in groups)
    check_size(name, declared, MAX_UNPACKED_BYTES, "bytes once unpacked")
    total = 0
    for index, chunks in enumerate(columns):
        for size in _sizes(data, about.schema.column(index), chunks):
            total += size
            check_size(name, total, MAX_UNPACKED_BYTES, "bytes or more once unpacked")


def _sizes(data: bytes, column: Any, chunks: list[Any]) -> Iterator[int]:
    """The bytes of one column, a batch at a time, counted without writing out its repeated texts."""
    import pyarrow.parquet

    if column.physical_type != "BYTE_ARRAY":
        yield max(column.length, 8) * sum(chunk.num_values for chunk in chunks)
        return
    # Texts stored as differences from each other cannot be read as a dictionary; only a few fit at once.
    is_delta = any(encoding.startswith("DELTA") for chunk in chunks for encoding in chunk.encodings)
    file = pyarrow.parquet.ParquetFile(io.BytesIO(data), read_dictionary=None if is_delta else [column.path])
    for batch in file.iter_batches(64 if is_delta else 2**16, columns=[column.path]):
        yield sum(map(_text_bytes, batch.columns))


def _text_bytes(array: Any) -> int:
    import pyarrow
    import pyarrow.compute

    if isinstance(array, pyarrow.ExtensionArray):
        return _text_bytes(array.storage)
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pyarrow.types.is_nested(array.type) else int(array.nbytes)
