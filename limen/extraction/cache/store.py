"""Look-ups and writes in one folder of the cache.

A shard is an immutable safetensors file, named after its own checksums, so processes need no locks.
"""

import hashlib
import json
import re
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from safetensors.numpy import load, save

from limen._util.storage import digest, write_atomically
from limen.errors import LimenWarning, StorageError
from limen.extraction.cache.entries import Entry
from limen.records import Array, ModelIdentity

FORMAT_VERSION = 3
ROOT = "trajectories"
FOLDER_NAME = re.compile(r"[0-9a-f]{32}")
# The header has a checksum of its own, so that a look-up can trust it without reading the arrays.
SHARD_NAME = re.compile(r"(?P<header>[0-9a-f]{16})-(?P<file>[0-9a-f]{32})\.safetensors")
_WHOLE = "whole."
_SIZE_BYTES = 8
_LARGEST_HEADER = 100_000_000  # safetensors' own limit
_DETAILS = ("text", "prompt_tokens", "truncated_tokens", "hit_token_limit", "device", "answer", "precision")

_SECONDS_PER_SHARD = 1.0
_BYTES_PER_SHARD = 64 * 2**20
T = TypeVar("T")


class DamagedShard(Exception):
    """A shard's bytes are not those that its name vouches for."""


def write_shard(folder: Path, model: ModelIdentity, entries: Mapping[str, Entry]) -> None:
    values = list(entries.values())
    arrays = {name: np.concatenate([entry.rows[name] for entry in values]) for name in values[0].rows}
    arrays["lengths"] = np.array([len(entry.rows["token_id"]) for entry in values], np.int32)
    arrays["mean_path"] = np.stack([entry.mean_path for entry in values])
    arrays |= {_WHOLE + name: np.stack([entry.whole[name] for entry in values]) for name in values[0].whole}
    details = json.dumps([[getattr(entry, name) for name in _DETAILS] for entry in values])
    arrays["details"] = np.frombuffer(details.encode(), np.uint8)
    write_arrays(folder, model, list(entries), arrays)


def write_arrays(folder: Path, model: ModelIdentity, keys: list[str], arrays: dict[str, Array]) -> None:
    index = {
        "format_version": FORMAT_VERSION,
        "model": model.name,
        "revision": model.revision,
        "keys": keys,
    }
    content = save(arrays, metadata={"limen": json.dumps(index)})
    header = content[_SIZE_BYTES : _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES], "little")]
    write_atomically(folder / f"{_checksum(header)[:16]}-{_checksum(content)[:32]}.safetensors", content)


def read_index(path: Path) -> dict[str, Any]:
    """The shard's format version, model, revision and keys."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(_SIZE_BYTES), "little")
        header = file.read(size) if size <= _LARGEST_HEADER else b""
    _verify(path, "header", _checksum(header))
    return json.loads(json.loads(header)["__metadata__"]["limen"])


def verify_shard(path: Path) -> None:
    with path.open("rb") as file:
        _verify(path, "file", hashlib.file_digest(file, "sha256").hexdigest())


def read_arrays(path: Path) -> dict[str, Array]:
    content = path.read_bytes()
    _verify(path, "file", _checksum(content))
    return load(content)


def read_entries(path: Path) -> list[Entry]:
    """The shard's entries, in the order of its keys. Version 1 has no reasoning, answer or precision."""
    arrays = read_arrays(path)
    details, lengths, means = (arrays.pop(name) for name in ("details", "lengths", "mean_path"))
    whole = {name.removeprefix(_WHOLE): arrays.pop(name) for name in list(arrays) if name.startswith(_WHOLE)}
    arrays.setdefault("is_reasoning", np.zeros(lengths.sum(), bool))
    return [
        Entry(
            **dict(zip(_DETAILS, detail, strict=False)),
            mean_path=mean,
            rows={name: column[end - length : end] for name, column in arrays.items()},
            whole={name: column[number] for name, column in whole.items()},
        )
        for number, (detail, mean, length, end) in enumerate(
            zip(json.loads(details.tobytes()), means, lengths, np.cumsum(lengths), strict=True)
        )
    ]


