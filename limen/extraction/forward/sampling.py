"""Choose next tokens. Only the caller's settings apply, never the checkpoint's."""

import torch
from torch import Tensor

from limen.extraction.forward.noise import Streams, exponential_noise
from limen.records import Decoding


def sample_tokens(logits: Tensor, decoding: Decoding, streams: Streams) -> Tensor:
    """One token per row, each drawn from that row's own stream.

    The Gumbel-max trick, because an inverted cumulative sum would let the rounding that differs
    between batches move a draw to a neighbouring rare token.
    """
    scores = (logits - logits.amax(dim=-1, keepdim=True)) / decoding.temperature
    noise = exponential_noise(streams, scores.shape[-1], scores.device)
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
