"""Progress bars that stay short in a log file."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(desc=description, total=total, unit=unit, mininterval=interval, maxinterval=60)
