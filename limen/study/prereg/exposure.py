"""Prior exposure: whether results on a study's tested rows were shown before its plan was locked.

`record_shown_rows` puts a run's rows on record, `read_history` gathers that record from wherever a study's
earlier runs may have left it, and `ExposureCheck` holds the tested rows against it.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from limen.errors import StorageError
from limen.results.exposure import (
    EXPOSURE_LOG_FILE,
    LEDGER_FILE,
    read_folder_log,
    read_ledger,
    read_user_log,
    record_in_folder_log,
    record_in_user_log,
)
from limen.results.lock import every_lock
from limen.results.migrate.exposure import ItemIndex
from limen.results.migrate.plans import exposure_at_registration
from limen.results.types import EarlierOpening, Lock, Opening, Visit
from limen.study.config.compose import Sweep
from limen.study.config.files import built_in_folder
from limen.study.design.workload import Workload
from limen.study.prereg.fingerprints import RowIndex


@dataclass(frozen=True)
class History:
    """All that the ledgers and exposure logs within a study's reach have recorded."""

    openings: list[Opening]  # in order of time
    visits: list[Visit]

    def openings_of(self, plan_digest: str) -> list[Opening]:
        return [opening for opening in self.openings if opening["plan_digest"] == plan_digest]


@dataclass(frozen=True)
class PriorExposure:
    """What earlier runs had shown of the tested clusters. False if nothing."""

    openings: list[EarlierOpening]  # the first of each plan
    explored: int  # tested clusters that runs analysed without opening them

    def __bool__(self) -> bool:
        return bool(self.openings or self.explored)

    def sentences(self, workload: Workload) -> list[str]:
        sentences = [
            f"Prior exposure: an earlier run ({each['study']}, plan {each['plan_digest'][:12]}) "
            f"opened {each['shared_clusters']:,} of the tested clusters on {each['opened_at'][:10]}."
            for each in self.openings
        ]
        if self.explored:
            sentences.append(
                f"Prior exposure: earlier runs had explored {self.explored:,} of the "
                f"{'reserved' if workload.confirmation else 'tested'} clusters."
            )
        return sentences


class ExposureCheck:
    """The prior exposure of the rows that a plan is tested on, at each moment that matters."""

    def __init__(self, workload: Workload, plan_digest: str, history: History) -> None:
        self.index = RowIndex(workload.families)
        self._items = ItemIndex(workload.families)
        self._tested = workload.tested_clusters
        self._shared_by: dict[int, set[str]] = {}
        self._plan_digest, self._history = plan_digest, history
        self._tests = [each for each in history.openings_of(plan_digest) if not each["deviates"]]
        self._first_test = self._tests[0] if self._tests else None

    def before_lock(self, lock: Lock | None) -> PriorExposure:
        """With no lock, before now. A plan that was unexposed under an earlier lock of its own stays so."""
        first = self._first_test
        if first and first["registered_at"] is None:  # so all that came before the test counts
            openings = self._exposure(self._openings_before(first), []).openings
            return PriorExposure(openings, first["explored_clusters"])
        found = [
            self._at_registration(date, each["earlier_looks"], each["explored_clusters"])
            for each in self._tests
            if (date := each["registered_at"])
        ]
        if lock:
            found.append(self._at_registration(lock["registered_at"], *exposure_at_registration(lock)))
        else:
            found.append(self.before_test())
        return min(found, key=bool)

    def before_test(self) -> PriorExposure:
        """Before the plan was first tested as registered."""
        first, visits = self._first_test, self._history.visits
        if first:
            visits = [each for each in visits if "" < each["at"] <= first["opened_at"]]
        return self._exposure(self._openings_before(first), visits)

    def before_deviating(self) -> PriorExposure:
        """Before the first run of a plan that differs from its lock."""
        own = self._history.openings_of(self._plan_digest)
        visits = [each for each in self._history.visits if not each["opening"]]
        return self._exposure(self._openings_before(own[0] if own else None), visits)

    def _at_registration(self, date: str, openings: list[EarlierOpening], explored: int) -> PriorExposure:
        """What was on record then, and what has been merged in since with an earlier date."""
        merged = self._exposure(
            [each for each in self._openings_before(self._first_test) if each["opened_at"] < date],
            [each for each in self._history.visits if each["at"] < date],
        )
        by_plan = {each["plan_digest"]: each for each in (*merged.openings, *openings)}
        return PriorExposure(list(by_plan.values()), max(merged.explored, explored))

    def _openings_before(self, opening: Opening | None) -> list[Opening]:
        return list(takewhile(lambda each: each is not opening, self._history.openings))

    def _exposure(self, openings: Iterable[Opening], visits: Iterable[Visit]) -> PriorExposure:
        by_plan: dict[str, EarlierOpening] = {}
        opened: set[str] = set()
        for opening in openings:
            if shared := self._shared(opening):
                opened |= shared
                earlier: EarlierOpening = {
                    "study": opening["study"],
                    "opened_at": opening["opened_at"],
                    "plan_digest": opening["plan_digest"],
                    "shared_clusters": len(shared),
                }
                by_plan.setdefault(opening["plan_digest"], earlier)
        own = {each["digest"] for each in self._tests}
        explored: set[str] = set()
        for visit in visits:
            if visit["opening"] not in own:
                explored |= self._shared(visit) - (opened if visit["opening"] else set())
        return PriorExposure(list(by_plan.values()), len(explored))

    def _shared(self, record: Opening | Visit) -> set[str]:
        """The tested clusters that it has rows of."""
        if id(record) not in self._shared_by:
            clusters = self.index.clusters_of_rows(record["rows"], any_project="any_project" in record)
            self._shared_by[id(record)] = (clusters | self._items.clusters_in(record)) & self._tested
        return self._shared_by[id(record)]


