"""Which rows have been shown.

The ledger has a line for every opening of a confirmation split. The exposure logs, one beside a study and
one of the user's, list the rows of every run.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, cast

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
from limen.results.sealing import checked, now
from limen.results.types import Explored, Opening, Visit

LEDGER_VERSION = 2
LEDGER_FILE = "limen.ledger.jsonl"

EXPLORED_VERSION = 2
EXPLORED_FILE = ".limen.explored.json"


def read_ledger(path: Path) -> list[Opening]:
    entries: list[Opening] = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else [], 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            entry = json.loads(line)
        except ValueError as error:
            raise StorageError(f"{where} is not valid JSON. Restore the ledger from a copy.") from error
        check_version(entry, where, LEDGER_VERSION)
        if not is_unedited(entry):
            raise StorageError(f"{where} was edited. Restore the ledger from a copy.")
        # Any earlier entry will do as the parent, so that ledgers from two clones can be merged.
        if entry["follows"] not in [None, *(each["digest"] for each in entries)]:
            raise StorageError(f"{where} follows an entry that was removed. Restore the ledger from a copy.")
        entries.append(checked(entry, Opening, where))
    return entries


def record_opening(path: Path, opening: Opening) -> Opening:
    """Append it after the last line, less the rows that its plan has listed. Returns it as saved."""
    with exclusive(path):
        entries = read_ledger(path)
        listed = (each.get("rows", ()) for each in entries if each["plan_digest"] == opening["plan_digest"])
        entry = {
            "format_version": LEDGER_VERSION,
            **opening,
            "follows": entries[-1]["digest"] if entries else None,
            "rows": sorted(set(opening["rows"]).difference(*listed)),
        }
        entries.append(cast(Opening, sealed(entry)))
        write_atomically(path, "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries))
    return entries[-1]


def read_visits(folder: Path) -> list[Visit]:
    path = folder / EXPLORED_FILE
    return _read(path) if path.exists() else []


def _read(path: Path) -> list[Visit]:
    saved: dict[str, Any] = read_versioned_json(path, EXPLORED_VERSION)
    if saved["format_version"] == 1:  # it has no dates, and an empty one sorts first
        saved = {"visits": [{"at": "", "items": saved.get("items")}]}
    return checked(saved, Explored, path)["visits"]


def record_visit(folder: Path, rows: set[str], ledger: str, opening: str | None) -> None:
    path = folder / EXPLORED_FILE
    with exclusive(path):
        visits = read_visits(folder)
        new = rows.difference(*(visit.get("rows", ()) for visit in visits))
        if new or opening:
            visits.append({"at": now(), "ledger": ledger, "opening": opening, "rows": sorted(new)})
            write_atomically(path, to_json({"format_version": EXPLORED_VERSION, "visits": visits}))


def exposure_log() -> Path:
    """Apart from the cache, which a study may place anywhere and a user may empty."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "limen" / "exposure"


def read_exposure() -> list[Visit]:
    return [visit for path in sorted(exposure_log().glob("[0-9a-f]*.json")) for visit in _read(path)]


def require_exposure_log() -> None:
    try:
        exposure_log().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=exposure_log()).close()
    except OSError as error:
        raise StorageError(
            f"Could not write to {exposure_log()}: {error.strerror}. A run shows results only once their "
            "rows are on record there. Make it writable, or set XDG_STATE_HOME to a folder that you keep."
        ) from error


def record_exposure(rows: set[str], opening: str | None) -> None:
    """A file for each set of rows, so that runs need no lock, and a repeated run adds nothing."""
    listed = sorted(rows)
    path = exposure_log() / f"{digest(listed)[:32]}.json"
    if listed and not path.exists():
        visit: Visit = {"at": now(), "opening": opening, "rows": listed, "any_project": True}
        write_atomically(path, to_json({"format_version": EXPLORED_VERSION, "visits": [visit]}))
