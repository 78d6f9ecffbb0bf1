"""Registering a study, once nothing is known that would make its run fail."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from limen._util.storage import digest
from limen.errors import ConfigError, DataError, DeviationError, LimenError
from limen.evaluation.data.guards import MIN_CLUSTERS, MIN_ROWS, Notes, require_enough
from limen.evaluation.inference.sign_flips import smallest_p_value
from limen.extraction import Extractor
from limen.records import Item
from limen.results.exposure import read_ledger
from limen.results.lock import describe_deviations, lock_path, replaced_path, seal_lock, write_lock
from limen.results.sealing import now
from limen.results.types import ROLES, Lock
from limen.study.config.compose import Sweep, command
from limen.study.design.analysis import Analysis
from limen.study.design.cells import Cell
from limen.study.design.materials import Materials
from limen.study.design.workload import Workload, make_workload
from limen.study.features.outcomes import requests_for
from limen.study.prereg.exposure import ExposureCheck, ledger_path, read_history
from limen.study.prereg.plan import freeze
from limen.study.prereg.status import Prepared
from limen.version import __version__


def register(prepared: Prepared, *, replace_lock: bool = False) -> tuple[Path, Lock]:
    """Write the study's lock. Registering the same plan again keeps the first lock and its date."""
    path = lock_path(prepared.materials.sweep.path)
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
    exposure = ExposureCheck(workload, plan_digest, read_history(sweep)).before_lock(None)
    _check_feasible(sweep, workload)
    return seal_lock(
        {
            "study": sweep.settings.name,
            "registered_at": now(),
            "limen_version": __version__,
            "command": command(sweep),
            "replaces": prepared.lock["digest"] if prepared.lock else None,
            "comparisons": len(workload.analyses),
            "default_roles": _default_roles(prepared.materials),
            "earlier_looks": exposure.openings,
            "explored_clusters": exposure.explored,
            "notes": [*workload.notes, *exposure.sentences(workload), *_cautions(sweep, workload)],
            "plan_digest": plan_digest,
            "plan": plan,
        }
    )


def _default_roles(materials: Materials) -> dict[str, dict[str, list[str]]]:
    """By variant and hypothesis, the roles whose list says `default`."""
    return {
        variant.label: {
            hypothesis.name: [role for role in ROLES if "default" in getattr(hypothesis, role)]
            for hypothesis in variant.hypotheses
        }
        for variant in materials.variants
    }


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


def _check_feasible(sweep: Sweep, workload: Workload) -> None:
    for analysis in workload.analyses:
        _check_sides(analysis, workload)
    _check_alpha_is_reachable(workload)
    distinct = {_inputs_of(cell): cell for cell in workload.cells if not cell.model.saved}
    for cell in distinct.values():
        extractor = Extractor(cell.job.model, **cell.job.options)
        if not sweep.launcher.is_remote:
            _check_device(extractor)
        _check_inputs(cell, extractor)


def _inputs_of(cell: Cell) -> str:
    """Equal for cells that differ only in how they sample."""
    job = cell.job
    return digest([cell.model.name, id(cell.family), job.decoding.max_new_tokens, job.options, job.further])


def _check_sides(analysis: Analysis, workload: Workload) -> None:
    rows = [(cell.family.name, item) for cell in workload.cells_of(analysis) for item in cell.family.items]
    sides = {"its data": rows}
    if analysis.confirmation:
        sides = {
            "its exploration split": [row for row in rows if row[1].cluster not in workload.confirmation],
            "its confirmation split": [row for row in rows if row[1].cluster in workload.confirmation],
        }
    for side, chosen in sides.items():
        where = f"Hypothesis {analysis.hypothesis!r}: {side}"
        _check_enough([item for _, item in chosen], analysis, where)
        if analysis.leave_family_out and len({family for family, _ in chosen}) < 2:
            raise DataError(f"{where} has items of one family only, so none can be left out. Add items.")


def _check_enough(items: Sequence[Item], analysis: Analysis, where: str) -> None:
    clusters = [item.cluster for item in items]
    too_few_rows = analysis.design.level == "response" and len(items) < MIN_ROWS
    if too_few_rows or len(set(clusters)) < MIN_CLUSTERS:
        raise DataError(
            f"{where} has {len(items)} items in {len(set(clusters))} clusters, and a comparison needs at "
            f"least {MIN_ROWS} rows and {MIN_CLUSTERS} clusters. Add items, or change confirmation.fraction."
        )
    outcome = analysis.design.outcome
    given = [item.label if outcome in ("label", "correct") else item.columns.get(outcome) for item in items]
    if all(isinstance(value, float | int) for value in given):  # the file's own, so they are no result
        values = np.array(given, dtype=float)
        require_enough(values, np.array(clusters), set(values) == {0, 1}, Notes(), where)


def _check_alpha_is_reachable(workload: Workload) -> None:
    """Holm's method rejects nothing until one p-value passes α over the number of comparisons."""
    analyses = workload.analyses
    sizes = [(len(workload.clusters(each)), each.options["permutations"]) for each in analyses]
    floors = [smallest_p_value(*size) for size in sizes]
    is_stuck = all(
        each.correction == "holm" and floor > each.options["alpha"] / len(analyses)
        for each, floor in zip(analyses, floors, strict=True)
    )
    for analysis, floor, (clusters, draws) in zip(analyses, floors, sizes, strict=True):
        if is_stuck or floor > analysis.options["alpha"]:
            raise ConfigError(
                f"Hypothesis {analysis.hypothesis!r} cannot reach α = {analysis.options['alpha']:g} over "
                f"{len(analyses)} comparison(s): with {clusters} clusters and {draws} permutations, p is at "
                f"least {floor:.2g}. Add items or raise evaluation.permutations."
            )


def _check_device(extractor: Extractor) -> None:
    try:
        extractor.check_device()
    except ConfigError as error:
        raise ConfigError(
            f"{error} The device is no part of the plan: to run elsewhere, register with device=auto."
        ) from error


def _check_inputs(cell: Cell, extractor: Extractor) -> None:
    job, family = cell.job, cell.family
    refusals = extractor.refusals(job.requests, job.decoding, chat=job.chat)
    for follow_up in job.follow_ups:
        refusals = refusals or follow_up.refusals()
    if refusals:
        items = [item for item in family.items for _ in requests_for(family, [item])]
        index, error = min(refusals.items())
        origin = items[index].origin
        count = len({items[each].id for each in refusals})
        kind: type[LimenError] = type(error)
        raise kind(
            f"{cell.model.name} cannot run {count:,} item(s) of {family.name!r}"
            f"{f', such as that of {origin.place}' if origin else ''}. {error}"
        )
