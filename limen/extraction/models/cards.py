"""Spread the workers of one run over a machine's CUDA cards."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

_PROCESS = uuid4().hex


def take_card(folder: Path) -> None:
    """Make the next card in turn this process's default. Workers take numbers in the `folder` they share."""
    import torch

    if (cards := torch.cuda.device_count()) > 1:
        torch.cuda.set_device(_worker_number(folder, f'"{_PROCESS}-{os.getpid()}"') % cards)


def _worker_number(folder: Path, name: str) -> int:
    for number in count():
        ticket = folder / f"{number}.worker.json"
        with suppress(FileExistsError), ticket.open("x", encoding="ascii") as file:
            file.write(name)
        if ticket.read_text(encoding="ascii") == name:
            break
    return number
