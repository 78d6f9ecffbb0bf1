"""The lock file that `limen register` writes beside a study, and how two frozen plans differ."""

import glob
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from limen._util.storage import is_unedited, read_versioned_json, to_json, write_atomically
from limen.errors import StorageError
from limen.results.publishing import published
from limen.results.sealing import checked, seal
from limen.results.types import Deviation, Lock, Plan

_LOCK_VERSION = 3
_ABSENT = "(not set)"


def lock_path(study: Path) -> Path:
    return study.with_suffix(".lock.json")


def replaced_path(study: Path, lock: Lock) -> Path:
    return study.with_suffix(f".replaced-{lock['digest'][:8]}.json")


def every_lock(study: Path) -> list[Lock]:
    """The study's lock, and those that it replaced."""
    replaced = sorted(study.parent.glob(f"{glob.escape(study.stem)}.replaced-*.json"))
    return [lock for path in (*replaced, lock_path(study)) if (lock := read_lock(path))]


def seal_lock(lock: Lock) -> Lock:
    return seal(published(lock), _LOCK_VERSION)


def write_lock(path: Path, lock: Lock) -> None:
    write_atomically(path, to_json(lock))


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    lock = read_versioned_json(path, _LOCK_VERSION)
    if not is_unedited(lock):
        raise StorageError(
            f"{path} was edited after it was written: its digest no longer matches. "
            "Restore it from version control, or move it away and register again."
        )
    return checked(lock, Lock, path)


def deviations(registered: Plan, current: Plan) -> list[Deviation]:
    """Field by field, how two frozen plans differ."""
    return list(_differences(_readable(registered), _readable(current), ()))


def _readable(plan: Plan) -> dict[str, Any]:
    """An unswept study's fields go by the names that they have in its file."""
    rest = {key: value for key, value in plan.items() if key != "variants"}
    variants = plan["variants"]
    return rest | (variants[""] if list(variants) == [""] else {"sweep": variants})


def _differences(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[Deviation]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted({*old, *new}):
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif old != new:
        yield {"field": ".".join(path), "registered": old, "now": new}


def brief(value: Any) -> str:
    """One side of a deviation, short enough to read. results.json has it whole."""
    if isinstance(value, dict):
        return "(present)"
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}…"


def describe_deviations(deviations: Sequence[Deviation]) -> str:
    return "\n".join(
        f"  {each['field']}: registered {brief(each['registered'])}, now {brief(each['now'])}"
        for each in deviations
    )
