"""A model's own attention weights, reduced as each block gives them, so that one block's are held at most."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from limen.errors import ModelError
from limen.extraction.forward.network import Network
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.models.failures import unreadable_attention
from limen.records import Array

_SMALLEST_WEIGHT = 1e-30  # a weight can round to zero, which has no logarithm


class AttentionReader:
    """Of a padded batch, in which sequence i is on the line `lines[i]`."""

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
    def watching(self) -> Iterator[None]:
        config = self._network.model.config
        with ExitStack() as undo:
            undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = "eager"  # the others never form the weights
            for number, block in enumerate(self._network.blocks):
                for module in block.modules():
                    undo.enter_context(module.register_forward_hook(partial(self._look, number)))
            yield
        if len(self._by_block) < len(self._network.blocks):
            raise self._unreadable("some of its blocks give no attention weights")

    def results(self) -> tuple[Tensor, Tensor]:
        """Self-attention [sequences, blocks, heads] and lookback ratios [rows, blocks, heads]."""
        own, lookback = zip(*self._by_block.values(), strict=True)
        return torch.stack(own, dim=1), torch.stack(lookback, dim=1)

    def _look(self, block: int, _module: Any, _inputs: Any, output: Any) -> None:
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
