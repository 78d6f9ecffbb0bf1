"""Whether a run is confirmatory or exploratory, and why."""

from collections.abc import Collection

from limen.errors import DeviationError
from limen.storage import digest, exclusive
from limen.study.design.split import reserved_clusters
from limen.study.prereg.code import unfrozen_files
from limen.study.prereg.freeze import reserved_fraction
from limen.study.prereg.history import ledger_path, note_shown_rows, read_history
from limen.study.prereg.looks import Looks, RowsOnTrial
from limen.study.prereg.marks import RowIndex
from limen.study.prereg.prepared import Prepared
from limen.study.record.explored import require_exposure_log
from limen.study.record.ledger import record_opening
from limen.study.record.provenance import now
from limen.study.record.publishing import public_message
from limen.study.record.seals import method_of
from limen.study.record.types import Lock, Standing
from limen.version import METHOD_VERSION, __version__

_NOTHING_SHOWN = "This run evaluated nothing, so its rows are withheld and no item is spent."


def require_sound_records(prepared: Prepared) -> None:
    """So that a record that is cut or cannot be written stops a run at its start, and not at its end."""
    require_exposure_log()
    if prepared.lock:
        with exclusive(ledger_path(prepared.materials.sweep)):
            read_history(prepared.materials.sweep)


def open_run(prepared: Prepared, shown: Collection[str] | None = None) -> Standing:
    """Put on record that results on the `shown` families, by default all, are about to be seen."""
    if prepared.lock:
        return _open_registered(prepared, prepared.lock, shown)
    reserved = len(prepared.materials.reserved)
    notes = [f"{reserved:,} confirmation clusters stay closed until it is registered."] if reserved else []
    rows = RowIndex(prepared.workload.families).rows(among=shown)
    return {
        "status": "exploratory",
        "reasons": ["The study is not registered."],
        "notes": [*notes, *note_shown_rows(prepared.materials.sweep, rows, None)],
        "registered_at": None,
        "lock_digest": None,
        "plan_digest": digest(prepared.plan),
        "reserved_clusters": reserved,
        "deviations": [],
        "second_look": False,
        "earlier_looks": [],
        "openings": 0,
    }


def _open_registered(prepared: Prepared, lock: Lock, shown: Collection[str] | None) -> Standing:
    plan_digest, history = digest(prepared.plan), read_history(prepared.materials.sweep)
    trial = RowsOnTrial(prepared.workload, plan_digest, history)
    looks = trial.before_deviating() if prepared.deviations else trial.before_lock(lock)
    reasons = looks.sentences(prepared.workload)
    if prepared.deviations:
        count = len(prepared.deviations)
        reasons.insert(0, f"The run deviates from the registered plan in {count} field(s).")
    said = {public_message(note) for note in prepared.workload.notes}
    notes = [note for note in _lock_notes(lock) if note not in reasons and public_message(note) not in said]
    if not reasons and (since := trial.before_test()):
        notes += since.sentences(prepared.workload)
        notes.append("This plan was locked before that, so it keeps its standing. Report those runs too.")
    notes += [] if prepared.deviations else _check_frozen(prepared, lock)
    opens = shown is None or bool(shown)
    notes += _record(prepared, lock, trial, looks, shown) if opens else [_NOTHING_SHOWN]
    return {
        "status": "exploratory" if reasons else "confirmatory",
        "reasons": reasons,
        "notes": notes,
        "registered_at": lock["registered_at"],
        "lock_digest": lock["digest"],
        "plan_digest": plan_digest,
        "reserved_clusters": len(prepared.materials.reserved),
        "deviations": prepared.deviations,
        "second_look": bool(looks),
        "earlier_looks": looks.by_plans,
        "openings": len(history.openings_of(plan_digest)) + opens,
    }


def _check_frozen(prepared: Prepared, lock: Lock) -> list[str]:
    """Refuses while nothing is spent. An older lock was accepted as it is, and gets a note."""
    sweep = prepared.materials.sweep
    if not (loose := unfrozen_files(lock, sweep.variants.values(), sweep.folder)):
        return []
    more = f" and {len(loose) - 3:,} more" if len(loose) > 3 else ""
    problem = f"Its own code read files that the lock does not freeze: {', '.join(loose[:3])}{more}."
    if lock["format_version"] >= 3:
        raise DeviationError(
            f"{sweep.path.name} shows no results, and has spent no item. {problem} List them or their "
            "folder under `frozen_files`, and register again with --replace."
        )
    return [problem]


def _record(
    prepared: Prepared, lock: Lock, trial: RowsOnTrial, looks: Looks, shown: Collection[str] | None
) -> list[str]:
    sweep = prepared.materials.sweep
    # Also what the lock reserved, so that no override opens it off the ledger.
    opened = trial.clusters | reserved_clusters(prepared.workload.families, reserved_fraction(lock["plan"]))
    opening = record_opening(
        ledger_path(sweep),
        {
            "opened_at": now(),
            "study": sweep.settings.name,
            "plan_digest": digest(prepared.plan),
            "deviates": bool(prepared.deviations),
            "registered_at": lock["registered_at"],
            "earlier_looks": looks.by_plans,
            "explored_clusters": looks.explored,
            "follows": None,
            "rows": sorted(trial.index.rows(opened, shown)),
        },
    )
    return note_shown_rows(sweep, trial.index.rows(among=shown), opening["digest"])


def _lock_notes(lock: Lock) -> list[str]:
    notes = list(lock["notes"])
    if lock["limen_version"] != __version__:
        notes.append(f"Registered with LIMEN {lock['limen_version']}, and run with {__version__}.")
    if method_of(lock) != METHOD_VERSION:
        notes.append(
            f"Registered under version {method_of(lock)} of the statistical method, and run under version "
            f"{METHOD_VERSION}, whose tests and verdict rules differ."
        )
    if lock["format_version"] < 3:
        notes.append(
            "Folds and draws now follow the hashes of clusters, not their names, as if by a new seed."
        )
    if lock["replaces"]:
        notes.append(f"This registration replaces an earlier one, {lock['replaces'][:12]}.")
    return notes
