"""Spread the workers of one run over a machine's CUDA cards."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

# Held until the process ends, which frees its number for the worker that replaces it.
_tickets: dict[Path, tuple[int, BaseFileLock]] = {}


def take_card(folder: Path) -> None:
    """Make the next card in turn this process's default. Workers take numbers in the `folder` they share."""
    import torch

    if (cards := torch.cuda.device_count()) > 1:
        torch.cuda.set_device(_worker_number(folder) % cards)


def _worker_number(folder: Path) -> int:
    numbers = count()
    while folder not in _tickets:
        number = next(numbers)
        ticket = FileLock(folder / f"{number}.worker.json")
        with suppress(Timeout):
            ticket.acquire(blocking=False)
            _tickets[folder] = number, ticket
    return _tickets[folder][0]
