"""Faster ways to compute on a CPU what a model computes, in place only while LIMEN runs it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_HEAD_TILE = 512  # tokens of the vocabulary, per thread
_QUERY_BLOCK = 64
_LARGEST_REUSED_BYTES = 31 * 2**20


def cpu_kernels(model: Any) -> dict[nn.Module, Callable[..., Any]]:
    """Replacement forward functions, by module."""
    if model.dtype != torch.float32 or any(weight.device.type != "cpu" for weight in model.parameters()):
        return {}
    # Once glibc has freed a block this large it keeps smaller ones for reuse. Until then it may hand each
    # layer's activations back to the system and fault them in again, which costs up to a fifth of the time.
    torch.empty(_LARGEST_REUSED_BYTES, dtype=torch.uint8)
    kernels: dict[nn.Module, Callable[..., Any]] = {
        module: _gelu for module in model.modules() if type(module) is NewGELUActivation
    }
    head = model.get_output_embeddings()
    if type(head) is nn.Linear:
        kernels[head] = _TiledHead(head)
    return {module: kernel for module, kernel in kernels.items() if "forward" not in vars(module)}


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
    return x.square().mul_(0.044715 * _GELU_SLOPE).add_(_GELU_SLOPE).mul_(x).sigmoid_().mul_(x)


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
        step = _HEAD_TILE * torch.get_num_threads()
        for start in range(0, len(weight), step):
            tile = slice(start, start + step)
            result[:, tile] = functional.linear(rows, weight[tile], None if bias is None else bias[tile])
        return result.view(*x.shape[:-1], -1)


class SparseMask(Tensor):
    """An additive mask [1, 1, queries, keys] that lets attention skip what it hides.

    Given it, scaled_dot_product_attention takes a few queries at a time, with only the keys that
    those can see. To every other function it is a plain tensor.
    """

    blocks: list[tuple[slice, Tensor, Tensor]]

    @classmethod
    def wrap(cls, mask: Tensor) -> Tensor:
        queries = mask.shape[2]
        if mask.device.type != "cpu" or queries <= _QUERY_BLOCK:
            return mask
        wrapped = mask.as_subclass(cls)
        wrapped.blocks = []
        for start in range(0, queries, _QUERY_BLOCK):
            rows = slice(start, start + _QUERY_BLOCK)
            keys = (mask[0, 0, rows] == 0).any(dim=0).nonzero()[:, 0]
            wrapped.blocks.append((rows, keys, mask[:, :, rows].index_select(3, keys)))
        return wrapped

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if func is functional.scaled_dot_product_attention and len(args) == 3 and "attn_mask" in options:
            query, key, value = args
            parts = [
                func(
                    query[:, :, rows], key.index_select(2, keys), value.index_select(2, keys), mask, **options
                )
                for rows, keys, mask in options.pop("attn_mask").blocks
            ]
            return torch.cat([part.transpose(1, 2) for part in parts], dim=1).transpose(1, 2)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **options)
