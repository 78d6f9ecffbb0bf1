"""Whether results on a study's tested rows were shown before its plan was locked."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from limen.study.design.workload import Workload
from limen.study.prereg.history import History
from limen.study.prereg.marks import RowIndex
from limen.study.record.types import EarlierLook, Lock, Opening, Visit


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
