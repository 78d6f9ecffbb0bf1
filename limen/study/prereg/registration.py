"""Registering a study."""

from dataclasses import replace
from pathlib import Path

from limen.errors import DeviationError
from limen.features.outcomes import requests_for
from limen.storage import digest
from limen.study.config.command import command
from limen.study.config.compose import Sweep
from limen.study.design.workload import Workload, make_workload
from limen.study.prereg.defaults import default_roles
from limen.study.prereg.freeze import freeze
from limen.study.prereg.history import ledger_path, read_history
from limen.study.prereg.looks import RowsOnTrial
from limen.study.prereg.preflight import check_feasible
from limen.study.prereg.prepared import Prepared, prepare
from limen.study.record.deviations import describe_deviations
from limen.study.record.ledger import read_ledger
from limen.study.record.lock import lock_path, replaced_path, seal_lock, write_lock
from limen.study.record.provenance import now
from limen.study.record.types import Lock
from limen.version import __version__


def register(sweep: Sweep, *, replace_lock: bool = False) -> tuple[Path, Lock]:
    """Write the study's lock. Registering the same plan again keeps the first lock and its date."""
    with sweep.running():
        return _register(prepare(sweep), lock_path(sweep.path), replace_lock)


def _register(prepared: Prepared, path: Path, replace_lock: bool) -> tuple[Path, Lock]:
    if prepared.lock and not prepared.deviations:
        return path, prepared.lock
    if prepared.lock and not replace_lock:
        raise DeviationError(
            f"{path.name} already holds another plan:\n{describe_deviations(prepared.deviations)}\n"
            "Add --replace to register this one. The old lock is kept, and the new one names it."
        )
    lock = _new_lock(prepared)
    if prepared.lock:
        write_lock(replaced_path(prepared.materials.sweep.path, prepared.lock), prepared.lock)
    write_lock(path, lock)
    return path, lock


def _new_lock(prepared: Prepared) -> Lock:
    sweep, workload = prepared.materials.sweep, make_workload(prepared.materials, open_confirmation=True)
    plan = freeze(prepared.materials, registering=True)
    plan_digest = digest(plan)
    trial = RowsOnTrial(workload, plan_digest, read_history(sweep))
    looks = trial.before_lock(None)
    check_feasible(sweep, workload)
    return seal_lock(
        {
            "study": sweep.settings.name,
            "registered_at": now(),
            "limen_version": __version__,
            "command": command(sweep),
            "replaces": prepared.lock["digest"] if prepared.lock else None,
            "comparisons": len(workload.analyses),
            "default_roles": default_roles(prepared.materials),
            "earlier_looks": looks.by_plans,
            "explored_clusters": looks.explored,
            "notes": [*workload.notes, *looks.sentences(workload), *_cautions(sweep, workload)],
            "plan_digest": plan_digest,
            "plan": plan,
        }
    )


def _cautions(sweep: Sweep, workload: Workload) -> list[str]:
    """Reasons to doubt that the items to be tested are unseen."""
    if not workload.confirmation:
        return ["No items are reserved, so the lock cannot show that these were unseen."]
    ledger = ledger_path(sweep)
    is_blank = ledger.is_file() and not read_ledger(ledger)
    blank = ["The ledger was an empty file at registration, so its lines may be lost."] if is_blank else []
    return [*blank, *_already_extracted(workload)]


def _already_extracted(workload: Workload) -> list[str]:
    """The cache shows when a study with no split has already run the reserved items."""
    cached = 0
    for cell in workload.cells:
        reserved = [item for item in cell.family.items if item.cluster in workload.confirmation]
        if reserved and not cell.model.saved:
            job = replace(cell.job, requests=requests_for(cell.family, reserved), scrambles=0, further={})
            cached += job.count_cached()
    note = f"At registration, {cached:,} confirmation responses were already in the cache."
    return [note] if cached else []
