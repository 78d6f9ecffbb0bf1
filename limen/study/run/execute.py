"""A study from its plan to its results."""

import ctypes
import platform
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import pandas as pd
import pyarrow as pa

from limen._util.storage import file_digest, to_json
from limen.errors import LimenWarning
from limen.results.folder import FEATURES_FILE, JOBS_FOLDER, LOCK_FILE, own_file, write_own
from limen.results.run import write_features
from limen.results.sealing import now, software
from limen.results.types import Conclusions, ModelRecord, RegistrationStatus, StudyResults
from limen.signals.signal import caveats_of
from limen.study.claims.cache import ComparisonCache
from limen.study.claims.conclusions import conclude
from limen.study.config.compose import command
from limen.study.design.cells import CellJob
from limen.study.design.workload import Workload
from limen.study.features.diagnostics import diagnostic_warnings
from limen.study.prereg.status import Prepared, open_run, require_sound_records
from limen.study.run.launch import Failure, run_jobs
from limen.study.run.pooling import Pooled, pool


def execute(prepared: Prepared, folder: Path) -> StudyResults:
    """Saves the features and the lock in `folder`. The results, examples included, are the caller's."""
    sweep, workload = prepared.materials.sweep, prepared.workload
    settings, started_at, versions = sweep.settings, now(), software(sweep.folder)
    require_sound_records(prepared)
    for note in workload.notes:
        warnings.warn(note, LimenWarning, stacklevel=2)
    pooled, conclusions, registration = _evaluate(prepared, _extract(prepared, folder), folder)
    if prepared.lock:
        write_own(folder, {LOCK_FILE: to_json(prepared.lock)})
    return {
        "kind": "study",
        "study": settings.name,
        "question": settings.question,
        "registration": registration,
        **conclusions,
        "notes": [*workload.notes, *_diagnostics(pooled), *pooled.notes],
        "cells": pooled.cells,
        "models": _models(workload),
        "sources": {family.name: dict(family.source) for family in prepared.materials.families},
        "examples": pooled.examples,
        "caveats": _caveats(workload),
        "analyses": [analysis.to_dict() for analysis in workload.analyses],
        "config": prepared.plan,
        "features_sha256": file_digest(folder / FEATURES_FILE),
        "provenance": {
            "started_at": started_at,
            **versions,
            "finished_at": now(),
            "command": command(sweep, allow_deviations=bool(prepared.deviations)),
            "device": settings.device,
            "device_map": settings.device_map,
            "batch_size": settings.batch_size,
            "token_budget": settings.token_budget,
        },
    }


def _extract(prepared: Prepared, folder: Path) -> Pooled:
    sweep, workload = prepared.materials.sweep, prepared.workload
    ends = run_jobs([cell.job for cell in workload.cells], sweep, folder / JOBS_FOLDER)
    failures = {job: end for job, end in ends.items() if isinstance(end, Failure)}
    computed = _with_jobs(workload, {job: end for job, end in ends.items() if isinstance(end, CellJob)})
    pooled = pool(computed, failures, sweep.settings.report.examples, sweep.settings.report.keep_labels)
    for warning in _diagnostics(pooled):
        warnings.warn(warning, LimenWarning, stacklevel=3)
    return pooled


def _diagnostics(pooled: Pooled) -> list[str]:
    return list(dict.fromkeys(warning for cell in pooled.cells for warning in diagnostic_warnings(cell)))


def _with_jobs(workload: Workload, jobs: dict[CellJob, CellJob]) -> Workload:
    cells = {cell: replace(cell, job=jobs.get(cell.job, cell.job)) for cell in workload.cells}
    tables = (replace(table, cells=tuple(cells[cell] for cell in table.cells)) for table in workload.tables)
    return replace(workload, cells=tuple(cells.values()), tables=tuple(tables))


def _evaluate(
    prepared: Prepared, pooled: Pooled, folder: Path
) -> tuple[Pooled, Conclusions, RegistrationStatus]:
    """The features are the first result that anyone can see, so they appear only once they are on record."""
    with own_file(folder, FEATURES_FILE) as scratch:
        write_features(scratch, pooled.features)
        # Read back from the file, so that `limen verify` starts from exactly the same table.
        pooled = replace(pooled, features=pd.DataFrame())
        _return_free_memory()
        pooled = replace(pooled, features=pd.read_parquet(scratch))
        _return_free_memory()
        cache = ComparisonCache(prepared.workload.cache_dir)
        conclusions = conclude(pooled.features, prepared.workload.analyses, pooled.cells, cache)
        if prepared.lock and not conclusions["comparisons"]:
            pooled = pooled.withheld()
            write_features(scratch, pooled.features)
        registration = open_run(prepared, set(pooled.features["family"]))
    cache.flush()
    return pooled, conclusions, registration


def _return_free_memory() -> None:
    """Arrow and glibc keep what the earlier stages freed, in pieces too small for the evaluation's arrays."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _models(workload: Workload) -> list[ModelRecord]:
    identities = {cell.model.name: cell.model.identity for cell in workload.cells}
    return [cast(ModelRecord, asdict(identity) | {"name": name}) for name, identity in identities.items()]


def _caveats(workload: Workload) -> list[dict[str, str]]:
    caveats = (
        caveat
        for analysis in workload.analyses
        for caveat in caveats_of(analysis.design.metrics, workload.tables[analysis.table].signals)
    )
    return [asdict(caveat) for caveat in dict.fromkeys(caveats)]
