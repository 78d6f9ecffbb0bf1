"""The lock file that `limen register` writes beside a study."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from limen.errors import StorageError
from limen.storage import digest, is_unedited, read_versioned_json, sealed, to_json, write_atomically
from limen.study.record.provenance import now
from limen.version import METHOD_VERSION, __version__

LOCK_VERSION = 1


def lock_path(study: Path) -> Path:
    return study.with_suffix(".lock.json")


def new_lock(name: str, plan: dict[str, Any], **context: Any) -> dict[str, Any]:
    lock = {
        "format_version": LOCK_VERSION,
        "study": name,
        "registered_at": now(),
        "limen_version": __version__,
        "method_version": METHOD_VERSION,
        **context,
        "plan_digest": digest(plan),
        "plan": plan,
    }
    return sealed(lock)


def write_lock(path: Path, lock: dict[str, Any]) -> None:
    write_atomically(path, to_json(lock))


def read_lock(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    lock = read_versioned_json(path, LOCK_VERSION)
    if not is_unedited(lock):
        raise StorageError(
            f"{path} was edited after it was written: its digest no longer matches. "
            "Restore it from version control, or move it away and register again."
        )
    return lock


def brief(value: Any) -> str:
    """One side of a deviation, short enough to read. results.json has it whole."""
    if isinstance(value, dict):
        return "(present)"
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}…"


def describe_deviations(deviations: Sequence[dict[str, Any]]) -> str:
    return "\n".join(
        f"  {each['field']}: registered {brief(each['registered'])}, now {brief(each['now'])}"
        for each in deviations
    )