def shards_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.safetensors") if SHARD_NAME.fullmatch(path.name))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _verify(path: Path, part: str, checksum: str) -> None:
    name = SHARD_NAME.fullmatch(path.name)
    if name is None or not checksum.startswith(name[part]):
        raise DamagedShard(path)


class _Store(ABC, Generic[T]):
    """The entries that share `settings`. With no `cache_dir` it finds and keeps nothing."""

    def __init__(
        self,
        cache_dir: Path | None,
        model: ModelIdentity,
        settings: Mapping[str, Any],
        version: int | None = None,
    ) -> None:
        name = digest({**settings, "format_version": version or FORMAT_VERSION})[:32]
        self._folder = None if cache_dir is None else cache_dir / ROOT / name
        self._model = model
        self._pending: dict[str, T] = {}
        self._pending_bytes = 0
        self._last_write = float("-inf")

    def read(self, keys: Collection[str], *, repair: bool = True) -> Iterator[tuple[str, T]]:
        """Each of `keys` that a sound shard holds, once. `repair` removes damaged shards, with a warning."""
        wanted = set(keys)
        for path in shards_in(self._folder) if self._folder and wanted else ():
            found: list[tuple[str, T]] = []
            with _reading(path, repair):
                held = read_index(path)["keys"]
                if not wanted.isdisjoint(held):
                    pairs = zip(held, self._load(path), strict=True)
                    found = [(key, entry) for key, entry in pairs if key in wanted]
            wanted.difference_update(key for key, _ in found)
            yield from found

    def prepare(self) -> None:
        """Fail on a folder that cannot be made now, not after the model has run."""
        if self._folder is not None:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StorageError(
                    f"Could not write to the cache at {self._folder}: {error.strerror}. "
                    "Free some space or choose a writable cache_dir."
                ) from error

    def add(self, entries: Mapping[str, T]) -> None:
        """Keep a batch. Quick batches are gathered, or a fast device would write thousands of files."""
        if self._folder is None:
            return
        self._pending.update(entries)
        self._pending_bytes += sum(map(self._bytes, entries.values()))
        if time.monotonic() - self._last_write > _SECONDS_PER_SHARD or self._pending_bytes > _BYTES_PER_SHARD:
            self.flush()

    def flush(self) -> None:
        entries, self._pending, self._pending_bytes = self._pending, {}, 0
        if entries and self._folder is not None:
            self._save(self._folder, entries)
            self._last_write = time.monotonic()

    @abstractmethod
    def _load(self, path: Path) -> list[T]: ...

    @abstractmethod
    def _save(self, folder: Path, entries: Mapping[str, T]) -> None: ...

    @abstractmethod
    def _bytes(self, entry: T) -> int: ...


class EntryStore(_Store[Entry]):
    def _load(self, path: Path) -> list[Entry]:
        return read_entries(path)

    def _save(self, folder: Path, entries: Mapping[str, Entry]) -> None:
        write_shard(folder, self._model, entries)

    def _bytes(self, entry: Entry) -> int:
        return sum(rows.nbytes for rows in entry.rows.values())


class ArrayStore(_Store[Array]):
    """Its entries are arrays of one shape."""

    def _load(self, path: Path) -> list[Array]:
        return list(read_arrays(path)["values"])

    def _save(self, folder: Path, entries: Mapping[str, Array]) -> None:
        write_arrays(folder, self._model, list(entries), {"values": np.stack(list(entries.values()))})

    def _bytes(self, entry: Array) -> int:
        return entry.nbytes


@contextmanager
def _reading(path: Path, repair: bool) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # another process pruned or repaired it
    except DamagedShard:
        if repair:
            warnings.warn(
                f"The cache file {path} is damaged: its checksum does not match. Its entries are recomputed.",
                LimenWarning,
                stacklevel=2,
            )
            with suppress(OSError):
                path.unlink()
    except OSError as error:
        raise StorageError(
            f"Could not read the cache file {path}: {error.strerror}. "
            "Check its permissions, or choose another cache_dir."
        ) from error
