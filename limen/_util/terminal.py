"""What goes to the terminal: text that is safe to show, plain tables and progress."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO, TypeVar

from tqdm import tqdm

# Control characters but for tab and line break, marks that reorder text, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

T = TypeVar("T")


def printable(text: str) -> str:
    """Each character that could steer a terminal or break a page becomes its escape, such as \\x1b."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def show(*parts: object, sep: str = " ", end: str = "\n", file: TextIO | None = None) -> None:
    """As `print`, for text that may quote names, cells or a model's output."""
    print(printable(sep.join(map(str, parts))), end=end, file=file or sys.stdout, flush=True)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], *, numeric: bool = False) -> str:
    """Columns aligned to the left. In a `numeric` table, all but the first are aligned to the right."""
    lines = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    align = str.rjust if numeric else str.ljust
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(align, line[1:], widths[1:])]).rstrip() for line in lines
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    show(format_table(header, rows))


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
