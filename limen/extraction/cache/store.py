"""Look-ups and writes in one folder of the cache. Shards never change, so processes need no locks."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from limen.errors import LimenWarning, StorageError
from limen.extraction.cache import shards
from limen.extraction.cache.entries import Entry
from limen.records import Array, ModelIdentity
from limen.storage import digest

_SECONDS_PER_SHARD = 1.0
_BYTES_PER_SHARD = 64 * 2**20
T = TypeVar("T")


class _Store(ABC, Generic[T]):
    """The entries that share `settings`. With no `cache_dir` it finds and keeps nothing."""

    def __init__(
        self,
        cache_dir: Path | None,
        model: ModelIdentity,
        settings: Mapping[str, Any],
        version: int | None = None,
    ) -> None:
        name = digest({**settings, "format_version": version or shards.FORMAT_VERSION})[:32]
        self._folder = None if cache_dir is None else cache_dir / shards.ROOT / name
        self._model = model
        self._pending: dict[str, T] = {}
        self._pending_bytes = 0
        self._last_write = float("-inf")

    def read(self, keys: Collection[str], *, repair: bool = True) -> Iterator[tuple[str, T]]:
        """Each of `keys` that a sound shard holds, once. `repair` removes damaged shards, with a warning."""
        wanted = set(keys)
        for path in shards.shards_in(self._folder) if self._folder and wanted else ():
            found: list[tuple[str, T]] = []
            with _reading(path, repair):
                held = shards.read_index(path)["keys"]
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
        return shards.read_entries(path)

    def _save(self, folder: Path, entries: Mapping[str, Entry]) -> None:
        shards.write_shard(folder, self._model, entries)

    def _bytes(self, entry: Entry) -> int:
        return sum(rows.nbytes for rows in entry.rows.values())


class ArrayStore(_Store[Array]):
    """Its entries are arrays of one shape."""

    def _load(self, path: Path) -> list[Array]:
        return list(shards.read_arrays(path)["values"])

    def _save(self, folder: Path, entries: Mapping[str, Array]) -> None:
        shards.write_arrays(folder, self._model, list(entries), {"values": np.stack(list(entries.values()))})

    def _bytes(self, entry: Array) -> int:
        return entry.nbytes


@contextmanager
def _reading(path: Path, repair: bool) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # another process pruned or repaired it
    except shards.DamagedShard:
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
