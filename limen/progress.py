"""Progress: one line that each stage takes over in a terminal, and few lines in a log file."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from limen.terminal import one_line

T = TypeVar("T")


def progress_bar(description: str | None, total: int, unit: str) -> tqdm:
    """A bar to `update` as work is done. Without a description it shows nothing."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=description and one_line(description),
        total=total,
        unit=unit,
        leave=not is_terminal,
        mininterval=0.2 if is_terminal else 30,
        maxinterval=60,
        disable=description is None,
    )


def with_progress(items: Iterable[T], description: str | None, total: int, unit: str) -> Iterator[T]:
    """The items, with a bar that moves as each is finished with."""
    with progress_bar(description, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
