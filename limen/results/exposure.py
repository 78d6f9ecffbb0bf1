"""The files that record which rows have been shown.

The ledger has a line for each opening: a run of a registered study that showed results. Exposure logs list
the rows of every run. There is one in a study's folder, for other people, and one of the user's own.
"""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from limen._util.storage import (
    check_version,
    digest,
    exclusive,
    is_unedited,
    read_versioned_json,
    sealed,
    to_json,
    write_atomically,
)
from limen.errors import StorageError
from limen.results.migrate.exposure import upgrade_exposure_log, upgrade_opening
from limen.results.sealing import checked, now
from limen.results.types import ExposureLog, Lock, Opening, Visit

LEDGER_FILE = "limen.ledger.jsonl"
EXPOSURE_LOG_FILE = ".limen.explored.json"
_LEDGER_VERSION = 2
_LOG_VERSION = 2


def read_ledger(path: Path, locks: Sequence[Lock] = ()) -> list[Opening]:
    """Its lines, each checked. `locks` complete those that do not say whether their run deviated."""
    entries: list[Opening] = []
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            saved = json.loads(line)
        except ValueError as error:
            raise StorageError(f"{where} is not valid JSON. Restore the ledger from a copy.") from error
        check_version(saved, where, _LEDGER_VERSION)
        if not is_unedited(saved):
            raise StorageError(f"{where} was edited. Restore the ledger from a copy.")
        entry = checked(upgrade_opening(saved, locks, where), Opening, where)
        # Any earlier entry will do as the parent, so that ledgers from two clones can be merged.
        if entry["follows"] not in [None, *(each["digest"] for each in entries)]:
            raise StorageError(f"{where} follows an entry that was removed. Restore the ledger from a copy.")
        entries.append(entry)
    return entries


def record_opening(path: Path, opening: Opening) -> Opening:
    """Append it after the last line, less the rows that its plan has listed. Returns it as saved."""
    with exclusive(path):
        entries = read_ledger(path)
        listed = (each["rows"] for each in entries if each["plan_digest"] == opening["plan_digest"])
        entry = sealed(
            {
                "format_version": _LEDGER_VERSION,
                **opening,
                "follows": entries[-1]["digest"] if entries else None,
                "rows": sorted(set(opening["rows"]).difference(*listed)),
            }
        )
        lines = [*_lines(path), json.dumps(entry, separators=(",", ":")).encode()]
        write_atomically(path, b"\n".join(lines) + b"\n")
    return cast(Opening, entry)


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.is_file() else []


def read_folder_log(folder: Path) -> list[Visit]:
    path = folder / EXPOSURE_LOG_FILE
    return _read_log(path) if path.exists() else []


def record_in_folder_log(folder: Path, rows: set[str], ledger: str, opening: str | None) -> None:
    """Add a visit with the rows that are new there. `opening` is the digest of its line in `ledger`."""
    path = folder / EXPOSURE_LOG_FILE
    with exclusive(path):
        visits = read_folder_log(folder)
        new = rows.difference(*(visit["rows"] for visit in visits))
        if new or opening:
            visits.append({"at": now(), "ledger": ledger, "opening": opening, "rows": sorted(new)})
            _write_log(path, visits)


def read_user_log() -> list[Visit]:
    return [visit for path in sorted(_user_log().glob("[0-9a-f]*.json")) for visit in _read_log(path)]


def record_in_user_log(rows: set[str], opening: str | None) -> None:
    """A file for each set of rows, so that runs need no lock, and a repeated run adds nothing."""
    listed = sorted(rows)
    path = _user_log() / f"{digest(listed)[:32]}.json"
    if listed and not path.exists():
        _write_log(path, [{"at": now(), "opening": opening, "rows": listed, "any_project": True}])


def require_writable_user_log() -> None:
    try:
        _user_log().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_user_log()).close()
    except OSError as error:
        raise StorageError(
            f"Could not write to {_user_log()}: {error.strerror}. A run shows results only once their "
            "rows are on record there. Make it writable, or set XDG_STATE_HOME to a folder that you keep."
        ) from error


def _user_log() -> Path:
    """A folder apart from the cache, which a study may place anywhere and a user may empty."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "limen" / "exposure"


def _read_log(path: Path) -> list[Visit]:
    saved = read_versioned_json(path, _LOG_VERSION)
    return checked(upgrade_exposure_log(saved, path), ExposureLog, path)["visits"]


def _write_log(path: Path, visits: list[Visit]) -> None:
    write_atomically(path, to_json({"format_version": _LOG_VERSION, "visits": visits}))
