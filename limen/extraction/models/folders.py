"""A model folder's revision: a digest of the files that loading reads, and of no others."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, islice
from pathlib import Path

from limen.storage import digest, file_digest

_SUFFIXES = {".bin", ".jinja", ".json", ".model", ".py", ".safetensors", ".spm", ".tiktoken", ".txt"}
_LOADED = re.compile(
    r"(pytorch_|adapter_)?model([.-].*)?\.(safetensors|bin)|.*\.index\.json|.*\.(jinja|model|spm|tiktoken)"
    r"|(.*(adapter|generation|processor|quant\w*)_)?config\.json|.*(tokenizer|vocab|merges).*"
    r"|(special_tokens_map|added_tokens|chat_template|tekken|emoji|byte_maps|normalizer)\.json"
    r"|word_(shape|pronunciation)\.json|dict\.txt"
)
_LOGS = re.compile(r".*results\.json|trainer_state\.json|(training_args|optimizer|scheduler)\.bin")
_MOST_EARLIER_REVISIONS = 4096


@dataclass(frozen=True)
class FolderContents:
    loaded: tuple[Path, ...]
    strays: tuple[Path, ...]  # of a type that transformers can read, though it never reads these

    @property
    def revision(self) -> str:
        return _revision(self.loaded)

    def earlier_revisions(self) -> Iterator[str]:
        """What the first release may have called this folder. It counted the strays that were there then."""
        sizes = sorted(range(1, len(self.strays) + 1), key=lambda size: min(size, len(self.strays) - size))
        subsets = (subset for size in sizes for subset in combinations(self.strays, size))
        return (_revision(self.loaded + each) for each in islice(subsets, _MOST_EARLIER_REVISIONS))


def read_folder(folder: Path) -> FolderContents:
    files = sorted(path for path in folder.iterdir() if path.suffix in _SUFFIXES and path.is_file())
    shown = [path for path in files if not path.name.startswith(".")]
    naming = ("config.json", "tokenizer_config.json", ".index.json")
    settings = b"".join(
        path.read_bytes() for path in shown if path.name.endswith(naming) and _LOADED.fullmatch(path.name)
    )

    def is_loaded(name: str) -> bool:
        if b'"auto_map"' in settings:  # the folder's own code may read anything
            return not _LOGS.fullmatch(name)
        return bool(_LOADED.fullmatch(name)) or f'"{name}"'.encode(errors="replace") in settings

    loaded = tuple(path for path in shown if is_loaded(path.name))
    return FolderContents(loaded, tuple(path for path in files if path not in loaded))


def _revision(files: tuple[Path, ...]) -> str:
    return "sha256:" + digest({path.name: _content_digest(path) for path in files})


def _content_digest(path: Path) -> str:
    status = path.stat()
    return _remembered_digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _remembered_digest(path: Path, *_stamp: int) -> str:
    return file_digest(path)
