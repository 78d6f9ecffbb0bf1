"""Where the files of a model or a PEFT adapter are, and their exact revision.

A folder's revision is a digest of the files that loading reads, and of no others.
"""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from limen._util.storage import default_cache_dir, digest, file_digest, write_atomically
from limen.errors import ModelError, StorageError
from limen.extraction.models.failures import first_line, hub_refusal
from limen.results.migrate.cache import earlier_revisions

_SUFFIXES = {".bin", ".jinja", ".json", ".model", ".py", ".safetensors", ".spm", ".tiktoken", ".txt"}
_LOADED = re.compile(
    r"(pytorch_|adapter_)?model([.-].*)?\.(safetensors|bin)|.*\.index\.json|.*\.(jinja|model|spm|tiktoken)"
    r"|(.*(adapter|generation|processor|quant\w*)_)?config\.json|.*(tokenizer|vocab|merges).*"
    r"|(special_tokens_map|added_tokens|chat_template|tekken|emoji|byte_maps|normalizer)\.json"
    r"|word_(shape|pronunciation)\.json|dict\.txt"
)
_LOGS = re.compile(r".*results\.json|trainer_state\.json|(training_args|optimizer|scheduler)\.bin")

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
MODEL_FILES = (CONFIG, ADAPTER_CONFIG)
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", CONFIG)
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_LARGE_BYTES = 2**26
_SETTLED_SECONDS = 2

known_digests: dict[str, str] = {}  # by a file's path, size and times. A run hands its own to its workers


@dataclass(frozen=True)
class Snapshot:
    """A folder or hub repository at one revision."""

    name: str
    revision: str
    folder: Path  # the user's own, or the hub cache's snapshot
    is_local: bool

    @property
    def pretrained_arguments(self) -> dict[str, Any]:
        if self.is_local:
            return {"pretrained_model_name_or_path": str(self.folder)}
        return {"pretrained_model_name_or_path": self.name, "revision": self.revision}

    def has(self, pattern: str) -> bool:
        return any(self.folder.glob(pattern))

    def read_json(self, file: str) -> dict[str, Any]:
        try:
            settings = json.loads((self.folder / file).read_bytes())
        except (OSError, ValueError) as error:
            raise ModelError(f"The {file} of {self.name} is unreadable ({error}). Restore it.") from error
        if not isinstance(settings, dict):
            raise ModelError(f"The {file} of {self.name} holds no model settings. Restore it.")
        return settings


def locate(name: str | os.PathLike[str], revision: str | None, markers: Sequence[str]) -> Snapshot:
    """Pin a folder or hub repository that holds at least one of the files `markers`."""
    name = os.fspath(name)
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        return _locate_folder(name, folder, revision, markers)
    if folder.is_file():
        raise ModelError(f"{name} is a file. Give the folder that save_pretrained wrote, or a hub id.")
    return _locate_on_hub(name, revision, markers)


def _locate_folder(name: str, folder: Path, revision: str | None, markers: Sequence[str]) -> Snapshot:
    if not any((folder / marker).is_file() for marker in markers):
        raise ModelError(
            f"The model is missing: the folder {name} has no {markers[0]}. "
            "Give the folder that save_pretrained wrote."
        )
    try:
        found = read_folder(folder)
        contents = found.revision()
        if revision and revision != contents and revision in earlier_revisions(found):
            contents = revision
    except OSError as error:
        raise ModelError(f"Could not read {error.filename}: {error.strerror}. Check its access.") from error
    if revision not in (None, contents):
        raise ModelError(
            f"The folder {name} has the contents {contents}, not the revision {revision!r}. "
            "Restore its files, or leave the revision out."
        )
    return Snapshot(name, contents, folder.resolve(), is_local=True)


@dataclass(frozen=True)
class FolderContents:
    loaded: tuple[Path, ...]
    strays: tuple[Path, ...]  # of a type that transformers can read, though it never reads these

    def revision(self, extra: tuple[Path, ...] = ()) -> str:
        return "sha256:" + digest({path.name: _content_digest(path) for path in self.loaded + extra})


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


