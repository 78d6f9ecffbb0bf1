"""Find a family's table: on disk, behind a pinned URL, or on the Hugging Face hub."""

import glob
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from limen._util.storage import atomic_path, default_cache_dir, file_digest
from limen.errors import ConfigError, DataError, LimenWarning, suggest
from limen.io.tables import Table, read_table
from limen.io.tables.files import MAX_CELLS, MAX_FILE_BYTES, MAX_UNPACKED_BYTES, check_size
from limen.io.tables.records import table_from_records
from limen.io.tables.values import ClassNumber, Unlabelled, with_display
from limen.prompts.spec import DatasetSpec, FileSpec

_TIMEOUT_SECONDS = 60


def read_file(
    spec: FileSpec,
    folder: Path,
    data_dir: Path | None,
    used: Sequence[str],
    format: str | None = None,
    verbatim: bool = False,
) -> Table:
    if spec.url is not None and spec.sha256 is not None:
        path = _pinned_file(spec.url, spec.sha256, spec.file_name or "data", data_dir)
    else:
        path = find_local(str(spec.path), folder, data_dir)
        if spec.sha256 is not None and (found := file_digest(path)) != spec.sha256:
            raise DataError(f"{path} has sha256 {found}, not {spec.sha256}. Restore it, or update `sha256`.")
    options = spec.model_dump(include={"encoding", "delimiter", "header", "sheet", "records", "decimal"})
    table = read_table(path, format=spec.format or format, used=used, verbatim=verbatim, **options)
    for note in table.notes:
        warnings.warn(f"{table.name}: {note}", LimenWarning, stacklevel=2)
    return table


def find_local(given: str, folder: Path, data_dir: Path | None, *, folders: bool = False) -> Path:
    relative = Path(given).expanduser()
    tried = list(dict.fromkeys(base / relative for base in (folder, data_dir) if base is not None))
    for path in tried:
        if path.is_file() or (folders and path.is_dir()):
            return path
    beside = sorted({other.name for path in tried for other in path.parent.glob("*.*")})
    advice = suggest(relative.name, beside) if beside else "Paths resolve from the study file's folder."
    raise DataError(f"No file at {' or '.join(map(str, tried))}. {advice}")


def _pinned_file(url: str, sha256: str, name: str, data_dir: Path | None) -> Path:
    """A file with this digest from the data folder or the cache, or else a new download."""
    cached = default_cache_dir() / "downloads" / sha256 / name
    nearby = sorted(data_dir.rglob(glob.escape(name))) if data_dir is not None else []
    for path in (*nearby, cached):
        if path.is_file() and file_digest(path) == sha256:
            return path
    with atomic_path(cached) as scratch:
        scratch.write_bytes(_download(url, name, has_namesake=bool(nearby)))
        if (found := file_digest(scratch)) != sha256:
            raise DataError(
                f"{url} has sha256 {found}, not {sha256}. "
                "Point `url` at a fixed version of the file, or update `sha256` if the change is expected."
            )
    return cached


def _download(url: str, name: str, *, has_namesake: bool) -> bytes:
    import http.client
    import urllib.request

    # Redirects are followed wherever they lead: the digest, not the route, vouches for the bytes.
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply:
            promised = reply.length or 0
            check_size(url, promised, MAX_FILE_BYTES, "bytes")
            data: bytes = reply.read(MAX_FILE_BYTES + 1)
            if len(data) < promised:
                raise http.client.IncompleteRead(data)
    except (http.client.IncompleteRead, ConnectionResetError) as error:
        raise DataError(
            f"The download of {url} was cut off before its end. Try again, or put {name} in the data folder."
        ) from error
    except (OSError, http.client.HTTPException, UnicodeError) as error:
        namesake = f" The {name} that is there now has another sha256." if has_namesake else ""
        raise DataError(
            f"Could not download {url}: {error}. "
            f"Check the address and the network, or put {name} in the data folder.{namesake}"
        ) from error
    check_size(url, len(data), MAX_FILE_BYTES, "bytes or more")
    return data


def read_dataset(spec: DatasetSpec) -> Table:
    try:
        import datasets
    except ImportError as error:
        raise ConfigError(
            "Reading a Hugging Face data set needs LIMEN's `datasets` extra. Run `pip install datasets`."
        ) from error
    name = f"data set {spec.id} ({spec.split})"
    try:
        data = datasets.load_dataset(spec.id, spec.config, split=spec.split, revision=spec.revision)
    except Exception as error:  # the library has no common base for its errors
        raise DataError(
            f"Could not load {name}: {error} Check `id`, `config` and `split`, and your access to the hub."
        ) from error
    check_size(name, len(data) * len(data.column_names), MAX_CELLS, "cells")
    check_size(name, data.data.nbytes, MAX_UNPACKED_BYTES, "bytes")
    records = (_with_class_names(record, data.features) for record in data.to_list())
    return table_from_records(enumerate(records, 1), name, "record")


def _with_class_names(value: Any, feature: Any) -> Any:
    """A ClassLabel is stored as a number, and as -1 where a test set withholds it."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: _with_class_names(inner, feature.get(key)) for key, inner in value.items()}
    if isinstance(value, list):
        inner = feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)
        return [_with_class_names(entry, inner) for entry in value]
    if isinstance(value, int) and hasattr(feature, "int2str"):
        return Unlabelled() if value < 0 else with_display(str(value), feature.int2str(value), ClassNumber)
    return value
