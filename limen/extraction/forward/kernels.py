"""Faster ways to compute on a CPU what a model computes, in place only while LIMEN runs it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from limen.extraction.forward.products import SMALLEST_WEIGHT, linear

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_HEAD_TILE = 2048  # tokens of the vocabulary, per thread
_TILE_LOGITS = 2**16
_LARGEST_REUSED_BYTES = 31 * 2**20


def cpu_kernels(model: Any) -> dict[nn.Module, Callable[..., Any]]:
    """Replacement forward functions, by module."""
    if model.dtype != torch.float32 or any(weight.device.type != "cpu" for weight in model.parameters()):
        return {}
    # Once glibc has freed a block this large it keeps smaller ones for reuse. Until then it may hand each
    # layer's activations back to the system and fault them in again, which costs up to a fifth of the time.
    torch.empty(_LARGEST_REUSED_BYTES, dtype=torch.uint8)
    head = model.get_output_embeddings()
    kernels = {module: _kernel(module, module is head) for module in model.modules()}
    return {module: kernel for module, kernel in kernels.items() if kernel and "forward" not in vars(module)}


def _kernel(module: Any, is_head: bool) -> Callable[..., Any] | None:
    if type(module) is NewGELUActivation:
        return _gelu
    if type(module) not in (nn.Linear, Conv1D):
        return None
    weight = module.weight
    # Quantisation, pruning and the like put something else in a weight's place.
    if type(weight) is not nn.Parameter or weight.dtype != torch.float32 or weight.numel() < SMALLEST_WEIGHT:
        return None
    if type(module) is Conv1D:
        return lambda x: linear(x, module.weight.T, module.bias)
    return _TiledHead(module) if is_head else lambda x: linear(x, module.weight, module.bias)


@contextmanager
def replaced_forwards(forwards: dict[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    with ExitStack() as undo:
        for module, forward in forwards.items():
            attributes = vars(module)
            if "forward" in attributes:  # accelerate puts its device hooks here
                undo.callback(attributes.update, forward=attributes["forward"])
            else:
                undo.callback(attributes.pop, "forward")
            attributes["forward"] = forward
        yield


def _gelu(x: Tensor) -> Tensor:
    """GPT-2's GELU with one temporary instead of eight: (1 + tanh u) / 2 is sigmoid(2u)."""
    slope = torch.addcmul(x.new_tensor(_GELU_SLOPE), x, x, value=0.044715 * _GELU_SLOPE)
    return slope.mul_(x).sigmoid_().mul_(x)


class _TiledHead:
    """A wide linear layer whose result lasts until its next call.

    Multiplying a slice of the vocabulary at a time stays in the processor's cache, and reusing the
    result's memory spares a page fault for every thousand logits.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self._layer = layer
        self._buffer = torch.empty(0)

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = self._layer.weight, self._layer.bias
        rows = x.reshape(-1, x.shape[-1])
        if len(rows) > len(self._buffer):
            # NumPy asks the kernel for huge pages, and torch does not.
            self._buffer = torch.from_numpy(np.empty((len(rows), len(weight)), np.float32))
        result = self._buffer[: len(rows)]
        step = max(_HEAD_TILE, _TILE_LOGITS // len(rows)) * torch.get_num_threads()
        for start in range(0, len(weight), step):
            tile = slice(start, start + step)
            result[:, tile] = linear(rows, weight[tile], None if bias is None else bias[tile])
        return result.view(*x.shape[:-1], -1)
