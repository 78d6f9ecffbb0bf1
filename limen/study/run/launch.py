"""Running a study's extraction: in this process, in local workers, or as a Slurm array.

A cell's items are split into tasks, which only fill the cache. Each is read from a file in the folder of its
launch and leaves its outcome there, so a worker that died is one that left none.
"""

import json
import math
import os
import shutil
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np
from joblib import Parallel, delayed

from limen._util.storage import digest, to_json, write_atomically
from limen._util.terminal import printable, progress_bar
from limen.errors import LimenError, StorageError
from limen.extraction.models.devices import take_card
from limen.extraction.models.snapshots import known_digests
from limen.results.publishing import public_message, without_paths
from limen.study.config.compose import Sweep
from limen.study.design.cells import CellJob
from limen.study.run.queues import is_in_use, run_in_queue

# By launcher, the setting that counts its workers, and Hydra's default, which asks for as many as there are.
_WORKER_COUNTS = {"joblib": ("n_jobs", -1), "submitit_slurm": ("array_parallelism", 256)}
_FEW_RESPONSES = 16


@dataclass(frozen=True)
class Failure:
    """Why a cell has no rows."""

    message: str
    user_can_fix: bool
    is_storage: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Self:
        known = isinstance(error, LimenError)
        message = str(error) if known else f"{type(error).__name__}: {error}"
        return cls(message, known, isinstance(error, StorageError))


def run_jobs(jobs: Sequence[CellJob], sweep: Sweep, root: Path) -> dict[CellJob, CellJob | Failure]:
    """Fill the cache. By job: why it failed, or the job to read in its place, if there is one."""
    for earlier in list(root.glob("*")):
        if not is_in_use(earlier):
            _remove(earlier)
    launcher, folder = sweep.launcher.name, root / uuid4().hex[:8]
    outcomes: dict[CellJob, CellJob | Failure] = {}
    missing = {job: count for job in jobs if (count := job.size - job.count_cached())}
    for job in list(missing) if launcher != "basic" else ():
        # A new process has not allowed torch the coarser arithmetic that this one may have.
        plain = [
            {key: value for key, value in each.items() if key != "arithmetic"} for each in job.conditions
        ]
        if plain != job.conditions and (found := job.computed_under(plain)).count_cached() == job.size:
            outcomes[job] = found
            del missing[job]
    if not missing:
        return outcomes
    settings, owners = sweep.launcher.settings(folder), list[CellJob]()
    try:
        counts = _task_counts(missing, sweep, settings)
        for job, share in zip(missing, _shares(list(missing)), strict=True):
            for task in split(share, counts[job], seed=missing[job]):
                content = {"job": task.to_dict(), "digests": known_digests}
                write_atomically(folder / f"{len(owners)}.job.json", to_json(content))
                owners.append(job)
        ends = _run_tasks(len(owners), launcher, settings, folder)
        for job in missing:
            own = [end for end, owner in zip(ends, owners, strict=True) if owner is job]
            if failures := [end for end in own if isinstance(end, Failure)]:
                outcomes[job] = failures[0]
            elif launcher != "basic":
                used = {digest(each): each for end in own if isinstance(end, list) for each in end}
                outcomes[job] = job.computed_under(list(used.values()))
    except LimenError:
        _remove(folder)
        raise
    if any(isinstance(end, Failure) for end in ends):
        _keep_only_logs(folder)
    else:
        _remove(folder)
    return outcomes


def _task_counts(missing: dict[CellJob, int], sweep: Sweep, settings: dict[str, Any]) -> dict[CellJob, int]:
    """Each worker holds a model, so cells are split only over as many as the study states."""
    if sweep.settings.jobs_per_cell:
        return dict.fromkeys(missing, sweep.settings.jobs_per_cell)
    key, default = _WORKER_COUNTS.get(sweep.launcher.name, ("", None))
    workers = 1 if settings.get(key) in (default, None) else max(settings[key], 1)
    total = sum(missing.values())
    return {job: math.ceil(workers * count / total) for job, count in missing.items()}


def _shares(jobs: Sequence[CellJob]) -> Iterator[CellJob]:
    """Further samples are the same for every seed, so only the first seed's workers draw them."""
    seen = []
    for job in jobs:
        unseeded = job.model, job.options, job.further, job.chat, replace(job.decoding, seed=0), job.requests
        yield replace(job, is_later_seed=bool(job.further) and unseeded in seen)
        seen.append(unseeded)


