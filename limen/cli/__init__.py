"""Arguments in, messages out. Each command imports what it needs, so that `--help` is instant."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from limen._util.terminal import show
from limen.cli.arguments import parse_arguments
from limen.errors import LimenError, LimenWarning


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    module, function = arguments.handler.split(":")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(), _safe_workers():
        warnings.simplefilter("default", LimenWarning)
        warnings.showwarning = _show_warning
        try:
            return int(getattr(import_module(f"limen.cli.{module}"), function)(arguments) or 0)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (LimenError, OSError) as error:
            show(f"error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            show("\nInterrupted. What was extracted is cached: the same command resumes.", file=sys.stderr)
            return 130


@contextmanager
def _safe_workers() -> Iterator[None]:
    """Workers start as `python -m`, which would import from the working folder."""
    earlier = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = earlier


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    show(f"warning: {message}", file=sys.stderr)
