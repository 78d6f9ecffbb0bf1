"""The rows that runs have shown results on: in a note beside a study, and in the user's exposure log."""

import os
import tempfile
from pathlib import Path
from typing import Any

from limen.errors import StorageError
from limen.storage import digest, exclusive, read_versioned_json, to_json, write_atomically
from limen.study.record.provenance import now
from limen.study.record.seals import checked
from limen.study.record.types import Explored, Visit

EXPLORED_VERSION = 2
EXPLORED_FILE = ".limen.explored.json"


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
