"""Submitting tasks through submitit, waiting for them, and cancelling them."""

import getpass
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from limen._util.storage import to_json, write_atomically
from limen._util.terminal import show
from limen.errors import ConfigError, LimenWarning

_SUBMITTED_FILE = "slurm.json"
_SECONDS_PER_QUERY = 10


def run_in_queue(
    work: Callable[[int], None], count: int, cluster: str, settings: dict[str, Any], folder: Path
) -> dict[int, BaseException]:
    """The errors of tasks that died. Hydra's own launcher gives up at the first, while the others run on."""
    from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
    from submitit import AutoExecutor

    shared = {each.name for each in fields(BaseQueueConf)}
    named = {key if key in shared else f"{cluster}_{key}": value for key, value in settings.items()}
    logs, requeues = named.pop("submitit_folder"), named.pop("slurm_max_num_timeout", 0)
    try:
        executor = AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=requeues)
        executor.update_parameters(**named)
        tasks = executor.map_array(work, range(count))
    except (RuntimeError, ValueError, OSError) as error:
        raise ConfigError(
            f"The {count} task(s) could not be submitted: {str(error).strip()}\nCorrect hydra.launcher, and "
            "run the same command again. If they are too many, lower array_parallelism or jobs_per_cell."
        ) from error

    def cancel() -> None:
        for task in tasks:
            task.cancel(check=False)

    with _cancelled_if_interrupted(cancel):
        job = tasks[0].job_id.partition("_")[0] if cluster == "slurm" else None
        if job:
            write_atomically(
                folder / _SUBMITTED_FILE, to_json({"job": job, "tasks": count, "is_listed": _is_queued(job)})
            )
        _wait(tasks, folder)
    return {number: crash for number, task in enumerate(tasks) if task.done() and (crash := task.exception())}


def _wait(tasks: Sequence[Any], folder: Path) -> None:
    """submitit learns of a dead task from Slurm's accounts, which a cluster need not keep."""
    asked_at = time.monotonic()
    while tasks := [task for task in tasks if not task.done()]:
        time.sleep(1)
        if time.monotonic() - asked_at > _SECONDS_PER_QUERY:
            if _is_live(folder) is False:
                return
            asked_at = time.monotonic()


def is_in_use(folder: Path) -> bool:
    """Whether Slurm tasks of a killed run may still need its folder. Those that surely run are waited for."""
    if not (submitted := _submitted(folder)):
        return False
    if is_live := _is_live(folder):
        job = str(submitted["job"])
        show(f"Waiting for Slurm job {job}, which an earlier run left. Ctrl-C cancels it.", file=sys.stderr)
        with _cancelled_if_interrupted(lambda: subprocess.call(["scancel", "--", job])):
            while is_live := _is_live(folder):
                time.sleep(_SECONDS_PER_QUERY)
    if is_live is False or len(list(folder.glob("*.outcome.json"))) == submitted["tasks"]:
        return False
    warnings.warn(
        f"Slurm does not say whether job {submitted['job']} of an earlier run has ended. Once it has, remove "
        f"{folder}, which holds your prompts.",
        LimenWarning,
        stacklevel=2,
    )
    return True


def _submitted(folder: Path) -> dict[str, Any] | None:
    path = folder / _SUBMITTED_FILE
    return json.loads(path.read_bytes()) if path.is_file() else None


def _is_live(folder: Path) -> bool | None:
    """None where the queue cannot tell. A job that it never listed may be on another cluster."""
    submitted = _submitted(folder)
    return _is_queued(submitted["job"]) if submitted and submitted["is_listed"] else None


def _is_queued(job: str) -> bool | None:
    command = ["squeue", "--all", "--noheader", "--format=%F", f"--user={getpass.getuser()}"]
    try:
        return job in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return None


@contextmanager
def _cancelled_if_interrupted(cancel: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):
            cancel()
        raise
