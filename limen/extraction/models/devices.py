"""The device that a model runs on, and the arithmetic that it really runs in: dtype, quantisation, TF32."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from limen.errors import ConfigError

_SHORTCUTS = {"tf32": "TF32 matrix products", "bf16": "bfloat16 matrix products"}
_TF32_OVERRIDE = "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
# Held until the process ends, which frees its number for the worker that replaces it.
_worker_locks: dict[Path, tuple[int, BaseFileLock]] = {}


def choose_device(name: str) -> Any:
    import torch

    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, present in available.items() if present))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(
            f"device is {name!r}, which is unknown. Use auto, cpu, cuda, cuda:N or mps."
        ) from error
    beyond_last_card = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if not available.get(device.type) or beyond_last_card:
        raise ConfigError(f"device is {name!r}, which torch cannot find on this machine. Use auto or cpu.")
    return device


def single_device_map(name: str) -> dict[str, Any]:
    """With the card's number, since the threads that load weights do not share this one's default card."""
    import torch

    device = choose_device(name)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return {"": device}


def take_card(folder: Path) -> None:
    """Spread workers over a machine's CUDA cards. Each takes a number in the `folder` that they share."""
    import torch

    if (cards := torch.cuda.device_count()) > 1:
        torch.cuda.set_device(_worker_number(folder) % cards)


def _worker_number(folder: Path) -> int:
    numbers = count()
    while folder not in _worker_locks:
        number = next(numbers)
        lock = FileLock(folder / f"{number}.worker.json")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            _worker_locks[folder] = number, lock
    return _worker_locks[folder][0]


@dataclass(frozen=True)
class Precision:
    """How a model's weights are held while it runs, which for a quantised one depends on the machine."""

    dtype: str
    is_dequantised: bool = False


def describe_precision(precision: Precision, config: Mapping[str, Any], shortcuts: list[str]) -> str:
    """Such as "float32", or "bfloat16 with weights quantised by gptq (4-bit)"."""
    extras = shortcuts
    if settings := quantisation(config):
        bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else None
        bits = bits or settings.get("bits")
        method = settings.get("quant_method") or "bitsandbytes"
        state = "dequantised from" if precision.is_dequantised else "quantised by"
        named = f"weights {state} {getattr(method, 'value', method)}"
        extras = [f"{named} ({bits}-bit)" if bits else named, *shortcuts]
    return f"{precision.dtype} with {' and '.join(extras)}" if extras else precision.dtype


def quantisation(config: Mapping[str, Any]) -> Mapping[str, Any] | None:
    return config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")


def arithmetic_shortcuts(device: Any, dtype: str) -> list[str]:
    """Coarser arithmetic that the process has allowed torch on this device."""
    if "torch" not in sys.modules and _TF32_OVERRIDE not in os.environ:
        return []  # nothing can have been allowed, and a cached call is spared the import
    import torch

    try:
        kind = choose_device(device).type
    except ConfigError:
        return []  # only the cache can answer for a device that is not here
    if dtype != "float32" or kind == "mps":
        return []
    backend = torch.backends.cuda if kind == "cuda" else torch.backends.mkldnn
    allowed = getattr(getattr(backend, "matmul", None), "fp32_precision", None)
    if allowed is None:  # before torch 2.9
        coarsest = "tf32" if kind == "cuda" else "bf16"
        allowed = {"high": "tf32", "medium": coarsest}.get(torch.get_float32_matmul_precision())
    return [_SHORTCUTS[allowed]] if allowed in _SHORTCUTS else []
