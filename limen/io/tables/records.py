"""Records with named fields as a table: from JSON, JSON Lines, Parquet, or any list of mappings."""

import io
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from limen.errors import DataError, suggest
from limen.io.tables.files import (
    MAX_CELLS,
    MAX_FIELD_CHARACTERS,
    MAX_NESTING,
    MAX_ROWS,
    MAX_UNPACKED_BYTES,
    check_size,
    too_deep,
    too_long,
)
from limen.io.tables.grid import skip_note
from limen.io.tables.table import Cell, Row, Table, column_key
from limen.io.tables.values import Unlabelled, to_text

_Parents = tuple[tuple[str, dict[str, Any]], ...]  # from the top: the key of each, and its other fields


def table_from_records(records: Iterable[tuple[int, Any]], name: str, unit: str) -> Table:
    """Nested objects become dotted columns. A key spelt two ways in different records is one column."""
    spellings: dict[str, str] = {}
    usual: dict[str, str] = {}
    columns: dict[str, None] = {}
    rows = []
    for number, record in records:
        where = f"{name}, {unit} {number}"
        if isinstance(record, str):
            record = {"text": record}
        if not isinstance(record, Mapping):
            raise DataError(f'{where} is not an object. Write each record as {{"column": value, …}}.')
        _check_limits(record, where, 1)
        fields = dict(_flatten(record, ""))
        cells: dict[str, Cell] = {}
        own = {}
        for key, cell in fields.items():
            if key not in usual:
                usual[key] = spellings.setdefault(column_key(key), key)
            column = key if usual[key] in fields or usual[key] in cells else usual[key]
            cells[column] = cell
            if column != key:
                own[column] = key
        columns |= dict.fromkeys(cells)
        rows.append(Row(number, cells, own or None))
    return Table(name, tuple(columns), tuple(rows), unit=unit)


def _check_limits(value: Any, where: str, depth: int) -> None:
    if isinstance(value, str):
        if len(value) > MAX_FIELD_CHARACTERS:
            raise too_long(where)
        if not value.isascii() and value.encode("utf-8", "ignore").decode() != value:
            raise DataError(
                f"{where}: text holds half of a \\u escape pair. Restore or remove the character."
            )
    elif isinstance(value, dict | list | tuple):
        if depth > MAX_NESTING:
            raise too_deep(where)
        for inner in value.values() if isinstance(value, dict) else value:
            _check_limits(inner, where, depth + 1)


def _flatten(record: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Cell]]:
    for key, value in record.items():
        column = prefix + str(key).strip()
        if isinstance(value, dict):
            yield from _flatten(value, f"{column}.")
        elif isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
            for inner in dict.fromkeys(inner for entry in value for inner in entry):
                yield f"{column}.{inner}", tuple(to_text(entry.get(inner)) for entry in value)
        elif isinstance(value, list):
            yield column, tuple(map(to_text, value))
        else:
            yield column, to_text(value)


def read_json(text: str, name: str, records: str | None, used: Collection[str] = ()) -> Table:
    """One document or a record a line, told apart by content."""
    documents = list(json_documents(text, name))
    if len(documents) == 1 and (records or not _is_one_record(documents[0][1], used)):
        found = _find_records(documents[0][1], name, records)
        return table_from_records(enumerate(found, 1), name, "record")
    table = table_from_records(_inner_records(documents, name, records), name, "line")
    blank = [number for number, line in enumerate(text.rstrip().split("\n"), 1) if not line.strip()]
    return replace(table, notes=(skip_note("blank", blank, "line"),) if blank else ())


def json_documents(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, with the line on which it begins."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    position, line = 0, 1
    while True:
        while position < len(text) and (text[position].isspace() or text[position] == "\ufeff"):
            line += text[position] == "\n"
            position += 1
        if position == len(text):
            return
        try:
            document, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            began = f" (in the value that begins on line {line})" if error.lineno != line else ""
            raise DataError(
                f"{name}, line {error.lineno}, character {error.colno}: not valid JSON{began}: {error.msg}. "
                "Check the quotes, commas and brackets there; JSON allows no comments or trailing commas."
            ) from error
        except RecursionError as error:
            raise too_deep(f"{name}, line {line}") from error
        except ValueError as error:
            raise DataError(f"{name}, from line {line}: {error}. Correct that record.") from error
        yield line, document
        line += text.count("\n", position, end)
        position = end


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) is not value:
            raise ValueError(f"an object has the key {key!r} twice")
    return record


