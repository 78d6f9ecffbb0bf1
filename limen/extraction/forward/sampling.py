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
    if decoding.top_k is not None and decoding.top_k < scores.shape[-1]:
        scores.masked_fill_(scores < scores.topk(decoding.top_k).values[:, -1:], -torch.inf)
    if decoding.top_p is not None:
        ranked, order = scores.softmax(dim=-1).sort(descending=True, stable=True)
        beyond = ranked.cumsum(dim=-1) - ranked >= decoding.top_p
        scores.masked_fill_(beyond.scatter(1, order, beyond), -torch.inf)
    return scores.sub_(exponential_noise(streams, scores.shape[-1], scores.device).log_()).argmax(dim=-1)