def _content_digest(path: Path) -> str:
    """Hashed once while the file stays as it is. That of a large file is kept for later runs too."""
    status = path.stat()
    stamp = digest([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if stamp not in known_digests:
        kept, text = default_cache_dir() / "digests" / stamp, ""
        # A file that changes within a tick of its clock keeps its times.
        is_worth_keeping = status.st_size > _LARGE_BYTES and time.time() - status.st_ctime > _SETTLED_SECONDS
        with suppress(OSError):
            text = kept.read_text("ascii", "replace") if is_worth_keeping else ""
        known_digests[stamp] = text if re.fullmatch("[0-9a-f]{64}", text) else file_digest(path)
        if is_worth_keeping and known_digests[stamp] != text:
            with suppress(StorageError):
                write_atomically(kept, known_digests[stamp])
    return known_digests[stamp]


def _locate_on_hub(name: str, revision: str | None, markers: Sequence[str]) -> Snapshot:
    from huggingface_hub import errors, hf_hub_download

    absent: list[Exception] = []
    for marker in markers:
        try:
            # The hub cache names a snapshot's folder after its commit, and answers offline too.
            snapshot = Path(hf_hub_download(name, marker, revision=revision)).parent
        except (errors.EntryNotFoundError, errors.HTTPError, errors.HFValidationError, OSError) as error:
            if refusal := hub_refusal(name, error):
                raise refusal from error
            if not isinstance(error, errors.EntryNotFoundError):
                raise _missing_on_hub(name, revision, marker, error) from error
            absent.append(error)
        else:
            return Snapshot(name, snapshot.name, snapshot, is_local=False)
    raise _missing_on_hub(name, revision, markers[0], absent[0]) from absent[0]


def _missing_on_hub(name: str, revision: str | None, file: str, error: Exception) -> ModelError:
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return ModelError(
            f"The revision {revision!r} of {name} is missing. Give a branch, tag or commit that it has."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return ModelError(
            f"The model {name!r} is missing: it is neither a folder nor a repository on the Hugging Face "
            "Hub. Check the spelling; for a private model, run `hf auth login`."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return ModelError(f"{name} is unsupported: it has no {file}. Choose a model in transformers' format.")
    return ModelError(
        f"The model {name!r} is missing: it is not a folder, it is not downloaded, and the Hugging Face Hub "
        f"did not serve it ({first_line(error.__cause__ or error)}). Check the spelling, the connection and "
        "HF_HUB_OFFLINE."
    )


def is_adapter(snapshot: Snapshot) -> bool:
    # The hub cache holds only what was fetched so far, so only a folder can be seen to have both.
    return snapshot.has(ADAPTER_CONFIG) and (snapshot.is_local or not snapshot.has(CONFIG))


def locate_base(adapter: Snapshot, revision: str | None) -> Snapshot:
    settings = adapter.read_json(ADAPTER_CONFIG)
    check_changes_weights_only(adapter.name, settings)
    if adapter.has(CONFIG) and any(map(adapter.has, _WEIGHT_FILES)):
        return adapter
    name = settings.get("base_model_name_or_path")
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to a hub id or a folder."
    if not isinstance(name, str) or not name:
        raise ModelError(f"The adapter {adapter.name} names no base model. {advice}")
    try:
        return locate(name, revision or settings.get("revision"), (CONFIG,))
    except ModelError as error:
        raise ModelError(f"The adapter {adapter.name} needs its base model. {error} {advice}") from error


def check_changes_weights_only(name: str, settings: dict[str, object]) -> None:
    """Other adapters act in PEFT's own wrapper, so the model within would run without them."""
    routed = settings.get("peft_type") in ("XLORA", "POLY")
    if routed or settings.get("num_virtual_tokens") or settings.get("alora_invocation_tokens"):
        raise ModelError(
            f"{name} is unsupported: its adapter adds tokens to the input or switches on parts of it. "
            "Choose one that only changes weights, such as plain LoRA."
        )