def _is_one_record(document: Any, used: Collection[str]) -> bool:
    """A lone record may hold a list of objects, such as messages. It has the columns that are asked for."""
    if not used or not isinstance(document, dict) or not any(_record_lists(document, "", 1)):
        return False
    return {column_key(name.partition(".")[0]) for name in used} <= set(map(column_key, document))


def _inner_records(outer: Iterable[tuple[int, Any]], name: str, key: str | None) -> Iterable[tuple[int, Any]]:
    """The records under `key` in each numbered record; with no key, those records themselves."""
    if key is None:
        return outer
    return ((number, one) for number, many in outer for one in _find_records(many, name, key))


def _find_records(document: Any, name: str, key: str | None) -> list[Any]:
    """Follow a dotted key, through lists too. A record is given the fields of the objects around it."""
    found: list[tuple[Any, _Parents]] = [(document, ())]
    label = ""
    for step in key.split(".") if key else ():
        owners = [(one, above) for value, above in found for one in _entries(value) if isinstance(one, dict)]
        found = [
            (owner[step], (*above, (label, _inheritable(owner, step, is_file=owner is document))))
            for owner, above in owners
            if owner.get(step) is not None
        ]
        if not found:
            keys = dict.fromkeys(known for owner, _ in owners for known in owner)
            advice = suggest(step, keys) if keys else "Leave `records` out."
            raise DataError(f"{name} has no key {step!r} to take records from. {advice}")
        label = step
    groups = [(_records_in(value, name, key), parents) for value, parents in found]
    return list(_with_parents(groups))


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _inheritable(owner: dict[str, Any], step: str, *, is_file: bool) -> dict[str, Any]:
    """At the top of a file, the other lists and objects are other splits, not facts about these records."""
    return {
        key: value
        for key, value in owner.items()
        if key != step and not (is_file and isinstance(value, dict | list))
    }


def _with_parents(groups: list[tuple[list[Any], _Parents]]) -> Iterator[Any]:
    """A name that is taken further in is reached through its parent's key, as in `paragraphs.id`."""
    own = {key for records, _ in groups for record in records if isinstance(record, dict) for key in record}
    taken = [set(map(column_key, own))]
    for level in reversed(list(zip(*(parents for _, parents in groups), strict=True))):
        taken.append(taken[-1] | set(map(column_key, {key for _, fields in level for key in fields})))
    for records, parents in groups:
        inherited = {
            f"{label or 'parent'}.{key}" if column_key(key) in inner else key: value
            for (label, fields), inner in zip(reversed(parents), taken, strict=False)
            for key, value in fields.items()
        }
        for record in records:
            yield inherited | record if inherited and isinstance(record, dict) else record


def _records_in(document: Any, name: str, key: str | None) -> list[Any]:
    """A list, the one list under a key, one of pandas' layouts, or else a single record."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise DataError(f"{name} holds a single value, not records. Save a list of objects.")
    lists = dict(_record_lists(document, f"{key}." if key else "", 1))
    if len(lists) > 1:
        raise DataError(
            f"{name} has records under several keys. Set `records` to one of: {', '.join(lists)}."
        )
    if lists:
        return next(iter(lists.values()))
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        width = len(document["columns"])
        if all(isinstance(row, list) and len(row) == width for row in document["data"]):
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        indices = dict.fromkeys(index for value in values for index in value)
        if all(index.isdigit() for index in indices):  # pandas' default: a column, then a row number
            return [{column: cells.get(index) for column, cells in document.items()} for index in indices]
        return [{"key": label, **record} for label, record in document.items()]
    return [document]


def _record_lists(document: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
            yield prefix + key, value
        elif isinstance(value, dict) and depth < MAX_NESTING:
            yield from _record_lists(value, f"{prefix}{key}.", depth + 1)


def read_parquet(data: bytes, name: str, records: str | None) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        _check_unpacked_size(data, file.metadata, name)
        classes = _class_names(file.schema_arrow.metadata or {})
        rows = (_with_classes(row, classes) for batch in file.iter_batches(1024) for row in batch.to_pylist())
        return table_from_records(_inner_records(enumerate(rows, 1), name, records), name, "record")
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