def ledger_path(sweep: Sweep) -> Path:
    """One for a folder of studies, so that a copy under another name is still seen."""
    return (sweep.settings.ledger or sweep.folder / LEDGER_FILE).resolve()


def read_history(sweep: Sweep) -> History:
    """Refuses a ledger that lacks a line which an exposure log says was written to it."""
    current, locks = ledger_path(sweep), every_lock(sweep.path)
    folders = dict.fromkeys([*_own_folders(sweep), *_data_folders(sweep)])
    visits = [(folder, visit) for folder in folders for visit in read_folder_log(folder)]
    named = [((folder / visit["ledger"]).resolve(), visit) for folder, visit in visits if "ledger" in visit]
    ledgers = dict.fromkeys([current, (sweep.folder / LEDGER_FILE).resolve(), *(path for path, _ in named)])
    openings = {opening["digest"]: opening for path in ledgers for opening in read_ledger(path, locks)}
    for path, visit in named:
        if path == current and visit["opening"] and visit["opening"] not in openings:
            raise StorageError(
                f"The ledger {current} was emptied or cut: its line of {visit['at']} was removed. Restore "
                "it from a copy. If none is left, set `ledger` to a new file: what was seen stays on record."
            )
    in_order = sorted(openings.values(), key=lambda opening: opening["opened_at"])
    return History(in_order, [*(visit for _, visit in visits), *read_user_log()])


def record_shown_rows(sweep: Sweep, rows: set[str], opening: str | None) -> list[str]:
    """In the user's exposure log, without fail. For other people, beside the study, its ledger and its data.

    Returns a warning for each of those three that cannot be written.
    """
    record_in_user_log(rows, opening)
    failures = []
    data_folders = (each for each in _data_folders(sweep) if os.access(each, os.W_OK))
    for folder in dict.fromkeys([*_own_folders(sweep), *data_folders]):
        if folder == built_in_folder("studies"):  # nothing is written into the installation
            continue
        try:
            record_in_folder_log(folder, rows, _relative(ledger_path(sweep), folder), opening)
        except StorageError as error:
            failures.append(f"Which items it showed is on record for this user and machine only. {error}")
    return failures


def _own_folders(sweep: Sweep) -> list[Path]:
    return [sweep.folder.resolve(), (sweep.settings.ledger or sweep.path).parent.resolve()]


def _data_folders(sweep: Sweep) -> Iterator[Path]:
    """Where studies in different folders of one project meet.

    An absolute path may lead to a collection that strangers share, so no log is begun there.
    """
    sources = (spec.path or spec.log for study in sweep.variants.values() for spec in study.families)
    for given in (Path(str(source)).expanduser() for source in sources if source):
        place = sweep.folder / given
        folder = place if place.is_dir() else place.parent  # an evaluation log may be named by its folder
        if place.exists() and (not given.is_absolute() or (folder / EXPOSURE_LOG_FILE).exists()):
            yield folder.resolve()


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()
