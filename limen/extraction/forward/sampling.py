"""Sample next tokens. Only the caller's settings apply, never the checkpoint's.

Each sequence has a random stream of its own, so its sample does not depend on its batch.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from limen.records import Decoding


def sample_tokens(logits: Tensor, decoding: Decoding, streams: Sequence[np.random.Generator]) -> Tensor:
    """One token per row, each drawn from that row's own stream.

    The Gumbel-max trick, because an inverted cumulative sum would let the rounding that differs
    between batches move a draw to a neighbouring rare token.
    """
    scores = (logits - logits.amax(dim=-1, keepdim=True)) / decoding.temperature
    noise = _exponential_noise(streams, scores.shape[-1], scores.device)
    if decoding.top_k is None or decoding.top_k >= scores.shape[-1]:
        return _drawn(scores, noise, decoding.top_p)
    least = scores.topk(decoding.top_k).values[:, -1:]
    # Only the tokens that remain are sorted. Ties at the edge all do, and keep the vocabulary's order.
    remaining = max(int((scores >= least).sum(dim=-1).max()), decoding.top_k)  # NaN compares with nothing
    tokens = scores.topk(remaining).indices.sort().values
    scores = scores.gather(1, tokens)
    drawn = _drawn(scores.masked_fill_(scores < least, -torch.inf), noise.gather(1, tokens), decoding.top_p)
    return tokens.gather(1, drawn[:, None])[:, 0]


def _drawn(scores: Tensor, noise: Tensor, top_p: float | None) -> Tensor:
    if top_p is not None:
        ranked, order = scores.softmax(dim=-1).sort(descending=True, stable=True)
        beyond = ranked.cumsum(dim=-1) - ranked >= top_p
        scores.masked_fill_(beyond.scatter(1, order, beyond), -torch.inf)
    return scores.sub_(noise.log_()).argmax(dim=-1)


def _exponential_noise(streams: Sequence[np.random.Generator], width: int, device: torch.device) -> Tensor:
    """[streams, width] in float32. It is drawn in float64, which is all but never zero."""
    if device.type != "cuda":
        drawn = np.empty((len(streams), width), np.float32)
        for row, stream in zip(drawn, streams, strict=True):
            row[:] = stream.standard_exponential(width)
        return torch.from_numpy(drawn).to(device)
    # A card would wait for the host's draws, so the streams only seed its own generator. That gives other
    # samples than the host's, and the cache's key says so.
    generator = torch.Generator(device)
    noise = torch.empty(len(streams), width, dtype=torch.float64, device=device)
    for number, stream in enumerate(streams):
        noise[number].exponential_(generator=generator.manual_seed(int(stream.integers(2**63))))
    return noise.float()
