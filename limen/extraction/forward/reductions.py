"""Reduce states, logits and attention weights on the model's device, so that little reaches the host."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from limen.errors import ModelError
from limen.extraction.forward.checks import differ, short_pass
from limen.extraction.forward.kernels import LARGEST_REUSED_BYTES
from limen.extraction.forward.network import Network
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.models.failures import unreadable_attention
from limen.records import Array
from limen.signals.windows import TOP_K

_LOGITS_AT_A_TIME = 2**24  # 64 MB, so that logits never take batch × length × vocabulary
_FEWEST_ROWS = 128  # for which a product nears its best rate
_JITTER = 1e-12  # keeps dependent steps factorable; far below float32's resolution
_CPU_ELEMENTS = 2**18  # of a slice that stays in the processor's cache through several passes
_DEVICE_ELEMENTS = 2**26
_FEWEST_BITS = -100  # below the top logit. A banned token then needs no case of its own, and weighs nothing
_SMALLEST_WEIGHT = 1e-30  # an attention weight can round to zero, which has no logarithm


def compact_paths(points: Tensor) -> Tensor:
    """Points [n, layers + 2, width] as the lower triangles that `CacheEntry` describes.

    Steps are factorised rather than states, so a small step keeps its precision beside a large state.
    """
    size = points.shape[1]
    rows, columns = torch.tril_indices(size, size).to(points.device)
    # Apple's GPUs have no float64.
    factorise = _gram_schmidt_coordinates if points.device.type == "mps" else _cholesky_coordinates
    parts = []
    for part in _chunks(points):
        vectors = part.clone()
        vectors[:, 1:-1] -= part[:, :-2]
        parts.append(factorise(vectors)[:, rows, columns])
    return torch.cat(parts)


def _cholesky_coordinates(vectors: Tensor) -> Tensor:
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


def _gram_schmidt_coordinates(vectors: Tensor) -> Tensor:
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


def logit_rows(network: Network) -> int:
    """How many states go through the head at a time."""
    most = max(_LOGITS_AT_A_TIME // network.vocabulary, 1)
    if network.device.type == "cpu":  # a larger result would be faulted in anew each time
        return min(most, max(LARGEST_REUSED_BYTES // (4 * network.vocabulary), _FEWEST_ROWS))
    return most


def summarise_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest tokens, and [n, 4]: entropy, margin, top probability and its logarithm."""
    tokens, summaries = [], []
    for part in _chunks(logits):
        token = _argmax(part)
        shifted = part - part.gather(1, token)
        weights = shifted.mul(math.log2(math.e)).exp2_()  # on AMD, torch's exp takes four times as long
        # The top weight is exactly 1. Summing the others apart keeps a near-certain row precise.
        others = weights.scatter_(1, token, 0).sum(dim=-1)
        second, total, log_total = weights.amax(dim=-1), 1 + others, others.log1p()
        entropy = log_total - shifted.mul_(weights).nansum(dim=-1) / total  # 0 × −∞ is a banned token
        tokens.append(token[:, 0])
        summaries.append(torch.stack([entropy, (1 - second) / total, 1 / total, -log_total], dim=-1))
    return torch.cat(tokens), torch.cat(summaries)


def self_certainty(logits: Tensor) -> Tensor:
    """[n] the KL divergence of the distribution from the uniform one, taken under the uniform."""
    parts = [part.logsumexp(dim=-1) - part.mean(dim=-1) for part in _chunks(logits)]
    return torch.cat(parts) - math.log(logits.shape[-1])


def top_k_confidence(logits: Tensor) -> Tensor:
    """[n] minus the mean log-probability of the likeliest tokens."""
    k = min(TOP_K, logits.shape[-1])
    return torch.cat([part.logsumexp(dim=-1) - part.topk(k).values.mean(dim=-1) for part in _chunks(logits)])


def _argmax(rows: Tensor) -> Tensor:
    if rows.device.type == "cpu":  # NumPy's is vectorised, and several times faster
        return torch.from_numpy(rows.numpy().argmax(axis=-1, keepdims=True))
    return rows.argmax(dim=-1, keepdim=True)


