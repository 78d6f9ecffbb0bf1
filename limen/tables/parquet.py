"""Parquet files."""

import io
import json
from collections.abc import Iterator
from typing import Any

from limen.errors import DataError
from limen.tables.limits import MAX_CELLS, MAX_ROWS, MAX_UNPACKED_BYTES, check_size
from limen.tables.nested import inner_records, table_from_records
from limen.tables.table import Table
from limen.tables.values import Unlabelled


def read_parquet(data: bytes, name: str, records: str | None) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        _check_unpacked_size(data, file.metadata, name)
        classes = _class_names(file.schema_arrow.metadata or {})
        rows = (_with_classes(row, classes) for batch in file.iter_batches(1024) for row in batch.to_pylist())
        return table_from_records(inner_records(enumerate(rows, 1), name, records), name, "record")
    except (pyarrow.ArrowException, OSError) as error:
        is_cut = data.startswith(b"PAR1") and not data.endswith(b"PAR1")
        raise DataError(
            f"{name} is not a readable Parquet file ({'it was cut off' if is_cut else error}). "
            "Save or fetch it again."
        ) from error


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """The names of each ClassLabel column's classes, where the `datasets` library wrote the file."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(feature["names"])
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def _with_classes(row: dict[str, Any], classes: dict[str, list[str]]) -> dict[str, Any]:
    """The number stays as the file has it, and the name gets a column beside it."""
    for column, names in classes.items():
        if (number := row.get(column)) == -1:
            row[column] = row[f"{column}.name"] = Unlabelled()
        elif isinstance(number, int) and 0 <= number < len(names):
            row[f"{column}.name"] = names[number]
    return row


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
