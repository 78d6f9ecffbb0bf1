"""Choose next tokens. Only the caller's settings apply, never the checkpoint's.

A seed must give one sample in every batch, on every device and in every release, so torch's generators
will not do. Drawing a vocabulary's worth for each token on the host would keep a GPU waiting. So a card
works out the same numbers itself, all at once: O'Neill's PCG64, then Marsaglia and Tsang's ziggurat.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from limen.records import Decoding

Streams = Sequence[np.random.Generator]

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MODULUS = 2**128
_LAYERS = 256
_TAIL = 7.69711747013104972  # where the ziggurat's lowest layer ends


def exponential_noise(streams: Streams, width: int, device: torch.device) -> Tensor:
    """[streams, width] in float32: each stream's next values of `standard_exponential`."""
    if device.type == "cuda":  # on a CPU NumPy is faster, and Apple's GPUs have no float64
        return parallel_exponentials(streams, width, device)
    noise = np.empty((len(streams), width), np.float32)
    for row, stream in zip(noise, streams, strict=True):
        row[:] = stream.standard_exponential(width)  # drawn in float64, which is all but never zero
    return torch.from_numpy(noise).to(device)


def parallel_exponentials(streams: Streams, width: int, device: torch.device) -> Tensor:
    """The same by tensor operations alone. The streams advance as if they had been drawn from."""
    words = _words(streams, width + width // 16 + 256, device)  # a value takes 1.034 words on average
    outer, inner, heights = _ziggurat(device)
    layers = (words >> 3).bitwise_and_(_LAYERS - 1)
    values = _uniform(words).mul_(outer[layers])
    # A value beyond its layer's inner edge is in doubt, and uses up the next word to settle it.
    doubtful = values >= inner[layers]
    doubtful[:, -1] = False
    at = _every_other_of_a_run(doubtful.view(-1).nonzero()[:, 0])
    layer, value, luck = layers.take(at), values.take(at), _uniform(words.take(at + 1))
    is_under_curve = torch.lerp(heights[layer], heights[layer - 1], luck) < (-value).exp()
    values.view(-1)[at] = torch.where(layer == 0, _TAIL - (-luck).log1p(), value)
    kept = torch.ones_like(doubtful)
    kept.view(-1)[at] = is_under_curve | (layer == 0)
    kept.view(-1)[at + 1] = False

    counts = kept.cumsum(dim=1)
    last = torch.searchsorted(counts, counts.new_full((len(streams), 1), width))
    for stream, used in zip(streams, (last + 1 + doubtful.gather(1, last))[:, 0].tolist(), strict=True):
        stream.bit_generator.advance(used)  # type: ignore[attr-defined]
    return values.float()[kept & (counts <= width)].view(len(streams), width)


def _words(streams: Streams, count: int, device: torch.device) -> Tensor:
    """[streams, count]: each stream's next 64-bit words, which it does not use up.

    After k steps a state s has become s + (1 + a + … + a^(k−1)) × its first step. With those sums in
    16-bit digits and the rest in 32-bit digits, that is a matrix product that float64 holds exactly.
    """
    terms = []
    for stream in streams:
        state, increment = (stream.bit_generator.state["state"][key] for key in ("state", "inc"))
        step = (_MULTIPLIER - 1) * state + increment
        terms += [*((step << shift) % _MODULUS for shift in range(0, 128, 16)), state]
    factors, sums = _digits(terms, "<u4", device).view(len(streams), -1, 4), _power_sums(count, device)

    def digit(place: int) -> Tensor:
        return (factors[:, :, place].contiguous() @ sums).long()

    first, second = digit(0), digit(1)
    high = (first >> 32).add_(second).bitwise_right_shift_(32).add_(digit(2)).add_(digit(3), alpha=2**32)
    mixed = first.add_(second, alpha=2**32).bitwise_xor_(high)
    turn = high.bitwise_right_shift_(58).bitwise_and_(63)
    # A rotation to the right. Shifts copy the sign bit, so what they bring in is masked off.
    moved = 63 - turn
    return (mixed >> turn).bitwise_and_(~(-2 << moved)).bitwise_or_((mixed << 1) << moved)


def _uniform(words: Tensor) -> Tensor:
    return (words >> 11).bitwise_and_(2**53 - 1).double().mul_(2.0**-53)


def _every_other_of_a_run(places: Tensor) -> Tensor:
    """Of neighbouring words in doubt, the second settles the first, and so is no value of its own."""
    begins = places.diff(prepend=places[:1]) != 1
    return places[(places - places[begins][begins.cumsum(dim=0) - 1]) % 2 == 0]


def _digits(numbers: Sequence[int], dtype: str, device: torch.device) -> Tensor:
    digits = np.frombuffer(b"".join(number.to_bytes(16, "little") for number in numbers), dtype)
    return torch.as_tensor(digits.reshape(len(numbers), -1).astype(np.float64), device=device)


@lru_cache(maxsize=1)
def _power_sums(count: int, device: torch.device) -> Tensor:
    """[9, count]: the eight digits of each sum of powers, and a one that adds the state."""
    sums = accumulate([1] * count, lambda total, one: (total * _MULTIPLIER + one) % _MODULUS)
    digits = _digits(list(sums), "<u2", device).T
    return torch.cat([digits, torch.ones_like(digits[:1])])


@lru_cache(maxsize=1)
def _ziggurat(device: torch.device) -> Tensor:
    """Each layer's outer edge, inner edge and height. The layers have equal areas; 0 holds the tail."""
    area, edges = (_TAIL + 1) * math.exp(-_TAIL), [_TAIL]
    while len(edges) < _LAYERS - 1:
        edges.insert(0, -math.log(area / edges[0] + math.exp(-edges[0])))
    rows = [[_TAIL + 1, *edges], [_TAIL, 0, *edges[:-1]], [1, *(math.exp(-edge) for edge in edges)]]
    return torch.tensor(rows, dtype=torch.float64, device=device)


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
