"""Faster CPU kernels for linear layers and GELU, swapped in only while LIMEN runs a model.

Float32 matrix products go through the faster of torch's two libraries. The default, MKL, is the faster on
Intel's processors. On others it can leave the widest vector instructions unused, and oneDNN is then twice
as fast. Where a timing finds the two level there, oneDNN still gains on a model's real shapes.

Half-precision products are computed in float32 and then rounded, where the processor has no instructions for
them. torch's own fallback sums in float32 too, but takes several times as long.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_SMALLEST_WEIGHT = 2**16  # for fewer elements, calling oneDNN costs more than it can save
# Of the default. Not near 1, so that a machine on which they are level chooses and rounds alike in each run.
_CLEAR_LEAD = 1.4
_TIMING_ROUNDS = 12
_FEW_ROWS = range(4, 65)
_LARGE_WEIGHT = 2**19
_FEWEST_WIDENED_ROWS = 8  # for fewer, converting the weights costs more than it saves
_WIDENED_ELEMENTS = 2**20  # of a weight at a time, so that no float32 copy of it is held

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU_ELEMENTS = 2**16  # at a time, which stay in the processor's cache
LARGEST_REUSED_BYTES = 31 * 2**20


def cpu_kernels(model: Any) -> dict[nn.Module, Callable[..., Any]]:
    """Replacement forward functions, by module."""
    if any(weight.device.type != "cpu" for weight in model.parameters()):
        return {}
    if model.dtype != torch.float32 and not _lacks_instructions(model.dtype):
        return {}
    # Once glibc has freed a block this large it keeps smaller ones for reuse. Until then it may hand each
    # layer's activations back to the system and fault them in again, which costs up to a fifth of the time.
    torch.empty(LARGEST_REUSED_BYTES, dtype=torch.uint8)
    kernels = {module: _kernel(module, model.dtype) for module in model.modules()}
    return {module: kernel for module, kernel in kernels.items() if kernel and "forward" not in vars(module)}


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


def _kernel(module: Any, dtype: torch.dtype) -> Callable[..., Any] | None:
    if type(module) is NewGELUActivation and dtype == torch.float32:
        return _gelu
    if type(module) not in (nn.Linear, Conv1D):
        return None
    weight = module.weight
    # Quantisation, pruning and the like put something else in a weight's place.
    if type(weight) is not nn.Parameter or weight.dtype != dtype or weight.numel() < _SMALLEST_WEIGHT:
        return None
    product = _linear if dtype == torch.float32 else _widened_linear
    if type(module) is Conv1D:
        return lambda x: product(x, module.weight.T, module.bias)
    return lambda x: product(x, module.weight, module.bias)


def _widened_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.shape[:-1].numel() < _FEWEST_WIDENED_ROWS and weight.is_contiguous():
        return functional.linear(x, weight, bias)
    wide, result = x.float(), x.new_empty(*x.shape[:-1], len(weight))
    size = max(_WIDENED_ELEMENTS // weight.shape[1], 1)
    for part in (slice(start, start + size) for start in range(0, len(weight), size)):
        result[..., part] = _linear(wide, weight[part].float(), None if bias is None else bias[part].float())
    return result


def _lacks_instructions(dtype: torch.dtype) -> bool:
    """Of an x86 processor, for products in this half precision."""
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype)
    supported = getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", None)
    return _has_onednn() and supported is not None and not supported()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What `functional.linear` gives, up to rounding."""
    if not _has_onednn():
        return functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) in _FEW_ROWS and weight.numel() >= _LARGE_WEIGHT and weight.is_contiguous():
        # Both libraries first rearrange their second operand, which should be the smaller.
        result = _onednn_linear(weight, rows.contiguous(), None).T.contiguous()
        return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], -1)
    return (_onednn_linear if _onednn_is_fast() else functional.linear)(x, weight, bias)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.enabled) and _onednn_works()


@cache
def _onednn_is_fast() -> bool:
    """Timed for some hundredths of a second. The best time counts, since load on the machine only adds."""
    if _is_intel():
        return False
    x, weight = torch.ones(128, 512, device="cpu").float(), torch.ones(1024, 512, device="cpu").float()
    times = [
        (_seconds(functional.linear, x, weight), _seconds(_onednn_linear, x, weight))
        for _ in range(_TIMING_ROUNDS)
    ]
    default, onednn = map(min, zip(*times, strict=True))
    return onednn < _CLEAR_LEAD * default


def _is_intel() -> bool:
    """Early versions of torch do not tell, and leave it to the timing."""
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return "Intel" in capabilities.get("cpu_name", "")


@cache
def _onednn_works() -> bool:
    """The operator is private to torch. On ARM it is another library's, which expects packed weights."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    x = torch.arange(12, dtype=torch.float32, device="cpu").view(3, 4)
    try:
        return torch.equal(_onednn_linear(x, x, None), x @ x.T)
    except (AttributeError, RuntimeError):
        return False


def _seconds(product: _Product, x: Tensor, weight: Tensor) -> float:
    start = time.perf_counter()
    product(x, weight, None)
    return time.perf_counter() - start


def _gelu(x: Tensor) -> Tensor:
    """GPT-2's GELU with no temporaries: (1 + tanh u) / 2 is sigmoid(2u)."""
    result, slope = x.new_empty(x.shape), x.new_tensor(_GELU_SLOPE)
    size = _GELU_ELEMENTS * torch.get_num_threads()
    for part, out in zip(x.reshape(-1).split(size), result.view(-1).split(size), strict=True):
        torch.addcmul(slope, part, part, value=0.044715 * _GELU_SLOPE, out=out)
        out.mul_(part).sigmoid_().mul_(part)
    return result
