"""All that is on record of a study's earlier runs, wherever its `ledger` pointed at the time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from limen.errors import StorageError
from limen.study.config.compose import Sweep
from limen.study.config.files import built_in_folder
from limen.study.record.explored import (
    EXPLORED_FILE,
    read_exposure,
    read_visits,
    record_exposure,
    record_visit,
)
from limen.study.record.ledger import LEDGER_FILE, read_ledger
from limen.study.record.lock import every_lock
from limen.study.record.types import Lock, Opening, Visit


@dataclass(frozen=True)
class History:
    openings: list[Opening]  # in order of time
    visits: list[Visit]

    def openings_of(self, plan_digest: str) -> list[Opening]:
        return [opening for opening in self.openings if opening["plan_digest"] == plan_digest]


def ledger_path(sweep: Sweep) -> Path:
    """One for a folder of studies, so that a copy under another name is still seen."""
    return (sweep.settings.ledger or sweep.folder / LEDGER_FILE).resolve()


def read_history(sweep: Sweep) -> History:
    current = ledger_path(sweep)
    folders = dict.fromkeys([*_own_folders(sweep), *_data_folders(sweep)])
    visits = [(folder, visit) for folder in folders for visit in read_visits(folder)]
    noted = [((folder / visit["ledger"]).resolve(), visit) for folder, visit in visits if "ledger" in visit]
    ledgers = dict.fromkeys([current, (sweep.folder / LEDGER_FILE).resolve(), *(path for path, _ in noted)])
    openings = {opening["digest"]: opening for path in ledgers for opening in read_ledger(path)}
    for path, visit in noted:
        if path == current and visit["opening"] and visit["opening"] not in openings:
            raise StorageError(
                f"The ledger {current} was emptied or cut: its line of {visit['at']} was removed. Restore "
                "it from a copy. If none is left, set `ledger` to a new file: what was seen stays on record."
            )
    locks = every_lock(sweep.path)
    in_order = sorted(openings.values(), key=lambda opening: opening["opened_at"])
    shown = [*(visit for _, visit in visits), *read_exposure()]
    return History([_completed(each, locks) for each in in_order], shown)


def note_shown_rows(sweep: Sweep, rows: set[str], opening: str | None) -> list[str]:
    """In the user's exposure log, without fail. For other people, beside the study, its ledger and its data.

    Returns a warning for each of those three that cannot be written.
    """
    record_exposure(rows, opening)
    failures = []
    data_folders = (each for each in _data_folders(sweep) if os.access(each, os.W_OK))
    for folder in dict.fromkeys([*_own_folders(sweep), *data_folders]):
        if folder == built_in_folder("studies"):  # nothing is written into the installation
            continue
        try:
            record_visit(folder, rows, _relative(ledger_path(sweep), folder), opening)
        except StorageError as error:
            failures.append(f"Which items it showed is on record for this user and machine only. {error}")
    return failures


def _own_folders(sweep: Sweep) -> list[Path]:
    return [sweep.folder.resolve(), (sweep.settings.ledger or sweep.path).parent.resolve()]


def _data_folders(sweep: Sweep) -> Iterator[Path]:
    """Where studies in different folders of one project meet.

    An absolute path may lead to a collection that strangers share, so no record is begun there.
    """
    sources = (spec.path or spec.log for study in sweep.variants.values() for spec in study.families)
    for given in (Path(str(source)).expanduser() for source in sources if source):
        place = sweep.folder / given
        folder = place if place.is_dir() else place.parent  # a log may be named by its folder
        if place.exists() and (not given.is_absolute() or (folder / EXPLORED_FILE).exists()):
            yield folder.resolve()


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _completed(opening: Opening, locks: list[Lock]) -> Opening:
    """Format 1 does not say whether a run deviated. It did if its study then had only other plans locked."""
    if "deviates" in opening:
        return opening
    plans = [
        lock["plan_digest"]
        for lock in locks
        if lock["format_version"] == 1
        and lock["study"] == opening["study"]
        and lock["registered_at"] <= opening["opened_at"]
    ]
    return {**opening, "deviates": bool(plans) and opening["plan_digest"] not in plans}
