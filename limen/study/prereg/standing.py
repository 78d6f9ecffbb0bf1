"""Whether a run is confirmatory or exploratory, and why."""

from limen.errors import StorageError
from limen.storage import digest
from limen.study.design.split import reserved_clusters
from limen.study.design.workload import Workload
from limen.study.prereg.explored import count_explored, record_exploration
from limen.study.prereg.freeze import reserved_fraction
from limen.study.prereg.looks import Fingerprints, earlier_looks, fingerprints, ledger_path
from limen.study.prereg.prepared import Prepared
from limen.study.record.ledger import record_opening
from limen.study.record.seals import method_of
from limen.study.record.types import EarlierLook, Lock, Standing
from limen.version import METHOD_VERSION, __version__


def open_run(prepared: Prepared) -> Standing:
    """The run's standing. The items that it will show go on record first, whatever follows."""
    return _open_registered(prepared, prepared.lock) if prepared.lock else _open_unregistered(prepared)


def _open_unregistered(prepared: Prepared) -> Standing:
    reserved = len(prepared.materials.reserved)
    notes = [f"{reserved:,} confirmation clusters stay closed until it is registered."] if reserved else []
    try:
        record_exploration(prepared.materials.sweep, opened_items(prepared.workload, 0))
    except StorageError as error:
        notes.append(f"Which items it explored is not on record. {error}")
    return {
        "status": "exploratory",
        "reasons": ["The study is not registered."],
        "notes": notes,
        "registered_at": None,
        "lock_digest": None,
        "plan_digest": digest(prepared.plan),
        "reserved_clusters": reserved,
        "deviations": [],
        "second_look": False,
        "earlier_looks": [],
        "openings": 0,
    }


def _open_registered(prepared: Prepared, lock: Lock) -> Standing:
    sweep, reserved = prepared.materials.sweep, len(prepared.materials.reserved)
    plan_digest = digest(prepared.plan)
    opened = opened_items(prepared.workload, reserved_fraction(lock["plan"]))
    entries = record_opening(
        ledger_path(sweep),
        sweep.settings.name,
        plan_digest,
        items=set().union(*opened.values()),
        explored=count_explored(sweep, opened) if reserved else 0,
    )
    openings = [entry for entry in entries if entry["plan_digest"] == plan_digest]
    # What is explored after a plan was first tested cannot have shaped that plan.
    explored = openings[0]["explored_clusters"]
    looks = earlier_looks(entries, plan_digest, opened)
    reasons = second_looks(looks, explored)
    if prepared.deviations:
        reasons.insert(
            0, f"The run deviates from the registered plan in {len(prepared.deviations)} field(s)."
        )
    return {
        "status": "exploratory" if reasons else "confirmatory",
        "reasons": reasons,
        "notes": [note for note in _lock_notes(lock) if note not in (*reasons, *prepared.workload.notes)],
        "registered_at": lock["registered_at"],
        "lock_digest": lock["digest"],
        "plan_digest": plan_digest,
        "reserved_clusters": reserved,
        "deviations": prepared.deviations,
        "second_look": bool(looks or explored),
        "earlier_looks": looks,
        "openings": len(openings),
    }


def _lock_notes(lock: Lock) -> list[str]:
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


def second_looks(looks: list[EarlierLook], explored: int) -> list[str]:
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
