"""Run a batch as one prefix tree: a token that several sequences share is computed once.

The tree's nodes are laid out depth first as a single sequence, with their depths as position ids and
an attention that lets each see its ancestors only. Nothing is padded and no prefix is copied.
"""

import heapq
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
# ids. The tests compare each with the plain reference. It is a list because a trial on a few tokens would
# miss what only long sequences show, as when Llama 4 scales a query by its index.
PACKABLE_TYPES = {
    *("gpt2", "gpt_bigcode", "gpt_neox", "gpt_oss", "opt", "phi", "phi3", "phimoe", "stablelm", "starcoder2"),
    *("cohere", "cohere2", "exaone4", "glm4_moe", "granite", "llama", "ministral", "mistral", "mixtral"),
    *("olmo", "olmo2", "olmo3", "olmoe", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "smollm3"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text"),
    *("gemma3", "gemma4", "mistral3"),  # these also see images, and their text model must be listed too
}
# Long enough for matrix products to reach their rate; longer passes only add memory.
_CPU_PASS_TOKENS = 800
_DEVICE_PASS_TOKENS = 2048
# In a step, a key in every slot costs about as much as this many in the tree, which all slots share.
_SLOT_COST = 8


def longest_packable(network: Network) -> float:
    """The longest sequence for which a tree's mask equals the model's own. Zero if there is none."""
    config = network.text_config
    stock = type(network.model).__module__.startswith("transformers.models.")
    if not stock or not {network.model.config.model_type, config.model_type} <= PACKABLE_TYPES:
        return 0
    both_ways = getattr(config, "use_bidirectional_attention", None) not in (None, False, "vision")
    causal = getattr(config, "is_causal", True) and not both_ways
    # Only eager attention is sure to apply a soft cap, as the tree's does.
    replaceable = ("eager",) if getattr(config, "attn_logit_softcapping", None) else ("sdpa", "eager")
    if not causal or config._attn_implementation not in replaceable:
        return 0
    return network.longrope_switch


class PackedBatch:
    def __init__(self, network: Network, sequences: Sequence[TokenSequence]) -> None:
        """`sequences` are sorted by `order`, which puts the nodes in depth-first order."""
        self._network = network
        self._paths: list[Array] = []
        tokens: list[int] = []
        depths: list[int] = []
        path, longest = np.zeros(0, np.int64), [0] * _SLOT_COST
        overlaps = (shared_length(first.tokens, second.tokens) for first, second in pairwise(sequences))
        for sequence, shared in zip(sequences, [0, *overlaps], strict=True):
            path = np.concatenate([path[:shared], len(tokens) + np.arange(len(sequence.tokens) - shared)])
            self._paths.append(path)
            tokens += sequence.tokens[shared:]
            depths += range(shared, len(sequence.tokens))
            self._slot_width = _slot_width(longest, len(sequence.tokens) - shared)
        self._tokens, self._depths = np.array(tokens), np.array(depths)
        self._last_descendant = np.zeros(len(tokens), np.int64)
        for path in self._paths:
            self._last_descendant[path] = np.maximum(self._last_descendant[path], path[-1])
        self._steps = max(sequence.most_tokens - len(sequence.tokens) for sequence in sequences)
        self._tree = TreeKVCache(self._depths, network.device, network.dtype)
        self._branches = np.array([path[-1] for path in self._paths])  # equal for sequences equal so far

    @staticmethod
    def order(sequence: TokenSequence) -> Any:
        return sequence.tokens

    @staticmethod
    def fitting(sequences: Sequence[TokenSequence], budget: TokenBudget) -> int:
        """How many of the first sequences make a batch."""
        shared, used, longest = [0], 0.0, [0] * _SLOT_COST
        _slot_width(longest, len(sequences[0].tokens))
        # The first sequence is free, so that a prefix longer than the budget is still shared.
        for previous, sequence in pairwise(sequences):
            shared.append(shared_length(previous.tokens, sequence.tokens))
            own = len(sequence.tokens) - shared[-1]
            used += max(budget.cost(sequence, own, in_passes=True), 1)
            copied = (
                len(shared) * _slot_width(longest, own) if sequence.most_tokens > len(sequence.tokens) else 0
            )
            if used + budget.generated_share * copied > budget.tokens:
                # Cut where the least is shared: between questions, not among one question's options.
                count = len(shared) - 1
                return min(range(count, count // 2, -1), key=shared.__getitem__)
        return len(sequences)

    @property
    def prompt_lengths(self) -> Array:
        """How much of each prompt `read` runs, when responses are to be generated: all of it."""
        return np.array([len(path) for path in self._paths])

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
        depths = responses.positions
        # Samples of one prompt are one branch until they differ, and the model reads each branch once.
        steps = np.column_stack([self._branches[slots], tokens[order]])
        _, first, branch = np.unique(steps, axis=0, return_index=True, return_inverse=True)
        read = np.sort(first)
        self._branches[slots] = places = np.searchsorted(read, first)[branch.ravel()]
        attend = responses.step(read, places)
        return self._run(tokens[order][read], depths[read], attend, places[np.argsort(order)])

    @cached_property
    def _responses(self) -> ResponseKVCache:
        return ResponseKVCache(self._tree, self._paths, self._slot_width, self._steps)

    def _run(self, tokens: Array, depths: Array, attend: Attend, chosen: Array) -> HiddenStates:
        network = self._network
        inputs = network.tensor(tokens).long()[None]
        with attending(network.text_config, network.identity.layers, attend):
            return network.read(
                chosen,
                input_ids=inputs,
                position_ids=network.tensor(depths)[None],
                attention_mask=torch.ones_like(inputs),  # or the model would guess sequences from positions
                use_cache=False,
            )


def _slot_width(longest: list[int], own_tokens: int) -> int:
    """How many of a prompt's last tokens move to its slot: as many as `_SLOT_COST` prompts have unshared.

    The heap `longest` holds the largest such counts so far, and takes in one more.
    """
    heapq.heappushpop(longest, own_tokens)
    return longest[0]
