"""What would make a registered run fail, and can be known before any model has run."""

from collections.abc import Sequence

import numpy as np

from limen.errors import ConfigError, DataError, LimenError
from limen.evaluation import smallest_p_value
from limen.evaluation.data.guards import MIN_CLUSTERS, MIN_ROWS, Notes, require_enough
from limen.extraction import Extractor
from limen.features.outcomes import requests_for
from limen.records import Item
from limen.storage import digest
from limen.study.config.compose import Sweep
from limen.study.design.analysis import Analysis
from limen.study.design.cells import Cell
from limen.study.design.workload import Workload


def check_feasible(sweep: Sweep, workload: Workload) -> None:
    for analysis in workload.analyses:
        _check_sides(analysis, workload)
    _check_reach(workload)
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
    too_few_rows = analysis.design.level != "token" and len(items) < MIN_ROWS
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


def _check_reach(workload: Workload) -> None:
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
