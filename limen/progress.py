"""Progress bars that stay short in a log file."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from limen.terminal import one_line

T = TypeVar("T")


def progress_bar(description: str | None, total: int, unit: str) -> tqdm:
    """A bar to `update` as work is done. Without a description it shows nothing."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description and one_line(description),
        total=total,
        unit=unit,
        mininterval=interval,
        maxinterval=60,
        disable=description is None,
    )


def with_progress(items: Iterable[T], description: str | None, total: int, unit: str) -> Iterator[T]:
    """The items, with a bar that moves as each is finished with."""
    with progress_bar(description, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
