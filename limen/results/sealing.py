"""What a record gets on its way to disk (versions, provenance, a digest), and its check on the way back."""

import platform
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from limen._util.storage import jsonable, sealed
from limen.errors import StorageError
from limen.results.types import GitState, Sealed, Software
from limen.version import METHOD_VERSION, __version__

Record = TypeVar("Record", bound=Sealed)

_PACKAGES = (
    "torch",
    "transformers",
    "tokenizers",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "statsmodels",
    "hydra-core",
)


class MalformedRecordError(StorageError):
    """A file is JSON of a known version, but not what LIMEN writes."""


def seal(record: Record, format_version: int) -> Record:
    """The record as strict JSON data, with its versions and its digest."""
    versions = {"format_version": format_version, "method_version": METHOD_VERSION}
    return cast(Record, sealed(jsonable({**versions, **record})))


def checked(saved: Mapping[str, Any], shape: type[Record], source: object) -> Record:
    """`saved` itself, unknown keys and all, so that its digest still holds."""
    try:
        TypeAdapter(shape).validate_python(saved, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise MalformedRecordError(
            f"{source} is not as LIMEN wrote it, at {'.'.join(map(str, first['loc']))}: {first['msg']}. "
            "Restore it from a copy."
        ) from error
    return cast(Record, saved)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def software(folder: Path | None = None) -> Software:
    return {
        "limen": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "packages": {name: _version(name) for name in _PACKAGES},
        "git": _git_state(folder) if folder else None,
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _git_state(folder: Path) -> GitState | None:
    """Of the repository that holds the study, if one does."""

    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, check=True
        ).stdout.strip()

    try:
        return {
            "commit": git("rev-parse", "HEAD"),
            "dirty": bool(git("status", "--porcelain", "--untracked-files=no")),
        }
    except (OSError, subprocess.CalledProcessError):
        return None