def _chunks(values: Tensor) -> tuple[Tensor, ...]:
    elements = _CPU_ELEMENTS if values.device.type == "cpu" else _DEVICE_ELEMENTS
    return values.split(max(elements // values.shape[1:].numel(), 1))


class LogitLens:
    """What each layer's state predicts when it is passed through the final norm and the head."""

    def __init__(self, network: Network) -> None:
        # A short pass shows which modules follow the last block: mostly one norm, but it can be none or two.
        self._network = network
        called: list[nn.Module] = []
        last = network.blocks[-1]
        with ExitStack() as hooks:
            for module in (*network.trunk.children(), last):
                hooks.enter_context(module.register_forward_hook(lambda module, *_: called.append(module)))
            hidden = short_pass(network)
        self._closing = called[called.index(last) + 1 :]
        # With no module to move them, as in BART, the states are not on the last block's card.
        finished = self._finish(hidden.points[:, -2]).to(hidden.final.device)
        if finished.shape != hidden.final.shape or differ(network, finished.float(), hidden.final.float()):
            raise network.unsupported("the lens cannot repeat what it does after its last block")

    def read(self, points: Tensor) -> dict[str, Tensor]:
        """From `HiddenStates.points`, [tokens, layers + 1] of each."""
        layers = points.shape[1] - 1
        # Layers count as further rows of one product, which a generation step's few tokens would not fill.
        parts = [
            _against_last_layer(logits)
            for part in points.split(max(logit_rows(self._network) // layers, 1))
            for logits in _chunks(self._logits(part[:, :-1].flatten(0, 1)).unflatten(0, (-1, layers)))
        ]
        columns = map(torch.cat, zip(*parts, strict=True))
        return dict(zip(("lens_top_token", "lens_entropy", "lens_divergence"), columns, strict=True))

    def _logits(self, states: Tensor) -> Tensor:
        return self._network.logits(self._finish(states))

    def _finish(self, states: Tensor) -> Tensor:
        states = states[None].to(self._network.dtype)
        for module in self._closing:
            states = module(states)
        return states[0]


def _against_last_layer(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Top token, entropy, and Jensen–Shannon divergence, in nats.

    Overwrites `logits`, which are [tokens, layers, vocabulary].
    """
    top = _argmax(logits)
    bits = logits.sub_(logits.gather(-1, top)).mul_(math.log2(math.e)).clamp_(min=_FEWEST_BITS)
    shares = bits.exp2()
    total = shares.sum(dim=-1, keepdim=True)
    entropy = total[..., 0].log() - math.log(2) * bits.mul_(shares.div_(total)).sum(dim=-1)
    mixture = torch.add(shares, shares[:, -1:], out=bits).div_(2)
    of_mixture = -torch.log(mixture, out=shares).mul_(mixture).sum(dim=-1)
    divergence = (of_mixture - (entropy + entropy[:, -1:]) / 2).clamp_(min=0)
    divergence[:, -1] = 0
    return top[..., 0].int(), entropy, divergence


class AttentionReader:
    """A padded batch's attention weights, reduced block by block so that only one block's are held.

    Sequence i is on the line `lines[i]` of the batch.
    """

    def __init__(self, network: Network, sequences: Sequence[TokenSequence], lines: Array) -> None:
        self._network, self._lines = network, lines
        self._lengths = np.array([len(each.tokens) for each in sequences])
        counts = [len(each.positions) for each in sequences]
        self._row_lines = np.repeat(lines, counts)
        self._positions = np.concatenate([each.positions for each in sequences])
        # The prompt's last token is no context, and neither is the token that attends: a shuffle can put it
        # early. So every row has a later position to compare with.
        prompts = np.repeat([each.prompt_tokens for each in sequences], counts)
        self._contexts = np.minimum(prompts - 1, self._positions)
        self._by_block: dict[int, tuple[Tensor, Tensor]] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        config = self._network.model.config
        with ExitStack() as undo:
            undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = "eager"  # the others never form the weights
            for number, block in enumerate(self._network.blocks):
                for module in block.modules():
                    undo.enter_context(module.register_forward_hook(partial(self._record, number)))
            yield
        if len(self._by_block) < len(self._network.blocks):
            raise self._unreadable("some of its blocks give no attention weights")

    def results(self) -> tuple[Tensor, Tensor]:
        """Self-attention [sequences, blocks, heads] and lookback ratios [rows, blocks, heads]."""
        own, lookback = zip(*self._by_block.values(), strict=True)
        return torch.stack(own, dim=1), torch.stack(lookback, dim=1)

    def _record(self, block: int, _module: Any, _inputs: Any, output: Any) -> None:
        square = (self._lengths.max(),) * 2
        for part in output[1:] if isinstance(output, tuple) and block not in self._by_block else ():
            if isinstance(part, Tensor) and part.ndim == 4 and part.shape[2:] == square:
                self._by_block[block] = self._reduce(part)
                return

    def _reduce(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """`weights` are [lines, heads, query, key]."""
        if weights[:, :, 0, 1:].any():
            raise self._unreadable("its attention weights are not causal when it is asked for them")
        lines, lengths, row_lines, positions, contexts = (
            torch.as_tensor(values, device=weights.device)
            for values in (self._lines, self._lengths, self._row_lines, self._positions, self._contexts)
        )
        keys = torch.arange(weights.shape[-1], device=weights.device)
        logs = weights.diagonal(dim1=2, dim2=3)[lines].float().clamp_(min=_SMALLEST_WEIGHT).log_()
        own = _mean(logs, keys < lengths[:, None])
        rows = weights[row_lines, :, positions].float()
        on_context = _mean(rows, keys < contexts[:, None])
        on_later = _mean(rows, (keys >= contexts[:, None]) & (keys <= positions[:, None]))
        return own.cpu(), (on_context / (on_context + on_later)).cpu()

    def _unreadable(self, reason: str) -> ModelError:
        return unreadable_attention(self._network.identity.name, reason)


def _mean(values: Tensor, is_chosen: Tensor) -> Tensor:
    """[n, heads, keys] over the keys chosen [n, keys]. NaN where none is."""
    return (values @ is_chosen[:, :, None].float())[..., 0] / is_chosen.sum(dim=-1, keepdim=True)
