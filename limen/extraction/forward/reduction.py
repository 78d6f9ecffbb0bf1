"""Reductions that run on the model's device, so that only their small results reach the host."""

import math

import torch
from torch import Tensor

_JITTER = 1e-12  # keeps dependent steps factorable; far below float32's resolution
_CPU_ELEMENTS = 2**18  # of a slice that stays in the processor's cache through several passes
_DEVICE_ELEMENTS = 2**26


def compact_paths(points: Tensor) -> Tensor:
    """Points [n, layers + 2, width] as the lower triangles that `Entry` describes.

    Steps are factorised rather than states, so a small step keeps its precision beside a large state.
    """
    size = points.shape[1]
    rows, columns = torch.tril_indices(size, size).to(points.device)
    # Apple's GPUs have no float64.
    factorise = gram_schmidt_coordinates if points.device.type == "mps" else cholesky_coordinates
    parts = []
    for part in cache_sized(points):
        vectors = part.clone()
        vectors[:, 1:-1] -= part[:, :-2]
        parts.append(factorise(vectors)[:, rows, columns])
    return torch.cat(parts)


def cholesky_coordinates(vectors: Tensor) -> Tensor:
    """Lower-triangular coordinates with the inner products of `vectors`: the transposed R of their QR.

    Unlike QR itself, both steps are batched on a GPU.
    """
    exact = vectors.double()
    gram = exact @ exact.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    zero = diagonal == 0
    diagonal.mul_(1 + _JITTER).add_(zero)
    factor, failed = torch.linalg.cholesky_ex(gram)
    return factor.masked_fill(zero[:, :, None], 0).masked_fill(failed[:, None, None] != 0, torch.nan).float()


def gram_schmidt_coordinates(vectors: Tensor) -> Tensor:
    """The same coordinates in float32 alone. Overwrites `vectors`."""
    count, size, _ = vectors.shape
    coordinates = vectors.new_zeros(count, size, size)
    for axis in range(size):
        length = vectors[:, axis].norm(dim=-1, keepdim=True)
        unit = torch.where(length == 0, 0, vectors[:, axis] / length)[:, None]
        shares = (vectors[:, axis:] * unit).sum(dim=-1)
        coordinates[:, axis:, axis] = shares
        vectors[:, axis:] -= shares[:, :, None] * unit
    return coordinates


def summarise_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest tokens, and [n, 4]: entropy, margin, top probability and its logarithm."""
    tokens, summaries = [], []
    for part in cache_sized(logits):
        token = _argmax(part)
        shifted = part - part.gather(1, token)
        weights = shifted.exp()
        # The top weight is exactly 1. Summing the others apart keeps a near-certain row precise.
        others = weights.scatter_(1, token, 0).sum(dim=-1)
        second, total, log_total = weights.amax(dim=-1), 1 + others, others.log1p()
        entropy = log_total - shifted.mul_(weights).nansum(dim=-1) / total  # 0 × −∞ is a banned token
        tokens.append(token[:, 0])
        summaries.append(torch.stack([entropy, (1 - second) / total, 1 / total, -log_total], dim=-1))
    return torch.cat(tokens), torch.cat(summaries)


def self_certainty(logits: Tensor) -> Tensor:
    """[n] the KL divergence of the distribution from the uniform one, taken under the uniform."""
    parts = [part.logsumexp(dim=-1) - part.mean(dim=-1) for part in cache_sized(logits)]
    return torch.cat(parts) - math.log(logits.shape[-1])


def _argmax(rows: Tensor) -> Tensor:
    if rows.device.type == "cpu":  # NumPy's is vectorised, and several times faster
        return torch.from_numpy(rows.numpy().argmax(axis=-1, keepdims=True))
    return rows.argmax(dim=-1, keepdim=True)


def cache_sized(values: Tensor) -> tuple[Tensor, ...]:
    elements = _CPU_ELEMENTS if values.device.type == "cpu" else _DEVICE_ELEMENTS
    return values.split(max(elements // values.shape[1:].numel(), 1))
