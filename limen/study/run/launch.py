"""Running a study's extraction jobs: in this process, in local workers, or as a Slurm array.

A job only fills the cache. It gets its task from a file in the run's jobs folder, and leaves its outcome
there, so a worker that died is one that left none.
"""

import json
import os
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from joblib import Parallel, delayed

from limen._util.storage import to_json, write_atomically
from limen._util.terminal import printable, progress_bar
from limen.errors import LimenError, StorageError
from limen.extraction.models.devices import take_card
from limen.results.publishing import public_message, without_paths
from limen.study.config.compose import Sweep
from limen.study.config.hydra_app import Launcher
from limen.study.design.cells import CellJob


@dataclass(frozen=True)
class Failure:
    """Why a cell has no rows."""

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
    """Fill the cache for every job that needs it. Returns those that failed."""
    shutil.rmtree(folder, ignore_errors=True)
    pending = {number: job for number, job in enumerate(jobs) if job.count_cached() < job.size}
    if not pending:
        return {}
    for number, job in pending.items():
        write_atomically(folder / f"{number}.job.json", to_json(job.to_dict()))
    crashes, is_settled = _launch(list(pending), sweep.launcher, folder)
    failures = {}
    for number, job in pending.items():
        outcome = folder / f"{number}.outcome.json"
        # A dead worker takes a local pool down. Running what is left one by one finds the culprit.
        if not outcome.exists() and not is_settled and len(pending) > 1:
            crashes |= _launch([number], sweep.launcher, folder)[0]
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


@dataclass(frozen=True)
class _Worker:
    folder: Path
    parent: int  # the process that runs the study

    def __call__(self, number: int) -> None:
        job = CellJob.from_dict(json.loads((self.folder / f"{number}.job.json").read_bytes()))
        outcome = None
        try:
            if os.getpid() != self.parent:
                take_card(self.folder)
            with progress_bar(job.name, job.size, "seq") as bar:
                job.fill_cache(bar.update)
        except Exception as error:
            details = printable(f"{job.name}\n{traceback.format_exc()}")
            write_atomically(self.folder / f"{number}.error.txt", details)
            outcome = vars(Failure.of(error))
        write_atomically(self.folder / f"{number}.outcome.json", to_json(outcome))

    def checkpoint(self, number: int) -> Any:
        """submitit calls this to queue a preempted or timed-out task again. The cache holds its progress."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, number)


def _launch(numbers: list[int], launcher: Launcher, folder: Path) -> tuple[dict[int, Failure], bool]:
    """Why jobs may have left no outcome, and whether each has had its own try."""
    worker = _Worker(folder, os.getpid())
    try:
        if launcher.name == "basic":
            for number in numbers:
                worker(number)
        elif launcher.name == "joblib":
            _run_in_pool(worker, numbers, launcher.settings(folder))
        else:
            cluster = launcher.name.removeprefix("submitit_")
            return _run_in_queue(worker, numbers, cluster, launcher.settings(folder)), True
    except Exception as error:
        return dict.fromkeys(numbers, Failure.of(error)), False
    return {}, True


def _run_in_pool(worker: _Worker, numbers: list[int], settings: dict[str, Any]) -> None:
    # Hydra's schema holds these as text, since each may also be a word or a formula.
    counts = ("pre_dispatch", "batch_size", "max_nbytes")
    settings |= {key: int(settings[key]) for key in counts if str(settings[key]).isdecimal()}
    Parallel(**settings | {"backend": "loky"})(map(delayed(worker), numbers))


def _run_in_queue(
    worker: _Worker, numbers: list[int], cluster: str, settings: dict[str, Any]
) -> dict[int, Failure]:
    """Waits for every task. Hydra's own launcher gives up at the first that dies, while the others run on."""
    from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
    from submitit import AutoExecutor

    shared = {each.name for each in fields(BaseQueueConf)}
    named = {key if key in shared else f"{cluster}_{key}": value for key, value in settings.items()}
    folder, requeues = named.pop("submitit_folder"), named.pop("slurm_max_num_timeout", 0)
    executor = AutoExecutor(folder, cluster=cluster, slurm_max_num_timeout=requeues)
    executor.update_parameters(**named)
    tasks = zip(numbers, executor.map_array(worker, numbers), strict=True)
    return {number: Failure.of(error) for number, task in tasks if (error := task.exception())}


def _keep_only_logs(folder: Path) -> None:
    """They lie in the run's folder, which gets shared, so paths and quotations are taken out of them."""
    for path in [each for each in folder.rglob("*") if each.is_file()]:
        if path.suffix in (".txt", ".err", ".out"):
            lines = path.read_text("utf-8", "backslashreplace").splitlines()
            public = (without_paths(x) if x.startswith('  File "') else public_message(x) for x in lines)
            write_atomically(path, "".join(f"{line}\n" for line in public))
        else:
            path.unlink()
