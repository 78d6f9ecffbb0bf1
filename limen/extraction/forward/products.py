"""Float32 matrix products on a CPU, by whichever of torch's two libraries is the faster here.

torch's default is Intel's own library, and is the faster on Intel's processors. On others it can leave the
widest vector instructions unused, and oneDNN, which torch also ships, is then twice as fast. Where a trial
finds the two level there, oneDNN still gains on a model's real shapes.
"""

import time
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]

SMALLEST_WEIGHT = 2**16  # for fewer elements, calling oneDNN costs more than it can save
# Of the default. Not near 1, so that a machine on which they are level chooses and rounds alike in each run.
_CLEAR_LEAD = 1.4
_TRIAL_ROUNDS = 12
_FEW_ROWS = range(4, 65)
_LARGE_WEIGHT = 2**19


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What `functional.linear` gives, up to rounding."""
    if not has_onednn():
        return functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) in _FEW_ROWS and weight.numel() >= _LARGE_WEIGHT and weight.is_contiguous():
        # Both libraries first rearrange their second operand, which should be the smaller.
        result = onednn_linear(weight, rows.contiguous(), None).T.contiguous()
        return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], -1)
    return (onednn_linear if onednn_keeps_up() else functional.linear)(x, weight, bias)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.enabled) and _onednn_works()


@cache
def onednn_keeps_up() -> bool:
    """By a trial of some hundredths of a second. Each one's best time counts, which a busy machine spares."""
    if _is_intel():
        return False
    x, weight = torch.ones(128, 512, device="cpu").float(), torch.ones(1024, 512, device="cpu").float()
    times = [
        (_seconds(functional.linear, x, weight), _seconds(onednn_linear, x, weight))
        for _ in range(_TRIAL_ROUNDS)
    ]
    default, onednn = map(min, zip(*times, strict=True))
    return onednn < _CLEAR_LEAD * default


def _is_intel() -> bool:
    """Early versions of torch do not tell, and leave it to the trial."""
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return "Intel" in capabilities.get("cpu_name", "")


@cache
def _onednn_works() -> bool:
    """The operator is private to torch. On ARM it is another library's, which expects packed weights."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    x = torch.arange(12, dtype=torch.float32, device="cpu").view(3, 4)
    try:
        return torch.equal(onednn_linear(x, x, None), x @ x.T)
    except (AttributeError, RuntimeError):
        return False


def _seconds(product: Product, x: Tensor, weight: Tensor) -> float:
    start = time.perf_counter()
    product(x, weight, None)
    return time.perf_counter() - start