def split(job: CellJob, count: int, seed: int) -> Iterator[CellJob]:
    """Equal requests stay together, so that no two workers compute one entry.

    So do a prompt's few responses, which share its pass. A resumed run has another `seed`, and so spreads
    what one worker left undone over them all.
    """
    prompts = [str(request.prompt) for request in job.requests]
    sizes, places = Counter(prompts), dict[tuple[str, str | None], int]()
    groups = [
        places.setdefault((prompt, request.response if sizes[prompt] > _FEW_RESPONSES else None), len(places))
        for prompt, request in zip(prompts, job.requests, strict=True)
    ]
    count = min(count, len(places))
    parts = np.random.default_rng(seed).permutation(len(places))[groups] % count
    for part in range(count):
        requests = [job.requests[index] for index in np.flatnonzero(parts == part)]
        name = job.name if count == 1 else f"{job.name} ({part + 1} of {count})"
        yield replace(job, name=name, requests=requests)


@dataclass(frozen=True)
class _Worker:
    folder: Path
    parent: int  # the process that runs the study

    def __call__(self, number: int) -> None:
        content = json.loads((self.folder / f"{number}.job.json").read_bytes())
        known_digests.update(content["digests"])
        job = CellJob.from_dict(content.pop("job"))
        try:
            if os.getpid() != self.parent:
                take_card(self.folder)
            with progress_bar(job.name, job.size, "seq") as bar:
                job.fill_cache(bar.update)
            outcome: dict[str, Any] = {"conditions": job.conditions}
        except Exception as error:
            details = printable(f"{job.name}\n{traceback.format_exc()}")
            write_atomically(self.folder / f"{number}.error.txt", details)
            outcome = {"failure": vars(Failure.of(error))}
        write_atomically(self.outcome(number), to_json(outcome))

    def outcome(self, number: int) -> Path:
        return self.folder / f"{number}.outcome.json"

    def checkpoint(self, number: int) -> Any:
        """submitit calls this to queue a preempted or timed-out task again. The cache holds its progress."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, number)


def _run_tasks(
    count: int, launcher: str, settings: dict[str, Any], folder: Path
) -> list[list[dict[str, Any]] | Failure]:
    """For each task, the conditions that it was computed under, or why it failed."""
    worker, crashes = _Worker(folder, os.getpid()), dict[int, BaseException]()
    if launcher == "basic":
        for number in range(count):
            worker(number)
    elif launcher == "joblib":
        crashes = _run_in_pool(worker, range(count), settings)
    else:
        crashes = run_in_queue(worker, count, launcher.removeprefix("submitit_"), settings, folder)
    ends = []
    for number in range(count):
        if worker.outcome(number).exists():
            outcome = json.loads(worker.outcome(number).read_bytes())
            end = Failure(**outcome["failure"]) if "failure" in outcome else outcome["conditions"]
        elif number in crashes:
            end = Failure.of(crashes[number])
        else:
            end = Failure("The worker ended without a result.", user_can_fix=False)
        # A full disk is no fault of the cell. Leaving no results lets the same command resume in place.
        if isinstance(end, Failure) and end.is_storage:
            raise StorageError(end.message)
        ends.append(end)
    return ends


def _run_in_pool(
    worker: _Worker, numbers: Sequence[int], settings: dict[str, Any]
) -> dict[int, BaseException]:
    # Hydra's schema holds these as text, since each may also be a word or a formula.
    counts = ("pre_dispatch", "batch_size", "max_nbytes")
    typed = settings | {key: int(settings[key]) for key in counts if str(settings[key]).isdecimal()}
    try:
        Parallel(**typed | {"backend": "loky"})(map(delayed(worker), numbers))
    except Exception as error:
        if len(numbers) == 1:
            return {numbers[0]: error}
        # A dead worker takes the pool down. Running what is left one by one finds the culprit.
        left = (number for number in numbers if not worker.outcome(number).exists())
        return {
            number: crash for each in left for number, crash in _run_in_pool(worker, [each], settings).items()
        }
    return {}


def _remove(path: Path) -> None:
    """With the jobs folder, once that is empty."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()


def _keep_only_logs(folder: Path) -> None:
    """They lie in the run's folder, which gets shared, so paths and quotations are taken out of them."""
    for path in [each for each in folder.rglob("*") if each.is_file()]:
        if path.suffix in (".txt", ".err", ".out"):
            lines = path.read_text("utf-8", "backslashreplace").splitlines()
            public = (without_paths(x) if x.startswith('  File "') else public_message(x) for x in lines)
            write_atomically(path, "".join(f"{line}\n" for line in public))
        else:
            path.unlink()
