"""The lock file that `limen register` writes beside a study."""

from pathlib import Path

from limen.errors import StorageError
from limen.storage import is_unedited, read_versioned_json, to_json, write_atomically
from limen.study.record.seals import checked, seal
from limen.study.record.types import Lock

LOCK_VERSION = 1


def lock_path(study: Path) -> Path:
    return study.with_suffix(".lock.json")


def seal_lock(lock: Lock) -> Lock:
    return seal(lock, LOCK_VERSION)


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
