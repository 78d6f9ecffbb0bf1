"""Where a model's files are, and the exact revision of them."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from limen.errors import ModelError
from limen.extraction.models.failures import first_line, hub_refusal
from limen.extraction.models.folders import read_folder

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
MODEL_FILES = (CONFIG, ADAPTER_CONFIG)
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", CONFIG)


@dataclass(frozen=True)
class Snapshot:
    name: str
    revision: str
    folder: Path  # the user's own, or the hub cache's snapshot
    is_local: bool

    @property
    def pretrained_arguments(self) -> dict[str, Any]:
        if self.is_local:
            return {"pretrained_model_name_or_path": str(self.folder)}
        return {"pretrained_model_name_or_path": self.name, "revision": self.revision}

    @property
    def first_release_revision(self) -> str:
        """What cache format 1 knows it by."""
        earlier = read_folder(self.folder).earlier_revisions() if self.is_local else iter(())
        return next(earlier, self.revision)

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
        contents = found.revision
        if revision and revision != contents and revision in found.earlier_revisions():
            contents = revision
    except OSError as error:
        raise ModelError(f"Could not read {error.filename}: {error.strerror}. Check its access.") from error
    if revision not in (None, contents):
        raise ModelError(
            f"The folder {name} has the contents {contents}, not the revision {revision!r}. "
            "Restore its files, or leave the revision out."
        )
    return Snapshot(name, contents, folder.resolve(), is_local=True)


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
