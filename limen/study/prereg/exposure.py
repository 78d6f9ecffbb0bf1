"""Prior exposure: whether results on a study's tested rows were shown before its plan was locked."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from limen.errors import StorageError
from limen.results.exposure import (
    EXPLORED_FILE,
    LEDGER_FILE,
    read_exposure,
    read_ledger,
    read_visits,
    record_exposure,
    record_visit,
)
from limen.results.lock import every_lock
from limen.results.types import EarlierLook, Lock, Opening, Visit
from limen.study.config.compose import Sweep
from limen.study.config.files import built_in_folder
from limen.study.design.workload import Workload
from limen.study.prereg.fingerprints import RowIndex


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


@dataclass(frozen=True)
class Looks:
    by_plans: list[EarlierLook] = field(default_factory=list)
    explored: int = 0  # tested clusters that runs analysed without opening them

    def __bool__(self) -> bool:
        return bool(self.by_plans or self.explored)

    def sentences(self, workload: Workload) -> list[str]:
        sentences = [
            f"This is a second look: an earlier run ({look['study']}, plan {look['plan_digest'][:12]}) "
            f"opened {look['shared_clusters']:,} of the tested clusters on {look['opened_at'][:10]}."
            for look in self.by_plans
        ]
        if self.explored:
            sentences.append(
                f"This is a second look: earlier runs had explored {self.explored:,} of the "
                f"{'reserved' if workload.confirmation else 'tested'} clusters."
            )
        return sentences


class RowsOnTrial:
    """The rows that a workload is tested on, held against the record."""

    def __init__(self, workload: Workload, plan_digest: str, history: History) -> None:
        self.index = RowIndex(workload.families)
        self.clusters = workload.tested_clusters
        self._shared_by: dict[int, set[str]] = {}
        self._plan_digest, self._history = plan_digest, history
        self._own = [each for each in history.openings_of(plan_digest) if not each["deviates"]]
        self._first_test = self._own[0] if self._own else None

    def before_lock(self, lock: Lock | None) -> Looks:
        """With no lock, before now. A plan tested under an earlier lock keeps that one's standing."""
        first = self._first_test
        if first and "registered_at" not in first:  # format 1 counted all that came before the test
            return Looks(self._looks(self._openings_before(first), []).by_plans, first["explored_clusters"])
        tests = [each for each in self._own if "registered_at" in each]
        by_lock = {
            (each["registered_at"], each["explored_clusters"], len(each["earlier_looks"])): each
            for each in tests
        }
        looks = [*map(self._before, by_lock.values()), self._before(lock) if lock else self.before_test()]
        return min(looks, key=bool)

    def _before(self, known: Lock | Opening) -> Looks:
        """Each holds what was on record at registration. Dates find what was merged in since."""
        date = known["registered_at"]
        late = self._looks(
            [each for each in self._openings_before(self._first_test) if each["opened_at"] < date],
            [each for each in self._history.visits if each["at"] < date],
        )
        by_plan = {look["plan_digest"]: look for look in (*late.by_plans, *known.get("earlier_looks", []))}
        return Looks(list(by_plan.values()), max(late.explored, known.get("explored_clusters", 0)))

    def before_test(self) -> Looks:
        """Before the plan was first tested as registered."""
        first, visits = self._first_test, self._history.visits
        if first:
            visits = [each for each in visits if "" < each["at"] <= first["opened_at"]]
        return self._looks(self._openings_before(first), visits)

    def before_deviating(self) -> Looks:
        own = self._history.openings_of(self._plan_digest)
        visits = [each for each in self._history.visits if not each.get("opening")]
        return self._looks(self._openings_before(own[0] if own else None), visits)

    def _openings_before(self, opening: Opening | None) -> list[Opening]:
        return list(takewhile(lambda each: each is not opening, self._history.openings))

    def _looks(self, openings: Iterable[Opening], visits: Iterable[Visit]) -> Looks:
        looks: dict[str, EarlierLook] = {}
        opened: set[str] = set()
        for opening in openings:
            if shared := self._shared(opening):
                opened |= shared
                look: EarlierLook = {
                    "study": opening["study"],
                    "opened_at": opening["opened_at"],
                    "plan_digest": opening["plan_digest"],
                    "shared_clusters": len(shared),
                }
                looks.setdefault(opening["plan_digest"], look)
        explored: set[str] = set()
        for visit in visits:
            if visit.get("opening") not in [each["digest"] for each in self._own]:
                explored |= self._shared(visit) - (opened if visit.get("opening") else set())
        return Looks(list(looks.values()), len(explored))

    def _shared(self, record: Opening | Visit) -> set[str]:
        if id(record) not in self._shared_by:
            rows = self.index.clusters_of_rows(record.get("rows", ()), any_project="any_project" in record)
            items = self.index.clusters_of_items(record.get("items", ()))
            self._shared_by[id(record)] = (rows | items) & self.clusters
        return self._shared_by[id(record)]
