"""A study loaded, planned and compared with its lock."""

from dataclasses import dataclass, replace

from limen.errors import DeviationError
from limen.study.config.compose import Sweep
from limen.study.design.materials import Materials, gather, with_registered_columns
from limen.study.design.workload import Workload, make_workload
from limen.study.prereg.defaults import notes_on_defaults, registered_defaults
from limen.study.prereg.freeze import freeze, locked_models
from limen.study.record.deviations import describe_deviations, deviations
from limen.study.record.lock import lock_path, read_lock
from limen.study.record.types import Deviation, Lock, Plan


@dataclass(frozen=True)
class Prepared:
    """A study, checked against its lock if it has one."""

    materials: Materials
    plan: Plan
    lock: Lock | None
    deviations: list[Deviation]
    workload: Workload

    def refuse_deviations(self) -> None:
        if self.deviations:
            study = self.materials.sweep.path
            raise DeviationError(
                f"{study.name} differs from {lock_path(study).name}:\n"
                f"{describe_deviations(self.deviations)}\n"
                "Undo the change, or run with --allow-deviations for results labelled exploratory."
            )


def prepare(sweep: Sweep) -> Prepared:
    lock = read_lock(lock_path(sweep.path))
    materials = gather(sweep, locked_models(lock["plan"]) if lock else {})
    if lock is None:
        return Prepared(
            materials, freeze(materials), None, [], make_workload(materials, open_confirmation=False)
        )
    materials, notes = _as_registered(materials, lock)
    plan, workload = freeze(materials, lock), make_workload(materials, open_confirmation=True)
    workload = replace(workload, notes=(*workload.notes, *notes))
    return Prepared(materials, plan, lock, deviations(lock["plan"], plan), workload)


def _as_registered(materials: Materials, lock: Lock) -> tuple[Materials, list[str]]:
    """With the lock's columns where `default` has since grown, and notes that say so.

    A study that deviates in any other way is no longer the registered one, and gets today's columns.
    """
    if differences := deviations(lock["plan"], freeze(materials, lock)):
        registered = with_registered_columns(materials, registered_defaults(lock))
        if not deviations(lock["plan"], freeze(registered, lock)):
            return registered, notes_on_defaults(differences)
    return materials, []
