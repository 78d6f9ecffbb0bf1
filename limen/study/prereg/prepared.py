"""A study loaded, planned and compared with its lock."""

from dataclasses import dataclass, replace
from typing import Any

from limen.errors import DeviationError
from limen.study.config.compose import Sweep
from limen.study.design.materials import Materials, gather, with_registered_columns
from limen.study.design.workload import Workload, make_workload
from limen.study.prereg.defaults import notes_on_defaults, registered_defaults
from limen.study.prereg.freeze import deviations, freeze, locked_models
from limen.study.record.lock import describe_deviations, lock_path, read_lock


@dataclass(frozen=True)
class Prepared:
    """A study, checked against its lock if it has one."""

    materials: Materials
    frozen: dict[str, Any]
    lock: dict[str, Any] | None
    deviations: list[dict[str, Any]]
    workload: Workload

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
    if lock is None:
        return Prepared(materials, frozen, None, [], make_workload(materials, open_confirmation=False))
    differences, notes = deviations(lock["plan"], frozen), []
    if differences:
        as_registered = with_registered_columns(materials, registered_defaults(lock))
        # A study that deviates in any other way is no longer the registered one, and gets today's columns.
        if not deviations(lock["plan"], registered_plan := freeze(as_registered)):
            notes = notes_on_defaults(differences)
            materials, frozen, differences = as_registered, registered_plan, []
    workload = make_workload(materials, open_confirmation=True)
    return Prepared(materials, frozen, lock, differences, replace(workload, notes=(*workload.notes, *notes)))
