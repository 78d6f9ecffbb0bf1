"""Registering a study, and deciding whether a run of it is confirmatory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from limen.errors import DeviationError, StorageError
from limen.features.outcomes import requests_for
from limen.storage import digest
from limen.study.compose import Sweep
from limen.study.explored import count_explored, record_exploration
from limen.study.freeze import deviations, freeze, locked_models
from limen.study.ledger import (
    Fingerprints,
    earlier_looks,
    fingerprints,
    ledger_path,
    read_ledger,
    record_opening,
)
from limen.study.lock import describe_deviations, lock_path, new_lock, read_lock, write_lock
from limen.study.materials import Materials, gather
from limen.study.plan import Plan, make_plan
from limen.study.provenance import command
from limen.study.split import reserved_clusters
from limen.version import __version__


@dataclass(frozen=True)
class Prepared:
    """A study, checked against its lock if it has one."""

    materials: Materials
    frozen: dict[str, Any]
    lock: dict[str, Any] | None
    deviations: list[dict[str, Any]]
    plan: Plan

    def refuse_deviations(self) -> None:
        if self.deviations:
            study = self.materials.sweep.path
            raise DeviationError(
                f"{study.name} differs from "
                f"{lock_path(study).name}:\n{describe_deviations(self.deviations)}\n"
                "Undo the change, or run with --allow-deviations for results labelled exploratory."
            )


def prepare(sweep: Sweep) -> Prepared:
    lock = read_lock(lock_path(sweep.path))
    materials = gather(sweep, locked_models(lock["plan"]) if lock else {})
    frozen = freeze(materials)
    differences = deviations(lock["plan"], frozen) if lock else []
    return Prepared(
        materials, frozen, lock, differences, make_plan(materials, open_confirmation=lock is not None)
    )


def register(sweep: Sweep, *, replace_lock: bool = False) -> tuple[Path, dict[str, Any]]:
    """Write the study's lock. Registering the same plan again keeps the first lock and its date."""
    prepared, path = prepare(sweep), lock_path(sweep.path)
    if prepared.lock and not prepared.deviations:
        return path, prepared.lock
    if prepared.lock and not replace_lock:
        raise DeviationError(
            f"{path.name} already holds another plan:\n{describe_deviations(prepared.deviations)}\n"
            "Add --replace to register this one. The old lock is kept, and the new one names it."
        )
    plan = make_plan(prepared.materials, open_confirmation=True)
    tested = _opened(plan, 0)
    looks = earlier_looks(read_ledger(ledger_path(sweep)), digest(prepared.frozen), tested)
    if plan.confirmation:
        cautions = [*_second_looks(looks, count_explored(sweep, tested)), *_already_extracted(plan)]
    else:
        cautions = [
            *_second_looks(looks, 0),
            "No items are reserved, so the lock cannot show that these were unseen.",
        ]
    lock = new_lock(
        sweep.settings.name,
        prepared.frozen,
        command=command(sweep),
        replaces=prepared.lock and prepared.lock["digest"],
        comparisons=len(plan.analyses),
        notes=[*plan.notes, *cautions],
    )
    if prepared.lock:
        write_lock(sweep.path.with_suffix(f".replaced-{prepared.lock['digest'][:8]}.json"), prepared.lock)
    write_lock(path, lock)
    return path, lock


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
            record_exploration(sweep, _opened(prepared.plan, 0))
        except StorageError as error:
            notes.append(f"Which items it explored is not on record. {error}")
    else:
        split = next(iter(lock["plan"]["variants"].values()))["confirmation"]
        opened = _opened(prepared.plan, split["fraction"] if split else 0)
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
        reasons += _second_looks(looks, explored)
        notes += _lock_notes(lock)
    return {
        "status": "exploratory" if reasons else "confirmatory",
        "reasons": reasons,
        "notes": [note for note in notes if note not in (*reasons, *prepared.plan.notes)],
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
    if lock["replaces"]:
        notes.append(f"This registration replaces an earlier one, {lock['replaces'][:12]}.")
    return notes


def _opened(plan: Plan, registered_fraction: float) -> Fingerprints:
    """The items tested on, and those that the lock reserved: no override opens them off the record."""
    families = list({id(cell.family): cell.family for cell in plan.cells}.values())
    tested = plan.confirmation or reserved_clusters(families, 1)
    return fingerprints(families, tested | reserved_clusters(families, registered_fraction))


def _second_looks(looks: list[dict[str, Any]], explored: int) -> list[str]:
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


def _already_extracted(plan: Plan) -> list[str]:
    """The cache shows when a study with no split has already run the reserved items."""
    cached = 0
    for cell in plan.cells:
        if reserved := [item for item in cell.family.items if item.cluster in plan.confirmation]:
            cached += replace(cell.job, requests=requests_for(reserved), scrambles=0).count_cached()
    return [f"At registration, {cached:,} confirmation responses were already in the cache."] * bool(cached)
