"""Whether a run is confirmatory or exploratory, and why."""

from typing import Any

from limen.errors import StorageError
from limen.storage import digest
from limen.study.design.split import reserved_clusters
from limen.study.design.workload import Workload
from limen.study.prereg.explored import count_explored, record_exploration
from limen.study.prereg.freeze import reserved_fraction
from limen.study.prereg.ledger import (
    Fingerprints,
    earlier_looks,
    fingerprints,
    ledger_path,
    record_opening,
)
from limen.study.prereg.prepared import Prepared
from limen.study.record.provenance import method_of
from limen.version import METHOD_VERSION, __version__


def open_run(prepared: Prepared) -> dict[str, Any]:
    """The run's standing. The items that it will show go on record first, whatever follows."""
    sweep, lock = prepared.materials.sweep, prepared.lock
    plan_digest, reserved = digest(prepared.frozen), prepared.materials.reserved
    reasons, notes, looks, openings, explored = [], [], [], [], 0
    if lock is None:
        reasons.append("The study is not registered.")
        if reserved:
            notes.append(f"{len(reserved):,} confirmation clusters stay closed until it is.")
        try:
            record_exploration(sweep, opened_items(prepared.workload, 0))
        except StorageError as error:
            notes.append(f"Which items it explored is not on record. {error}")
    else:
        opened = opened_items(prepared.workload, reserved_fraction(lock["plan"]))
        explored = count_explored(sweep, opened) if reserved else 0
        entries = record_opening(ledger_path(sweep), sweep.settings.name, plan_digest, opened, explored)
        openings = [entry for entry in entries if entry["plan_digest"] == plan_digest]
        # What is explored after a plan was first tested cannot have shaped that plan.
        explored = openings[0]["explored_clusters"]
        looks = earlier_looks(entries, plan_digest, opened)
        if prepared.deviations:
            reasons.append(
                f"The run deviates from the registered plan in {len(prepared.deviations)} field(s)."
            )
        reasons += second_looks(looks, explored)
        notes += _lock_notes(lock)
    return {
        "status": "exploratory" if reasons else "confirmatory",
        "reasons": reasons,
        "notes": [note for note in notes if note not in (*reasons, *prepared.workload.notes)],
        "registered_at": lock and lock["registered_at"],
        "lock_digest": lock and lock["digest"],
        "plan_digest": plan_digest,
        "reserved_clusters": len(reserved),
        "deviations": prepared.deviations,
        "second_look": bool(looks or explored),
        "earlier_looks": looks,
        "openings": len(openings),
    }


def _lock_notes(lock: dict[str, Any]) -> list[str]:
    notes = list(lock["notes"])
    if lock["limen_version"] != __version__:
        notes.append(f"Registered with LIMEN {lock['limen_version']}, and run with {__version__}.")
    if method_of(lock) != METHOD_VERSION:
        notes.append(
            f"Registered under version {method_of(lock)} of the statistical method, and run under version "
            f"{METHOD_VERSION}, whose tests and verdict rules differ."
        )
    if lock["replaces"]:
        notes.append(f"This registration replaces an earlier one, {lock['replaces'][:12]}.")
    return notes


def opened_items(workload: Workload, registered_fraction: float) -> Fingerprints:
    """The items tested on, and those that the lock reserved: no override opens them off the record."""
    families = list({id(cell.family): cell.family for cell in workload.cells}.values())
    tested = workload.confirmation or reserved_clusters(families, 1)
    return fingerprints(families, tested | reserved_clusters(families, registered_fraction))


def second_looks(looks: list[dict[str, Any]], explored: int) -> list[str]:
    sentences = [
        f"This is a second look: another plan ({look['study']}, {look['plan_digest'][:12]}) opened "
        f"{look['shared_clusters']:,} of the tested clusters on {look['opened_at'][:10]}."
        for look in looks
    ]
    if explored:
        sentences.append(
            f"This is a second look: unregistered runs had analysed {explored:,} of the reserved clusters."
        )
    return sentences
