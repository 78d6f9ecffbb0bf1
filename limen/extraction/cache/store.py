"""Look-ups and writes in one folder of the cache.

A shard is an immutable safetensors file, named after its own checksums, so processes need no locks:

    <cache_dir>/trajectories/<digest of the settings>/<header checksum>-<file checksum>.safetensors

The checksums are the first 16 and 32 hex digits of the SHA-256 of its header and of all its bytes. The format
version is among the folder's settings, so a later version's entries are misses. The header's metadata `limen`
is JSON with `format_version`, `model`, `revision` and `keys`. `Extractor._settings` and `_request_key` say
what goes into a folder's name and into a key. Of a prompt, only that digest and the last token are stored.

A shard has an entry for each key, and a row for each token of an entry. For a model of L blocks it holds:

    lengths             [entries] the rows of each
    details             the bytes of a JSON list, with the `_DETAILS` of each entry
    token_id, input_token_id, top1_token_id, is_sink, is_reasoning
                        [rows] as in `Trajectories`
    baselines           [rows, 4] entropy, margin, top probability and log-probability
    path                [rows, (L + 2)(L + 3) / 2] a lower triangle, row by row: the coordinates of the first
                        state, the L steps and the last state after the final norm
    sizes               [rows, L + 2] the states' norms, in place of `path` where a study reads none
    mean_path           [entries, as `path`] the triangle of a response's mean states
    states              [rows, L + 2, width] only with `keep_states`
    reading.NAME        [rows, ...] only with `readings`, or the next prediction's confidence if the state is
                        "after"
    whole.NAME          [entries, ...] a reading of a whole response; as whole.opening.ARRAY, the row of the
                        prompt's last token
    stretches.NAME.counts, .bounds, .values
                        [entries], [n, 2], [n, ...] what a study keeps of the full states, as `probed`,
                        `segments` or `mean_paths`: each entry's number of stretches, their first and end
                        rows, and their values

A shard of an entailment model has one array, `values`: for each question, the group of each sampled answer.
`limen.results.migrate.cache` says how formats 1 and 2 differ.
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
from limen.records import Array, CacheEntry, ModelIdentity, Stretches
from limen.results.migrate.cache import complete_shard

FORMAT_VERSION = 3
ROOT = "trajectories"
FOLDER_NAME = re.compile(r"[0-9a-f]{32}")
# The header has a checksum of its own, so that a look-up can trust it without reading the arrays.
SHARD_NAME = re.compile(r"(?P<header>[0-9a-f]{16})-(?P<file>[0-9a-f]{32})\.safetensors")
_WHOLE = "whole."
_STRETCHES = "stretches."  # then a name, and ".counts" by entry, ".bounds" or ".values"
_SIZE_BYTES = 8
_LARGEST_HEADER = 100_000_000  # safetensors' own limit
_DETAILS = ("text", "prompt_tokens", "truncated_tokens", "hit_token_limit", "device", "answer", "precision")
_SECONDS_PER_SHARD = 1.0
_BYTES_PER_SHARD = 64 * 2**20
_T = TypeVar("_T")


class DamagedShard(Exception):
    """A shard's bytes do not match the checksums in its name."""


class _Store(ABC, Generic[_T]):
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
        self._pending: dict[str, _T] = {}
        self._pending_bytes = 0
        self._last_write = float("-inf")

    def read(self, keys: Collection[str], *, repair: bool = True) -> Iterator[tuple[str, _T]]:
        """Each of `keys` that a sound shard holds, once. `repair` removes damaged shards, with a warning."""
        wanted = set(keys)
        for path in _shards_in(self._folder) if self._folder and wanted else ():
            found: list[tuple[str, _T]] = []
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

    def add(self, entries: Mapping[str, _T]) -> None:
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
            _write_shard(self._folder, self._model, list(entries), self._arrays(list(entries.values())))
            self._last_write = time.monotonic()

    @abstractmethod
    def _load(self, path: Path) -> list[_T]: ...

    @abstractmethod
    def _arrays(self, entries: list[_T]) -> dict[str, Array]: ...

    @abstractmethod
    def _bytes(self, entry: _T) -> int: ...


