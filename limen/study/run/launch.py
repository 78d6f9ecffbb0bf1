"""Running extraction jobs through Hydra's sweeper and the study's launcher."""

import json
import os
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from limen._util.storage import to_json, write_atomically
from limen._util.terminal import printable, progress_bar
from limen.errors import LimenError, StorageError
from limen.extraction.models.devices import take_card
from limen.results.publishing import public_message, without_paths
from limen.study.config.compose import Sweep
from limen.study.config.hydra_app import as_text, hydra_app, key_of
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
    crashes, is_settled = _launch(list(pending), sweep, folder)
    failures = {}
    for number, job in pending.items():
        outcome = folder / f"{number}.outcome.json"
        # A dead worker takes a local pool down. Running what is left one by one finds the culprit.
        if not outcome.exists() and not is_settled and len(pending) > 1:
            crashes |= _launch([number], sweep, folder)[0]
        if not outcome.exists():
            failures[job] = crashes.get(number) or Failure(
                "The worker ended without a result.", user_can_fix=False
            )
        elif recorded := json.loads(outcome.read_bytes()):
            failures[job] = Failure(**recorded)
        # A full disk is no fault of the cell. Leaving no results lets the same command resume in place.
        if job in failures and failures[job].is_storage:
            shutil.rmtree(folder, ignore_errors=True)
            raise StorageError(failures[job].message)
    if failures:
        _keep_only_logs(folder)
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return failures


def _keep_only_logs(folder: Path) -> None:
    """They lie in the run's folder, which gets shared, so paths and quotations are taken out of them."""
    for path in [each for each in folder.rglob("*") if each.is_file()]:
        if path.suffix in (".txt", ".err", ".out"):
            lines = path.read_text("utf-8", "backslashreplace").splitlines()
            public = (without_paths(x) if x.startswith('  File "') else public_message(x) for x in lines)
            write_atomically(path, "".join(f"{line}\n" for line in public))
        else:
            path.unlink()


def _launch(numbers: list[int], sweep: Sweep, folder: Path) -> tuple[dict[int, Failure], bool]:
    """Why jobs may have left no outcome, and whether each has had its own try."""
    config = sweep.launcher.config | {"sweep": {"dir": as_text(str(folder)), "subdir": "${job}"}}
    app = hydra_app(sweep.folder, {"hydra": config, "job": 0})
    given = [each for each in sweep.launcher.overrides if not key_of(each).startswith("hydra.sweep.")]
    overrides = [*given, f"job={','.join(map(str, numbers))}"]
    try:
        app.multirun("limen", partial(_work, folder, os.getpid()), overrides, with_log_configuration=False)
    except Exception as error:
        # submitit's launcher gives up at the first dead task, while the others are queued or running.
        endings = [task.exception() for task in _submitted_tasks(error)]
        if len(endings) == len(numbers):
            return {
                number: Failure.of(end) for number, end in zip(numbers, endings, strict=True) if end
            }, True
        return dict.fromkeys(numbers, Failure.of(error)), False
    return {}, True


def _submitted_tasks(error: Exception) -> list[Any]:
    """Hydra hands out no handle on them, so they are read from the frame of the launcher that gave up."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if (
            frame.f_globals.get("__name__", "").endswith(".submitit_launcher")
            and frame.f_code.co_name == "launch"
        ):
            return list(frame.f_locals.get("jobs", ()))
    return []


def _work(folder: Path, parent: int, config: Any) -> None:
    job = CellJob.from_dict(json.loads((folder / f"{config.job}.job.json").read_bytes()))
    outcome = folder / f"{config.job}.outcome.json"
    try:
        if os.getpid() != parent:
            take_card(folder)
        with progress_bar(job.name, job.size, "seq") as bar:
            job.fill_cache(bar.update)
    except Exception as error:
        write_atomically(
            folder / f"{config.job}.error.txt", printable(f"{job.name}\n{traceback.format_exc()}")
        )
        write_atomically(outcome, to_json(vars(Failure.of(error))))
    else:
        write_atomically(outcome, "null")
