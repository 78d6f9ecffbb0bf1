"""Running extraction jobs through Hydra's sweeper and the study's launcher."""

import json
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from limen.errors import LimenError, StorageError
from limen.progress import progress_bar
from limen.storage import to_json, write_atomically
from limen.study.config.compose import Sweep
from limen.study.config.hydra_app import as_text, hydra_app
from limen.study.design.cells import CellJob


@dataclass(frozen=True)
class Failure:
    message: str
    user_can_fix: bool
    is_storage: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Self:
        known = isinstance(error, LimenError)
        return cls(
            str(error) if known else f"{type(error).__name__}: {error}",
            known,
            isinstance(error, StorageError),
        )


def run_jobs(jobs: Sequence[CellJob], sweep: Sweep, folder: Path) -> dict[CellJob, Failure]:
    """Fill the cache for every job that needs it. `folder` carries jobs out and their outcomes back."""
    shutil.rmtree(folder, ignore_errors=True)
    pending = {number: job for number, job in enumerate(jobs) if job.count_cached() < job.size}
    if not pending:
        return {}
    for number, job in pending.items():
        write_atomically(folder / f"{number}.job.json", to_json(job.to_dict()))
    crash = _launch(list(pending), sweep, folder)
    failures = {}
    for number, job in pending.items():
        outcome = folder / f"{number}.outcome.json"
        # A worker that dies takes its launcher down. Running what is left one by one finds the culprit.
        if not outcome.exists() and len(pending) > 1:
            crash = _launch([number], sweep, folder)
        if not outcome.exists():
            failures[job] = crash or Failure("The worker ended without a result.", user_can_fix=False)
        elif recorded := json.loads(outcome.read_bytes()):
            failures[job] = Failure(**recorded)
        # A full disk is no fault of the cell. Leaving no results lets the same command resume in place.
        if job in failures and failures[job].is_storage:
            shutil.rmtree(folder, ignore_errors=True)
            raise StorageError(failures[job].message)
    if failures:
        for spent in [*folder.glob("*.json"), *folder.rglob("*.pkl")]:
            spent.unlink()
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return failures


def _launch(numbers: list[int], sweep: Sweep, folder: Path) -> Failure | None:
    config = sweep.launcher.config | {"sweep": {"dir": as_text(str(folder)), "subdir": "${job}"}}
    app = hydra_app(sweep.folder, {"hydra": config, "job": 0})
    overrides = [*sweep.launcher.overrides, f"job={','.join(map(str, numbers))}"]
    try:
        app.multirun("limen", partial(_work, folder), overrides, with_log_configuration=False)
    except Exception as error:
        return Failure.of(error)
    return None


def _work(folder: Path, config: Any) -> None:
    job = CellJob.from_dict(json.loads((folder / f"{config.job}.job.json").read_bytes()))
    outcome = folder / f"{config.job}.outcome.json"
    try:
        with progress_bar(job.name, job.size, "seq") as bar:
            job.fill_cache(bar.update)
    except Exception as error:
        write_atomically(folder / f"{config.job}.error.txt", f"{job.name}\n{traceback.format_exc()}")
        write_atomically(outcome, to_json(vars(Failure.of(error))))
    else:
        write_atomically(outcome, "null")
