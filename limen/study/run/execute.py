"""A study from its plan to its saved results."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

from limen.errors import LimenWarning
from limen.features.caveats import caveats_of
from limen.storage import file_digest, jsonable
from limen.study.claims.conclusions import conclude
from limen.study.design.workload import Workload
from limen.study.prereg.prepared import Prepared
from limen.study.prereg.standing import open_run
from limen.study.record.lock import write_lock
from limen.study.record.provenance import command, environment, now
from limen.study.record.results import read_features, write_features, write_results
from limen.study.record.rundir import FEATURES_FILE, JOBS_FOLDER, LOCK_FILE
from limen.study.run.launch import run_jobs
from limen.study.run.pooling import pool


def execute(prepared: Prepared, folder: Path) -> dict[str, Any]:
    sweep, workload = prepared.materials.sweep, prepared.workload
    provenance = {"started_at": now(), **environment(sweep.folder)}
    registration = open_run(prepared)
    for note in workload.notes:
        warnings.warn(note, LimenWarning, stacklevel=2)
    failures = run_jobs([cell.job for cell in workload.cells], sweep, folder / JOBS_FOLDER)
    pooled = pool(workload, failures, sweep.settings.report.examples)
    write_features(folder, pooled.features)
    cells = jsonable(pooled.cells)
    # Read back from the file, so that `limen verify` starts from exactly the same table.
    conclusions = conclude(read_features(folder), workload.analyses, cells)
    if prepared.lock:
        write_lock(folder / LOCK_FILE, prepared.lock)
    models = {
        cell.model.name: asdict(cell.model.identity) | {"name": cell.model.name} for cell in workload.cells
    }
    return write_results(
        folder,
        {
            "kind": "study",
            "status": "incomplete" if conclusions["not_evaluated"] else "complete",
            "study": sweep.settings.name,
            "question": sweep.settings.question,
            "registration": registration,
            **conclusions,
            "notes": workload.notes,
            "cells": cells,
            "models": list(models.values()),
            "sources": {family.name: family.source for family in prepared.materials.families},
            "examples": pooled.examples,
            "caveats": _caveats(workload),
            "analyses": [analysis.to_dict() for analysis in workload.analyses],
            "config": prepared.frozen,
            "features_sha256": file_digest(folder / FEATURES_FILE),
            "provenance": provenance
            | {
                "finished_at": now(),
                "command": command(sweep, allow_deviations=bool(prepared.deviations)),
                **sweep.settings.model_dump(include={"device", "device_map", "batch_size", "token_budget"}),
            },
        },
    )


def _caveats(workload: Workload) -> list[dict[str, str]]:
    caveats = (
        caveat
        for analysis in workload.analyses
        for caveat in caveats_of(analysis.design.metrics, workload.tables[analysis.table].signals)
    )
    return [asdict(caveat) for caveat in dict.fromkeys(caveats)]
