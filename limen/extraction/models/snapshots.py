"""Where a model's files are, and the exact revision of them."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from limen.errors import ModelError
from limen.storage import digest, file_digest

MODEL_FILES = ("config.json",)
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "config.json")
# What transformers can read. A README or a training log beside the weights changes no result.
_LOADED_SUFFIXES = {".bin", ".jinja", ".json", ".model", ".py", ".safetensors", ".spm", ".tiktoken", ".txt"}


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

    def read_config(self) -> dict[str, Any]:
        try:
            config = json.loads((self.folder / "config.json").read_bytes())
        except (OSError, ValueError) as error:
            raise ModelError(
                f"The config.json of {self.name} is unreadable ({error}). Restore it."
            ) from error
        if not isinstance(config, dict):
            raise ModelError(f"The config.json of {self.name} holds no model settings. Restore it.")
        return config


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
        files = [path for path in folder.iterdir() if path.suffix in _LOADED_SUFFIXES and path.is_file()]
        contents = "sha256:" + digest({path.name: _content_digest(path) for path in files})
    except OSError as error:
        raise ModelError(f"Could not read {error.filename}: {error.strerror}. Check its access.") from error
    if revision not in (None, contents):
        raise ModelError(
            f"The folder {name} has the contents {contents}, not the revision {revision!r}. "
            "Restore its files, or leave the revision out."
        )
    return Snapshot(name, contents, folder.resolve(), is_local=True)


def _content_digest(path: Path) -> str:
    status = path.stat()
    return _remembered_digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _remembered_digest(path: Path, *_stamp: int) -> str:
    return file_digest(path)


def _locate_on_hub(name: str, revision: str | None, markers: Sequence[str]) -> Snapshot:
    from huggingface_hub import errors, hf_hub_download

    try:
        # The hub cache names a snapshot's folder after its commit, and answers offline too.
        snapshot = Path(hf_hub_download(name, markers[0], revision=revision)).parent
    except errors.GatedRepoError as error:
        raise gated_error(name) from error
    except errors.RevisionNotFoundError as error:
        raise ModelError(
            f"The revision {revision!r} of {name} is missing. Give a branch, tag or commit that it has."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ModelError(
            f"The model {name!r} is missing: it is neither a folder nor a repository on the Hugging Face "
            "Hub. Check the spelling; for a private model, run `hf auth login`."
        ) from error
    except (errors.EntryNotFoundError, errors.HTTPError, OSError) as error:
        if isinstance(error, errors.EntryNotFoundError) and len(markers) > 1:
            return _locate_on_hub(name, revision, markers[1:])
        if isinstance(error, errors.RemoteEntryNotFoundError):
            raise ModelError(
                f"{name} is unsupported: it has no {markers[0]}. Choose a model in transformers' format; "
                "merge an adapter into its base model first."
            ) from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(
            f"The model {name!r} is missing: it is not a folder, it is not downloaded, and the Hugging Face "
            f"Hub did not serve it ({cause}). Check the spelling, the connection and HF_HUB_OFFLINE."
        ) from error
    return Snapshot(name, snapshot.name, snapshot, is_local=False)


def gated_error(name: str) -> ModelError:
    return ModelError(
        f"The model {name} is gated. Accept its terms at https://huggingface.co/{name}, "
        "then run `hf auth login` or set HF_TOKEN."
    )
