"""The lock file that `limen register` writes beside a study."""

import glob
from pathlib import Path

from limen.errors import StorageError
from limen.storage import is_unedited, read_versioned_json, to_json, write_atomically
from limen.study.record.publishing import published
from limen.study.record.seals import checked, seal
from limen.study.record.types import Lock

LOCK_VERSION = 3


def lock_path(study: Path) -> Path:
    return study.with_suffix(".lock.json")


def replaced_path(study: Path, lock: Lock) -> Path:
    return study.with_suffix(f".replaced-{lock['digest'][:8]}.json")


def every_lock(study: Path) -> list[Lock]:
    """The study's lock, and those that it replaced."""
    replaced = sorted(study.parent.glob(f"{glob.escape(study.stem)}.replaced-*.json"))
    return [lock for path in (*replaced, lock_path(study)) if (lock := read_lock(path))]


def seal_lock(lock: Lock) -> Lock:
    return seal(published(lock), LOCK_VERSION)


def write_lock(path: Path, lock: Lock) -> None:
    write_atomically(path, to_json(lock))


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    lock = read_versioned_json(path, LOCK_VERSION)
    if not is_unedited(lock):
        raise StorageError(
            f"{path} was edited after it was written: its digest no longer matches. "
            "Restore it from version control, or move it away and register again."
        )
    return checked(lock, Lock, path)
