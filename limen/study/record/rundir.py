"""A folder of its own for each run."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from limen.errors import StorageError

RESULTS_FILE = "results.json"
FEATURES_FILE = "features.parquet"
LOCK_FILE = "lock.json"
JOBS_FOLDER = ".limen-jobs"
_OTHER_OUTPUTS = (
    FEATURES_FILE,
    LOCK_FILE,
    "report.html",
    "report.md",
    "figures",
    "table.csv",
    "table.tex",
    "methods.txt",
)


def default_run_dir(study: str) -> Path:
    return Path.cwd() / "runs" / study / datetime.now().strftime("%Y%m%d-%H%M%S")


@contextmanager
def claim_run_dir(root: Path) -> Iterator[Path]:
    """`root`, or else its first `run-N`, that no live run holds and where nothing would be overwritten."""
    for number in count(1):
        folder = root if number == 1 else root / f"run-{number}"
        # The system drops this lock when its process dies, so a killed run's folder is free again.
        claim = FileLock(folder / ".limen-claim")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            claim.acquire(blocking=False)
        except Timeout:
            continue
        except OSError as error:
            raise StorageError(f"Could not write to {folder}: {error.strerror}. Set output_dir.") from error
        try:
            unfinished = folder / ".limen-unfinished"
            taken = [RESULTS_FILE] if unfinished.exists() else [RESULTS_FILE, *_OTHER_OUTPUTS]
            if not any((folder / name).exists() for name in taken):
                if unfinished.exists():
                    _clear_leftovers(folder)
                unfinished.touch()
                yield folder
                unfinished.unlink()
                return
        finally:
            claim.release()


def _clear_leftovers(folder: Path) -> None:
    """What a killed run wrote would pass for part of the next."""
    for name in (RESULTS_FILE, *_OTHER_OUTPUTS):
        for path in (folder / name, *folder.glob(f".{name}.*.partial")):
            if path.is_file():
                path.unlink()
