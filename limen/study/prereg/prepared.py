"""A study loaded, planned and compared with its lock."""

from dataclasses import dataclass, replace

from limen.errors import DataError, DeviationError
from limen.study.config.compose import Sweep
from limen.study.design.corrections import correction_notes, predates_corrections
from limen.study.design.materials import Materials, gather, with_registered_columns
from limen.study.design.workload import Workload, make_workload
from limen.study.prereg.defaults import notes_on_defaults, registered_defaults
from limen.study.prereg.freeze import freeze, locked_models
from limen.study.prereg.marks import RowIndex
from limen.study.prereg.spelling import misread_arguments
from limen.study.record.deviations import describe_deviations, deviations
from limen.study.record.lock import lock_path, read_lock
from limen.study.record.publishing import public_name
from limen.study.record.types import Deviation, Lock, Plan

_ENCODING_ADVICE = (
    " This lock is from when every file that was not Unicode was read as cp1252. If yours is unchanged, "
    "`encoding: cp1252` reads it as it was registered."
)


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
