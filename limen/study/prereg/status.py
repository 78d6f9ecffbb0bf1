"""A study held against its lock: whether its run is confirmatory or exploratory, and why."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from limen._util.storage import digest, exclusive
from limen.errors import DataError, DeviationError
from limen.results.exposure import record_opening, require_exposure_log
from limen.results.lock import describe_deviations, deviations, lock_path, read_lock
from limen.results.migrate.results import method_of
from limen.results.publishing import public_message, public_name
from limen.results.sealing import now
from limen.results.types import Deviation, Lock, Plan, RegistrationStatus
from limen.study.config.compose import Sweep
from limen.study.design.corrections import correction_notes, predates_corrections
from limen.study.design.materials import (
    ColumnsByRole,
    Materials,
    gather,
    reserved_clusters,
    with_registered_columns,
)
from limen.study.design.workload import Workload, make_workload
from limen.study.prereg.exposure import Looks, RowsOnTrial, ledger_path, note_shown_rows, read_history
from limen.study.prereg.fingerprints import RowIndex
from limen.study.prereg.plan import freeze, locked_models, reserved_fraction, unfrozen_files
from limen.study.prereg.spelling import misread_arguments
from limen.version import METHOD_VERSION, __version__

_ROLES = ("candidates", "baselines", "controls")

_ENCODING_ADVICE = (
    " This lock is from when every file that was not Unicode was read as cp1252. If yours is unchanged, "
    "`encoding: cp1252` reads it as it was registered."
)

_NOTHING_SHOWN = "This run evaluated nothing, so its rows are withheld and no item is spent."


def default_roles(materials: Materials) -> dict[str, dict[str, list[str]]]:
    """By variant and hypothesis, the roles whose list says `default`."""
    return {
        variant.label: {
            hypothesis.name: [role for role in _ROLES if "default" in getattr(hypothesis, role)]
            for hypothesis in variant.hypotheses
        }
        for variant in materials.variants
    }


def registered_defaults(lock: Lock) -> dict[str, dict[str, ColumnsByRole]]:
    """By variant and hypothesis, the lock's columns for those roles."""

    def roles(label: str, hypothesis: str) -> tuple[str, ...] | list[str]:
        # The first release's locks do not say which lists were `default`, so any may have been.
        return lock["default_roles"][label][hypothesis] if "default_roles" in lock else _ROLES

    return {
        label: {
            name: {role: hypothesis[role] for role in roles(label, name)}
            for name, hypothesis in variant["hypotheses"].items()
        }
        for label, variant in lock["plan"]["variants"].items()
    }


def notes_on_defaults(differences: list[Deviation]) -> list[str]:
    """From how the plan would differ from its lock under today's `default`."""
    return [
        f"{each['field']} are those of the lock. Today `default` would add "
        f"{', '.join(name for name in each['now'] if name not in each['registered'])}."
        for each in differences
    ]


@dataclass(frozen=True)
class Prepared:
    """A study, checked against its lock if it has one."""

    materials: Materials
    plan: Plan
    lock: Lock | None
    deviations: list[Deviation]
    workload: Workload

    @property
    def _may_be_decoded_anew(self) -> bool:
        is_old = self.lock is not None and self.lock["format_version"] < 3
        return is_old and any(each["field"].endswith("_digest") for each in self.deviations)

    def refuse_deviations(self) -> None:
        if self.deviations:
            study = self.materials.sweep.path
            raise DeviationError(
                f"{study.name} differs from {lock_path(study).name}:\n"
                f"{describe_deviations(self.deviations)}\n"
                "Undo the change, or run with --allow-deviations for results labelled exploratory."
                + _ENCODING_ADVICE
                * self._may_be_decoded_anew
            )


def prepare(sweep: Sweep) -> Prepared:
    lock = read_lock(lock_path(sweep.path))
    labels = lock["plan"]["variants"] if lock else ()
    sweep = replace(sweep, variants={public_name(key, labels): each for key, each in sweep.variants.items()})
    materials = gather(sweep, locked_models(lock["plan"]) if lock else {})
    if lock is None:
        return Prepared(materials, freeze(materials), None, [], _exploration(materials))
    materials, notes = _as_registered(materials, lock)
    notes += correction_notes(materials) if predates_corrections(lock["plan"]) else []
    plan, workload = freeze(materials, lock), make_workload(materials, open_confirmation=True)
    workload = replace(workload, notes=(*workload.notes, *notes, *_corrections(materials, lock)))
    return Prepared(materials, plan, lock, deviations(lock["plan"], plan), workload)


def _corrections(materials: Materials, lock: Lock) -> list[str]:
    if lock["format_version"] >= 3:
        return []
    misread = misread_arguments(freeze(materials)["variants"], lock["plan"]["variants"])
    return [
        f"The argument {key!r} now reaches your function as the study has it. When the study was "
        "registered, LIMEN turned its numbers and booleans into text, so earlier results may differ."
        for key in sorted({key for _, key, _ in misread})
    ]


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


def _as_registered(materials: Materials, lock: Lock) -> tuple[Materials, list[str]]:
    """With the lock's columns where `default` has since grown, and notes that say so.

    A study that deviates in any other way is no longer the registered one, and gets today's columns.
    """
    if differences := deviations(lock["plan"], freeze(materials, lock)):
        registered = with_registered_columns(materials, registered_defaults(lock))
        if not deviations(lock["plan"], freeze(registered, lock)):
            return registered, notes_on_defaults(differences)
    return materials, []


def require_sound_records(prepared: Prepared) -> None:
    """So that a record that is cut or cannot be written stops a run at its start, and not at its end."""
    require_exposure_log()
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


def _open_registered(prepared: Prepared, lock: Lock, shown: Collection[str] | None) -> RegistrationStatus:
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
