"""The cache's file format: an immutable safetensors file, named after its own checksums."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from limen.extraction.cache.entries import Entry
from limen.records import Array, ModelIdentity
from limen.storage import write_atomically

FORMAT_VERSION = 3
ROOT = "trajectories"
FOLDER_NAME = re.compile(r"[0-9a-f]{32}")
# The header has a checksum of its own, so that a look-up can trust it without reading the arrays.
SHARD_NAME = re.compile(r"(?P<header>[0-9a-f]{16})-(?P<file>[0-9a-f]{32})\.safetensors")
_WHOLE = "whole."
_SIZE_BYTES = 8
_LARGEST_HEADER = 100_000_000  # safetensors' own limit
_DETAILS = ("text", "prompt_tokens", "truncated_tokens", "hit_token_limit", "device", "answer", "precision")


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
