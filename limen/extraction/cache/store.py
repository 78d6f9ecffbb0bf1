"""Look-ups and writes in one folder of the cache. Shards never change, so processes need no locks."""

import time
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from limen.errors import LimenWarning, StorageError
from limen.extraction.cache import shards
from limen.extraction.cache.entries import Entry
from limen.records import ModelIdentity
from limen.storage import digest

_SECONDS_PER_SHARD = 1.0
_BYTES_PER_SHARD = 64 * 2**20


class EntryStore:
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
        self._pending: dict[str, Entry] = {}
        self._pending_bytes = 0
        self._last_write = float("-inf")

    def read(self, keys: Collection[str], *, repair: bool = True) -> Iterator[tuple[str, Entry]]:
        """Each of `keys` that a sound shard holds, once. `repair` removes damaged shards, with a warning."""
        wanted = set(keys)
        for path in shards.shards_in(self._folder) if self._folder and wanted else ():
            found: list[tuple[str, Entry]] = []
            with _reading(path, repair):
                held = shards.read_index(path)["keys"]
                if not wanted.isdisjoint(held):
                    pairs = zip(held, shards.read_entries(path), strict=True)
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

    def add(self, entries: Mapping[str, Entry]) -> None:
        """Keep a batch. Quick batches are gathered, or a fast device would write thousands of files."""
        if self._folder is None:
            return
        self._pending.update(entries)
        self._pending_bytes += sum(rows.nbytes for entry in entries.values() for rows in entry.rows.values())
        if time.monotonic() - self._last_write > _SECONDS_PER_SHARD or self._pending_bytes > _BYTES_PER_SHARD:
            self.flush()

    def flush(self) -> None:
        entries, self._pending, self._pending_bytes = self._pending, {}, 0
        if entries and self._folder is not None:
            shards.write_shard(self._folder, self._model, entries)
            self._last_write = time.monotonic()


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
