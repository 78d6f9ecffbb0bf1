"""The two doors of every record: versioned and sealed on its way out, checked on its way in."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from limen.errors import StorageError
from limen.storage import jsonable, sealed
from limen.study.record.types import Sealed
from limen.version import METHOD_VERSION

Record = TypeVar("Record", bound=Sealed)


class MalformedRecordError(StorageError):
    """A file is JSON of a known version, but not what LIMEN writes."""


def seal(record: Record, format_version: int) -> Record:
    """The record as strict JSON data, with its versions and its digest."""
    versions = {"format_version": format_version, "method_version": METHOD_VERSION}
    return cast(Record, sealed(jsonable({**versions, **record})))


def checked(saved: Mapping[str, Any], shape: type[Record], source: object) -> Record:
    """`saved` itself, unknown keys and all, so that its digest still holds."""
    try:
        TypeAdapter(shape).validate_python(saved, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise MalformedRecordError(
            f"{source} is not as LIMEN wrote it, at {'.'.join(map(str, first['loc']))}: {first['msg']}. "
            "Restore it from a copy."
        ) from error
    return cast(Record, saved)


def method_of(record: Sealed) -> int:
    """The version of the statistical method behind results or a lock. The first release stated none."""
    return record.get("method_version", 1)
