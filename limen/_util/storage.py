"""Atomic writes, digests and versioned JSON: what every stored format shares."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from limen.errors import StorageError

COMPARISONS_FOLDER = "comparisons"  # in the cache


def default_cache_dir() -> Path:
    if chosen := os.environ.get("LIMEN_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "limen"


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `target` only once it is wholly on disk."""
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(
            f"Could not write {target}: {error.strerror or error}. "
            "Free some space or choose a writable folder, then run the same command again."
        ) from error


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Keep other processes out while `target` is read and written again."""
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name.lstrip('.')}.busy")):
            yield
    except OSError as error:
        raise StorageError(
            f"Could not update {target}: {error.strerror}. Make its folder writable."
        ) from error


def write_atomically(target: Path, content: str | bytes) -> None:
    with atomic_path(target) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def jsonable(value: Any) -> Any:
    """Plain JSON data. Non-finite numbers become null, which strict parsers accept."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any) -> str:
    return json.dumps(jsonable(value), indent=1, allow_nan=False) + "\n"


def digest(value: Any) -> str:
    """SHA-256 of JSON data, whatever its key order."""
    canonical = json.dumps(jsonable(value), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def sealed(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record with a `digest` of the rest of it, by which an edit shows."""
    return {**record, "digest": digest(record)}


def is_unedited(record: Mapping[str, Any]) -> bool:
    return record.get("digest") == digest({key: value for key, value in record.items() if key != "digest"})


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(record: Any, source: object, newest: int) -> None:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int) or version < 1:
        raise StorageError(f"{source} has no format_version, so LIMEN did not write it. Check the path.")
    if version > newest:
        raise StorageError(
            f"{source} has format version {version}, and this LIMEN reads up to {newest}. Upgrade LIMEN."
        )


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise StorageError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise StorageError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from error
    check_version(record, path, newest)
    return record
