"""The note of every row that a run has shown results on, and of the ledger lines that runs have written."""

from pathlib import Path
from typing import Any

from limen.storage import exclusive, read_versioned_json, to_json, write_atomically
from limen.study.record.provenance import now
from limen.study.record.seals import checked
from limen.study.record.types import Explored, Visit

EXPLORED_VERSION = 2
EXPLORED_FILE = ".limen.explored.json"


def read_visits(folder: Path) -> list[Visit]:
    path = folder / EXPLORED_FILE
    if not path.exists():
        return []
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
