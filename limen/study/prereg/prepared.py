"""A study loaded, planned and compared with its lock."""

from dataclasses import dataclass
from typing import Any

from limen.errors import DeviationError
from limen.study.config.compose import Sweep
from limen.study.design.materials import Materials, gather
from limen.study.design.workload import Workload, make_workload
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
    differences = deviations(lock["plan"], frozen) if lock else []
    return Prepared(
        materials, frozen, lock, differences, make_workload(materials, open_confirmation=lock is not None)
    )
