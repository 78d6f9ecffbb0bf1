"""A study's registration status: whether its run is confirmatory or exploratory, and why.

`prepare` holds a study against its lock before anything runs. `open_run` decides the status, and puts the
run on record, at the moment when its results are about to be seen.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from limen._util.storage import digest, exclusive
from limen.errors import DataError, DeviationError
from limen.results.exposure import record_opening, require_writable_user_log
from limen.results.lock import describe_deviations, deviations, lock_path, read_lock
from limen.results.migrate import plans as migrate
from limen.results.migrate.results import method_of
from limen.results.publishing import public_message, public_name
from limen.results.sealing import now
from limen.results.types import Deviation, Lock, Plan, RegistrationStatus
from limen.study.config.compose import Sweep
from limen.study.design.materials import Materials, gather, reserved_clusters, with_registered_columns
from limen.study.design.workload import Workload, make_workload
from limen.study.prereg.exposure import (
    ExposureCheck,
    PriorExposure,
    ledger_path,
    read_history,
    record_shown_rows,
)
from limen.study.prereg.fingerprints import RowIndex
from limen.study.prereg.plan import freeze, locked_models, reserved_fraction, unfrozen_files
from limen.version import METHOD_VERSION, __version__

_NOTHING_SHOWN = "This run evaluated nothing, so its rows are withheld and no item is spent."


@dataclass(frozen=True)
class Prepared:
    """A study, checked against its lock if it has one."""

    materials: Materials
    plan: Plan
    lock: Lock | None
    deviations: list[Deviation]
    workload: Workload

    def refuse_deviations(self) -> None:
        if self.lock and self.deviations:
            study = self.materials.sweep.path
            advice = [
                "Undo the change, or run with --allow-deviations for results labelled exploratory.",
                *migrate.advice_on_deviations(self.lock, self.deviations),
            ]
            raise DeviationError(
                f"{study.name} differs from {lock_path(study).name}:\n"
                f"{describe_deviations(self.deviations)}\n{' '.join(advice)}"
            )


def prepare(sweep: Sweep) -> Prepared:
    """Load and check all that a study needs. Only with a lock does the work include the reserved items."""
    lock = read_lock(lock_path(sweep.path))
    labels = lock["plan"]["variants"] if lock else ()
    sweep = replace(sweep, variants={public_name(key, labels): each for key, each in sweep.variants.items()})
    if lock is None:
        materials = gather(sweep, {})
        return Prepared(materials, freeze(materials), None, [], _exploration(materials))
    materials = gather(_with_registered_question(sweep, lock), locked_models(lock["plan"]))
    materials, plan, notes = _with_registered_defaults(materials, lock)
    workload = make_workload(materials, open_confirmation=True)
    workload = replace(workload, notes=(*workload.notes, *notes, *_notes_on_upgrades(materials, lock)))
    return Prepared(materials, plan, lock, deviations(lock["plan"], plan), workload)


def _exploration(materials: Materials) -> Workload:
    """Without any row that is reserved, even where another family puts it in another cluster."""
    used = {id(family): family for variant in materials.variants for family in variant.used_families}
    closed = materials.reserved
    if closed and len(used) > 1:
        index = RowIndex(used.values())
        closed |= index.clusters_of_rows(index.rows(closed))
    if closed == materials.reserved:
        return make_workload(materials, open_confirmation=False)
    note = (
        f"{len(closed - materials.reserved):,} exploration clusters are left out, because another family "
        "reserves their rows. Give families that read the same rows the same `cluster`."
    )
    try:
        workload = make_workload(replace(materials, reserved=closed), open_confirmation=False)
    except DataError as error:
        raise DataError(f"{note} {error}") from error
    return replace(workload, notes=(*workload.notes, note))


def _with_registered_question(sweep: Sweep, lock: Lock) -> Sweep:
    """A study that states no question keeps the default that it was registered with."""
    variants = dict(sweep.variants)
    for label, study in variants.items():
        if "question" not in study.model_fields_set:
            question = migrate.default_question(lock, label, study.question)
            variants[label] = study.model_copy(update={"question": question})
    return replace(sweep, variants=variants)


def _with_registered_defaults(materials: Materials, lock: Lock) -> tuple[Materials, Plan, list[str]]:
    """With the lock's columns where `default` has since grown, their plan, and notes that say so.

    A study that deviates in any other way is no longer the registered one, and gets today's columns.
    """
    plan = freeze(materials, lock)
    if not (differences := deviations(lock["plan"], plan)):
        return materials, plan, []
    columns = {
        label: {
            name: {role: hypothesis[role] for role in migrate.default_roles_of(lock, label, name)}
            for name, hypothesis in variant["hypotheses"].items()
        }
        for label, variant in lock["plan"]["variants"].items()
    }
    registered = with_registered_columns(materials, columns)
    registered_plan = freeze(registered, lock)
    if deviations(lock["plan"], registered_plan):
        return materials, plan, []
    notes = [
        f"{each['field']} are those of the lock. Today `default` would add "
        f"{', '.join(name for name in each['now'] if name not in each['registered'])}."
        for each in differences
    ]
    return registered, registered_plan, notes


def _notes_on_upgrades(materials: Materials, lock: Lock) -> list[str]:
    families = [
        (family, variant.study.decoding.max_new_tokens)
        for variant in materials.variants
        for family in variant.used_families
    ]
    return [
        *migrate.notes_on_outcomes(lock, families),
        *migrate.notes_on_arguments(lock, lambda: freeze(materials)["variants"]),
    ]


def require_sound_records(prepared: Prepared) -> None:
    """So that a record that is cut or cannot be written stops a run at its start, and not at its end."""
    require_writable_user_log()
    if prepared.lock:
        with exclusive(ledger_path(prepared.materials.sweep)):
            read_history(prepared.materials.sweep)


def open_run(prepared: Prepared, shown: Collection[str] | None = None) -> RegistrationStatus:
    """Put on record that results on the `shown` families, by default all, are about to be seen."""
    if prepared.lock:
        return _open_registered(prepared, prepared.lock, shown)
    reserved = len(prepared.materials.reserved)
    notes = [f"{reserved:,} confirmation clusters stay closed until it is registered."] if reserved else []
    rows = RowIndex(prepared.workload.families).rows(among=shown)
    return {
        "status": "exploratory",
        "reasons": ["The study is not registered."],
        "notes": [*notes, *record_shown_rows(prepared.materials.sweep, rows, None)],
        "registered_at": None,
        "lock_digest": None,
        "plan_digest": digest(prepared.plan),
        "reserved_clusters": reserved,
        "deviations": [],
        "second_look": False,
        "earlier_looks": [],
        "openings": 0,
    }


def _open_registered(prepared: Prepared, lock: Lock, shown: Collection[str] | None) -> RegistrationStatus:
    plan_digest, history = digest(prepared.plan), read_history(prepared.materials.sweep)
    check = ExposureCheck(prepared.workload, plan_digest, history)
    exposure = check.before_deviating() if prepared.deviations else check.before_lock(lock)
    reasons = exposure.sentences(prepared.workload)
    if prepared.deviations:
        count = len(prepared.deviations)
        reasons.insert(0, f"The run deviates from the registered plan in {count} field(s).")
    said = {public_message(note) for note in prepared.workload.notes}
    notes = [note for note in _lock_notes(lock) if note not in reasons and public_message(note) not in said]
    if not reasons and (since := check.before_test()):
        notes += since.sentences(prepared.workload)
        notes.append("This plan was locked before that, so it stays confirmatory. Report those runs too.")
    if not prepared.deviations:
        notes += _check_frozen_files(prepared, lock)
    opens = shown is None or bool(shown)
    notes += _record(prepared, lock, check.index, exposure, shown) if opens else [_NOTHING_SHOWN]
    return {
        "status": "exploratory" if reasons else "confirmatory",
        "reasons": reasons,
        "notes": notes,
        "registered_at": lock["registered_at"],
        "lock_digest": lock["digest"],
        "plan_digest": plan_digest,
        "reserved_clusters": len(prepared.materials.reserved),
        "deviations": prepared.deviations,
        "second_look": bool(exposure),
        "earlier_looks": exposure.openings,
        "openings": len(history.openings_of(plan_digest)) + opens,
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
    notes += migrate.notes_on_folds(lock)
    if lock["replaces"]:
        notes.append(f"This registration replaces an earlier one, {lock['replaces'][:12]}.")
    return notes


def _check_frozen_files(prepared: Prepared, lock: Lock) -> list[str]:
    """Refuses while nothing is spent, or returns a note where the lock allows such files."""
    sweep = prepared.materials.sweep
    if not (loose := unfrozen_files(lock, sweep.variants.values(), sweep.folder)):
        return []
    more = f" and {len(loose) - 3:,} more" if len(loose) > 3 else ""
    problem = f"Its own code read files that the lock does not freeze: {', '.join(loose[:3])}{more}."
    if migrate.requires_frozen_files(lock):
        raise DeviationError(
            f"{sweep.path.name} shows no results, and has spent no item. {problem} List them or their "
            "folder under `frozen_files`, and register again with --replace."
        )
    return [problem]


def _record(
    prepared: Prepared, lock: Lock, index: RowIndex, exposure: PriorExposure, shown: Collection[str] | None
) -> list[str]:
    """Write the ledger's line and the exposure logs. Returns warnings."""
    sweep, workload = prepared.materials.sweep, prepared.workload
    # Also what the lock reserved, so that no override opens it off the ledger.
    opened = workload.tested_clusters | reserved_clusters(workload.families, reserved_fraction(lock["plan"]))
    opening = record_opening(
        ledger_path(sweep),
        {
            "opened_at": now(),
            "study": sweep.settings.name,
            "plan_digest": digest(prepared.plan),
            "deviates": bool(prepared.deviations),
            "registered_at": lock["registered_at"],
            "earlier_looks": exposure.openings,
            "explored_clusters": exposure.explored,
            "follows": None,
            "rows": sorted(index.rows(opened, shown)),
        },
    )
    return record_shown_rows(sweep, index.rows(among=shown), opening["digest"])