class EntryStore(_Store[CacheEntry]):
    """Responses and their rows."""

    def _load(self, path: Path) -> list[CacheEntry]:
        columns = _read_arrays(path)
        text, lengths, means = (columns.pop(name) for name in ("details", "lengths", "mean_path"))
        whole = {name: columns.pop(name) for name in list(columns) if name.startswith(_WHOLE)}
        stretches = _split_stretches(columns)
        details, ends = json.loads(text.tobytes()), np.cumsum(lengths)
        complete_shard(details, columns)
        return [
            CacheEntry(
                **dict(zip(_DETAILS, details[number], strict=True)),
                mean_path=means[number],
                rows={name: column[end - lengths[number] : end] for name, column in columns.items()},
                whole={name.removeprefix(_WHOLE): column[number] for name, column in whole.items()},
                stretches={name: by_entry[number] for name, by_entry in stretches.items()},
            )
            for number, end in enumerate(ends)
        ]

    def _arrays(self, entries: list[CacheEntry]) -> dict[str, Array]:
        first = entries[0]
        arrays = {name: np.concatenate([entry.rows[name] for entry in entries]) for name in first.rows}
        arrays["lengths"] = np.array([len(entry.rows["token_id"]) for entry in entries], np.int32)
        arrays["mean_path"] = np.stack([entry.mean_path for entry in entries])
        arrays |= {_WHOLE + name: np.stack([entry.whole[name] for entry in entries]) for name in first.whole}
        for name in first.stretches:
            own = [entry.stretches[name] for entry in entries]
            arrays[f"{_STRETCHES}{name}.counts"] = np.array([len(each.bounds) for each in own], np.int32)
            arrays[f"{_STRETCHES}{name}.bounds"] = np.concatenate([each.bounds for each in own])
            arrays[f"{_STRETCHES}{name}.values"] = np.concatenate([each.values for each in own])
        details = json.dumps([[getattr(entry, name) for name in _DETAILS] for entry in entries])
        return arrays | {"details": np.frombuffer(details.encode(), np.uint8)}

    def _bytes(self, entry: CacheEntry) -> int:
        arrays = (*entry.rows.values(), *(each.values for each in entry.stretches.values()))
        return sum(each.nbytes for each in arrays)


def _split_stretches(columns: dict[str, Array]) -> dict[str, list[Stretches]]:
    """Takes them out of a shard's arrays, and gives each entry's."""
    found = {}
    for name in {name.rpartition(".")[0] for name in columns if name.startswith(_STRETCHES)}:
        cuts = columns.pop(f"{name}.counts").cumsum()[:-1]
        bounds, values = (np.split(columns.pop(f"{name}.{part}"), cuts) for part in ("bounds", "values"))
        found[name.removeprefix(_STRETCHES)] = list(map(Stretches, bounds, values))
    return found


class ArrayStore(_Store[Array]):
    """Its entries are arrays of one shape."""

    def _load(self, path: Path) -> list[Array]:
        return list(_read_arrays(path)["values"])

    def _arrays(self, entries: list[Array]) -> dict[str, Array]:
        return {"values": np.stack(entries)}

    def _bytes(self, entry: Array) -> int:
        return entry.nbytes


def _write_shard(folder: Path, model: ModelIdentity, keys: list[str], arrays: dict[str, Array]) -> None:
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


def _read_arrays(path: Path) -> dict[str, Array]:
    content = path.read_bytes()
    _verify(path, "file", _checksum(content))
    return load(content)


def _shards_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.safetensors") if SHARD_NAME.fullmatch(path.name))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _verify(path: Path, part: str, checksum: str) -> None:
    name = SHARD_NAME.fullmatch(path.name)
    if name is None or not checksum.startswith(name[part]):
        raise DamagedShard(path)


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
