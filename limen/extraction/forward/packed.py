"""Run a batch as one prefix tree: a token that several sequences share is computed once.

The tree's nodes are laid out depth first as a single sequence, with their depths as position ids and
an attention that lets each see its ancestors only. Nothing is padded and no prefix is copied.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from limen.extraction.forward.budget import TokenBudget
from limen.extraction.forward.network import HiddenStates, Network
from limen.extraction.forward.tree_attention import Attend, ResponseKVCache, TreeKVCache, attending
from limen.extraction.inputs.sequences import TokenSequence, shared_length
from limen.records import Array

# Architectures in which tokens meet only through masked attention, and position only through position
# ids. The tests compare each with the plain reference. Others (ALiBi, state spaces) run unpacked.
PACKABLE_TYPES = {
    *("gpt2", "gpt_bigcode", "gpt_neox", "opt", "phi", "phi3", "stablelm", "starcoder2"),
    *("cohere", "granite", "llama", "mistral", "mixtral", "olmo", "olmo2", "qwen2", "qwen3", "smollm3"),
    *("gemma", "gemma2", "gemma3_text"),
}
# Long enough for matrix products to reach their rate; longer passes only add memory.
_CPU_PASS_TOKENS = 800
_DEVICE_PASS_TOKENS = 2048


def longest_packable(network: Network) -> float:
    """The longest sequence for which a tree's mask equals the model's own. Zero if there is none."""
    config = network.model.config
    stock = type(network.model).__module__.startswith("transformers.models.")
    if not stock or config.model_type not in PACKABLE_TYPES:
        return 0
    causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
    # Only eager attention is sure to apply a soft cap, as the tree's does.
    replaceable = ("eager",) if getattr(config, "attn_logit_softcapping", None) else ("sdpa", "eager")
    if not causal or config._attn_implementation not in replaceable:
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
        self._steps = max(sequence.most_tokens - len(sequence.tokens) for sequence in sequences)
        self._tree = TreeKVCache(len(tokens), network.device, network.dtype)
        self._branches = np.array([path[-1] for path in self._paths])  # equal for sequences equal so far

    @staticmethod
    def order(sequence: TokenSequence) -> Any:
        return sequence.tokens

    @staticmethod
    def fitting(sequences: Sequence[TokenSequence], budget: TokenBudget) -> int:
        """How many of the first sequences make a batch."""
        shared, used = [0], 0.0
        # The first sequence is free, so that a prefix longer than the budget is still shared.
        for previous, sequence in pairwise(sequences):
            shared.append(shared_length(previous.tokens, sequence.tokens))
            used += max(budget.cost(sequence, len(sequence.tokens) - shared[-1]), 1)
            if used > budget.tokens:
                # Cut where the least is shared: between questions, not among one question's options.
                count = len(shared) - 1
                return min(range(count, count // 2, -1), key=shared.__getitem__)
        return len(sequences)

    def read(self, positions: Sequence[Sequence[int]]) -> Iterator[tuple[Array, Array, HiddenStates]]:
        """Run the tokens. Yields the wanted rows, counted end to end, and their places in the states."""
        nodes = np.concatenate(
            [path[list(wanted)] for path, wanted in zip(self._paths, positions, strict=True)]
        )
        longest = _CPU_PASS_TOKENS if self._network.device.type == "cpu" else _DEVICE_PASS_TOKENS
        passes = -(-len(self._tokens) // longest)
        for start, stop in pairwise(np.linspace(0, len(self._tokens), passes + 1).astype(int).tolist()):
            rows = np.flatnonzero((nodes >= start) & (nodes < stop))
            chosen, places = np.unique(nodes[rows] - start, return_inverse=True)
            attend = self._tree.reader(start, stop, self._last_descendant)
            hidden = self._run(self._tokens[start:stop], self._depths[start:stop], attend, chosen)
            if len(rows):
                yield rows, places, hidden

    def extend(self, active: Array, tokens: Array) -> HiddenStates:
        """Append a token to each sequence that is still `active`."""
        responses = self._responses
        responses.keep(active)
        slots, order = responses.sequences, np.searchsorted(active, responses.sequences)
        depths = np.array([len(self._paths[number]) + responses.length for number in slots])
        # Samples of one prompt are one branch until they differ, and the model reads each branch once.
        steps = np.column_stack([self._branches[slots], tokens[order]])
        _, first, branch = np.unique(steps, axis=0, return_index=True, return_inverse=True)
        read = np.sort(first)
        self._branches[slots] = places = np.searchsorted(read, first)[branch.ravel()]
        attend = responses.attend if len(read) == len(slots) else responses.attend_shared(read, places)
        hidden = self._run(tokens[order][read], depths[read], attend, places[np.argsort(order)])
        responses.length += 1
        return hidden

    @cached_property
    def _responses(self) -> ResponseKVCache:
        sees = np.zeros((len(self._paths), len(self._tokens)), bool)
        for row, path in zip(sees, self._paths, strict=True):
            row[path] = True
        return ResponseKVCache(self._tree, sees, self._steps)

    def _run(self, tokens: Array, depths: Array, attend: Attend, chosen: Array) -> HiddenStates:
        network = self._network
        # Unused, but a model that is given no mask works one out.
        mask = torch.zeros((), dtype=network.dtype, device=network.device)
        with attending(network.model.config, network.identity.layers, attend):
            return network.read(
                chosen,
                input_ids=network.tensor(tokens).long()[None],
                position_ids=network.tensor(depths)[None],
                attention_mask=mask.expand(1, 1, len(tokens), len(tokens)),
                use_cache=False,
            )


def _shared_lengths(sequences: Sequence[TokenSequence]) -> list[int]:
    return [
        0,
        *(shared_length(previous.tokens, sequence.tokens) for previous, sequence in pairwise(sequences)),
    ]
