"""Choose next tokens. Only the caller's settings apply, never the checkpoint's."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import torch
from torch import Tensor

from limen.records import Array, Decoding

_DRAWN_AHEAD = 2**26  # 256 MB


def sample_tokens(logits: Tensor, decoding: Decoding, noise: Tensor) -> Tensor:
    """One token per row, each chosen by that row's own exponential noise.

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
    return scores.sub_(noise.log()).argmax(dim=-1)


class Noise:
    """Exponential noise over the vocabulary, from a stream for each sequence.

    The streams are NumPy's on every device, so that a seed means one sample everywhere. Threads draw the
    next step's noise while the model computes, so a GPU does not wait for it.
    """

    def __init__(self, streams: Sequence[np.random.Generator], device: torch.device) -> None:
        self._streams, self._device = streams, device
        self._threads = ThreadPoolExecutor(torch.get_num_threads())
        self._drawn: dict[int, Future[Array]] = {}
        self._width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def expect(self, sequences: Array) -> None:
        """Say which sequences will take another step."""
        if self._streams:
            self._start(sequences[: _DRAWN_AHEAD // self._width])

    def take(self, sequences: Array, width: int) -> Tensor:
        self._width = width
        self._start(sequences)
        rows = [self._drawn.pop(number).result() for number in sequences.tolist()]
        return torch.from_numpy(np.stack(rows)).to(self._device)

    def _start(self, sequences: Array) -> None:
        for number in sequences.tolist():
            if number not in self._drawn:
                self._drawn[number] = self._threads.submit(_draw, self._streams[number], self._width)


def _draw(stream: np.random.Generator, width: int) -> Array:
    return stream.standard_exponential(width).astype(np.float32)  # float64 is all but never zero
