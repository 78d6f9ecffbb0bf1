"""Run a batch as one prefix tree: a token that several sequences share is computed once.

The tree's nodes are laid out depth first as a single sequence, with their depths as position ids and
a mask that lets each see its ancestors only. Nothing is padded and no prefix is copied.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache

from limen.extraction.forward.kernels import SparseMask
from limen.extraction.forward.network import Network, Reading
from limen.extraction.inputs.sequences import TokenSequence, shared_length
from limen.records import Array

# Architectures in which tokens meet only through masked attention, and position only through position
# ids. The tests compare each with the plain reference. Others (ALiBi, state spaces) run unpacked.
PACKABLE_TYPES = {
    *("gpt2", "gpt_bigcode", "gpt_neox", "opt", "phi", "phi3", "stablelm", "starcoder2"),
    *("cohere", "granite", "llama", "mistral", "mixtral", "olmo", "olmo2", "qwen2", "qwen3", "smollm3"),
    *("gemma", "gemma2", "gemma3_text"),
}
# Long enough for matrix products to reach their rate; longer passes only add memory and masked attention.
_CPU_PASS_TOKENS = 400
_DEVICE_PASS_TOKENS = 2048


def longest_packable(network: Network) -> float:
    """The longest sequence for which a tree's mask equals the model's own. Zero if there is none."""
    config = network.model.config
    stock = type(network.model).__module__.startswith("transformers.models.")
    if not stock or config.model_type not in PACKABLE_TYPES:
        return 0
    causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
    if not causal or config._attn_implementation not in ("sdpa", "eager"):
        return 0
    return min(getattr(config, "sliding_window", None) or np.inf, network.longrope_switch)


class PackedBatch:
    def __init__(self, network: Network, sequences: Sequence[TokenSequence]) -> None:
        """`sequences` are sorted by `order`, which puts the nodes in depth-first order."""
        self._network = network
        self._paths: list[Array] = []
        tokens: list[int] = []
        depths: list[int] = []
        path = np.zeros(0, np.int64)
        for sequence, shared in zip(sequences, _shared_lengths(sequences), strict=True):
            path = np.concatenate([path[:shared], len(tokens) + np.arange(len(sequence.tokens) - shared)])
            self._paths.append(path)
            tokens += sequence.tokens[shared:]
            depths += range(shared, len(sequence.tokens))
        self._tokens, self._depths = np.array(tokens), np.array(depths)
        self._last_descendant = np.zeros(len(tokens), np.int64)
        for path in self._paths:
            self._last_descendant[path] = np.maximum(self._last_descendant[path], path[-1])
        self._pool = _KeyValuePool(
            len(tokens) + sum(sequence.most_tokens - len(sequence.tokens) for sequence in sequences)
        )

    @staticmethod
    def order(sequence: TokenSequence) -> Any:
        return sequence.tokens

    @staticmethod
    def fitting(sequences: Sequence[TokenSequence], token_budget: int) -> int:
        """How many of the first sequences make a batch."""
        shared, used = [0], 0
        # The first sequence is free, so that a prefix longer than the budget is still shared.
        for previous, sequence in pairwise(sequences):
            shared.append(shared_length(previous.tokens, sequence.tokens))
            used += max(sequence.most_tokens - shared[-1], 1)
            if used > token_budget:
                # Cut where the least is shared: between questions, not among one question's options.
                count = len(shared) - 1
                return min(range(count, count // 2, -1), key=shared.__getitem__)
        return len(sequences)

    def read(self, positions: Sequence[Sequence[int]]) -> Iterator[tuple[Array, Array, Reading]]:
        """Run the tokens. Yields the wanted rows, counted end to end, and their places in a reading."""
        nodes = np.concatenate(
            [path[list(wanted)] for path, wanted in zip(self._paths, positions, strict=True)]
        )
        longest = _CPU_PASS_TOKENS if self._network.device.type == "cpu" else _DEVICE_PASS_TOKENS
        passes = -(-len(self._tokens) // longest)
        for start, stop in pairwise(np.linspace(0, len(self._tokens), passes + 1).astype(int).tolist()):
            rows = np.flatnonzero((nodes >= start) & (nodes < stop))
            chosen, places = np.unique(nodes[rows] - start, return_inverse=True)
            new = np.arange(start, stop)[:, None]
            visible = np.flatnonzero(self._last_descendant[:stop] >= start)
            sees = (visible <= new) & (self._last_descendant[visible] >= new)
            reading = self._run(self._tokens[start:stop], self._depths[start:stop], visible, sees, chosen)
            if len(rows):
                yield rows, places, reading

    def extend(self, active: Array, tokens: Array) -> Reading:
        """Append a token to each sequence that is still `active`."""
        depths = np.array([len(self._paths[number]) for number in active])
        sees = np.zeros((len(active), self._pool.size + len(active)), bool)
        for row, number in enumerate(active):
            self._paths[number] = np.append(self._paths[number], self._pool.size + row)
            sees[row, self._paths[number]] = True
        needed = sees.any(axis=0)
        # Leaving out finished sequences' keys takes a copy, which pays only when they are the majority.
        visible = np.flatnonzero(needed) if needed.mean() < 0.5 else np.arange(sees.shape[1])
        return self._run(tokens, depths, visible, sees[:, visible], np.arange(len(active)))

    def _run(self, tokens: Array, depths: Array, visible: Array, sees: Array, chosen: Array) -> Reading:
        network = self._network
        contiguous = visible[-1] - visible[0] + 1 == len(visible)
        self._pool.visible = slice(visible[0], visible[-1] + 1) if contiguous else network.tensor(visible)
        mask = torch.full(
            sees.shape, torch.finfo(network.dtype).min, dtype=network.dtype, device=network.device
        )
        reading = network.read(
            chosen,
            input_ids=network.tensor(tokens).long()[None],
            position_ids=network.tensor(depths)[None],
            attention_mask=SparseMask.wrap(mask.masked_fill_(network.tensor(sees), 0)[None, None]),
            use_cache=True,
            **{network.cache_argument: self._pool},
        )
        self._pool.size += len(tokens)
        return reading


class _KeyValuePool(Cache):
    """Keys and values of a tree's nodes, allocated once. A pass attends to the `visible` ones."""

    def __init__(self, capacity: int) -> None:
        super().__init__(layers=[])
        self.size = 0
        self.visible: slice | Tensor = slice(0)
        self._capacity = capacity
        self._stores: dict[int, list[Tensor]] = {}

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        fresh = key_states, value_states
        if layer_idx not in self._stores:
            self._stores[layer_idx] = [
                new.new_empty(1, new.shape[1], self._capacity, new.shape[3]) for new in fresh
            ]
        keys, values = self._stores[layer_idx]
        for store, new in zip((keys, values), fresh, strict=True):
            store[:, :, self.size : self.size + new.shape[2]] = new
        if isinstance(self.visible, slice):
            return keys[:, :, self.visible], values[:, :, self.visible]
        index = self.visible.to(keys.device)
        return keys.index_select(2, index), values.index_select(2, index)


def _shared_lengths(sequences: Sequence[TokenSequence]) -> list[int]:
    return [
        0,
        *(shared_length(previous.tokens, sequence.tokens) for previous, sequence in pairwise(sequences)),
    ]
