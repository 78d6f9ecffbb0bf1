"""A folder of its own for each run, and the manifest that tells LIMEN's files there from the user's.

The manifest has a `format_version`, a `digest`, and under `files` a list for each name: the SHA-256 of what
LIMEN wrote by that name, and of the file of its own that this replaced. It also lets `limen verify` pass
pages that another version worded differently.
"""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from limen._util.storage import (
    atomic_path,
    file_digest,
    is_unedited,
    read_versioned_json,
    sealed,
    to_json,
    write_atomically,
)
from limen.errors import LimenWarning, StorageError

RESULTS_FILE = "results.json"
FEATURES_FILE = "features.parquet"
LOCK_FILE = "lock.json"
EXAMPLES_FILE = "examples.html"
TABLE_FILE = "table.csv"
PAGES = ("report.html", "report.md", TABLE_FILE, "table.tex", "methods.txt")
FIGURES_FOLDER = "figures"
JOBS_FOLDER = ".limen-jobs"
MANIFEST_FILE = ".limen-files.json"
MANIFEST_VERSION = 1
_OUTPUTS = (RESULTS_FILE, FEATURES_FILE, LOCK_FILE, EXAMPLES_FILE, *PAGES)


def default_run_dir(study: str) -> Path:
    return Path.cwd() / "runs" / study / datetime.now().strftime("%Y%m%d-%H%M%S")


@contextmanager
def claim_run_dir(root: Path) -> Iterator[Path]:
    """`root`, or else its first `run-N`, that no live run holds and where nothing would be overwritten."""
    for number in count(1):
        folder = root if number == 1 else root / f"run-{number}"
        # The system drops this lock when its process dies, so a killed run's folder is free again.
        claim = FileLock(folder / ".limen-claim")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            claim.acquire(blocking=False)
        except Timeout:
            continue
        except OSError as error:
            raise StorageError(f"Could not write to {folder}: {error.strerror}. Set output_dir.") from error
        try:
            unfinished = folder / ".limen-unfinished"
            if _is_free(folder, was_begun=unfinished.exists()):
                _clear_leftovers(folder)
                unfinished.touch()
                yield folder
                unfinished.unlink()
                return
        finally:
            claim.release()


def _present(folder: Path) -> list[str]:
    """Whatever has a name that a run may write."""
    figures = folder / FIGURES_FOLDER
    paths = [*(folder / name for name in _OUTPUTS), *(figures.iterdir() if figures.is_dir() else [figures])]
    return [path.relative_to(folder).as_posix() for path in paths if path.exists() or path.is_symlink()]


def _is_free(folder: Path, *, was_begun: bool) -> bool:
    present = _present(folder)
    return RESULTS_FILE not in present and all(was_begun and is_own(folder, name) for name in present)


def _clear_leftovers(folder: Path) -> None:
    """What a killed run wrote would pass for part of the next."""
    partial = (path for name in _OUTPUTS for path in folder.glob(f".{name}.{'[0-9a-f]' * 32}.partial"))
    for path in (*(folder / name for name in _present(folder)), *partial, folder / MANIFEST_FILE):
        path.unlink(missing_ok=True)


def read_manifest(folder: Path) -> dict[str, list[str]]:
    """By name, the digests of what LIMEN wrote. A manifest that is missing or edited vouches for nothing."""
    with suppress(StorageError):
        if is_unedited(manifest := read_versioned_json(folder / MANIFEST_FILE, MANIFEST_VERSION)):
            return dict(manifest["files"])
    return {}


def is_own(folder: Path, name: str) -> bool:
    """Whether the file is as LIMEN wrote it."""
    path = folder / name
    return path.is_file() and file_digest(path) in read_manifest(folder).get(name, ())


def write_own(folder: Path, files: Mapping[str, str]) -> None:
    make_room(folder, {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()})
    for name, text in files.items():
        write_atomically(folder / name, text)


@contextmanager
def own_file(folder: Path, name: str) -> Iterator[Path]:
    """As `atomic_path`, for a file of a run."""
    with atomic_path(folder / name) as scratch:
        yield scratch
        make_room(folder, {name: file_digest(scratch)})


def make_room(folder: Path, digests: Mapping[str, str]) -> None:
    """List files that are about to be written, and move aside any by their names that is not LIMEN's."""
    manifest, in_the_way = read_manifest(folder), []
    for name, new in digests.items():
        path = folder / name
        old = file_digest(path) if path.is_file() else new
        is_foreign = old not in (new, *manifest.get(name, ()))
        in_the_way += [name] * is_foreign
        # Both, since the process may die before the file is replaced.
        manifest[name] = sorted({new} if is_foreign else {old, new})
    if in_the_way:
        kept = next(path for number in count(1) if not (path := folder / f"kept-{number}").exists())
        for name in in_the_way:
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(kept / name)
        message = f"Moved to {kept}, since they may hold your own work: {', '.join(in_the_way)}."
        warnings.warn(message, LimenWarning, stacklevel=2)
    write_atomically(
        folder / MANIFEST_FILE, to_json(sealed({"format_version": MANIFEST_VERSION, "files": manifest}))
    )
