"""Run a batch in a way that is right for any architecture: ALiBi, sliding windows, state spaces.

Padding goes on the right, where a causal model cannot see it. Prompts that are to be continued need none:
the first pass reads each as far as the shortest goes, and a longer one then takes its own next token at each
step while the others generate. So every token has the position and the context that it would have alone.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache
from transformers.modeling_outputs import BaseModelOutput

from limen.extraction.forward.budget import TokenBudget
from limen.extraction.forward.network import HiddenStates, Network
from limen.extraction.inputs.sequences import Tokens, TokenSequence
from limen.records import Array


class PaddedBatch:
    def __init__(self, network: Network, sequences: Sequence[TokenSequence]) -> None:
        self._network = network
        self._generating = sequences[0].decoding is not None
        # Options of one token each have the same input, which is then run once.
        # Responses that are still to be generated may differ, so each keeps a line of the batch.
        inputs = [
            (sequence.encoder_tokens, sequence.tokens, number if self._generating else None)
            for number, sequence in enumerate(sequences)
        ]
        distinct, self.lines = _distinct(inputs)
        common = min(len(sequence.tokens) for sequence in sequences) if self._generating else None
        self._tokens, _ = self._pad([tokens[:common] for _, tokens, _ in distinct])
        self.prompt_lengths = np.full(len(sequences), self._tokens.shape[1])  # as far as `read` runs them
        self._active = np.arange(len(distinct))
        self._cache: Any = None
        self._encoded: tuple[Tensor, ...] = ()
        if network.has_encoder:
            prompts, sources = _distinct([prompt for prompt, _, _ in distinct])
            tokens, mask = self._pad(prompts)
            states = network.model.get_encoder()(input_ids=tokens, attention_mask=mask, return_dict=True)[0]
            self._encoded = tuple(
                part[torch.as_tensor(sources, device=part.device)] for part in (states, mask)
            )

    @staticmethod
    def order(sequence: TokenSequence) -> Any:
        return -len(sequence.encoder_tokens), sequence.encoder_tokens, -len(sequence.tokens), sequence.tokens

    @staticmethod
    def fitting(sequences: Sequence[TokenSequence], budget: TokenBudget) -> int:
        """How many of the first sequences make a batch."""
        first, longest = sequences[0], 0
        for count, sequence in enumerate(sequences):
            longest = max(longest, len(sequence.tokens))
            cost = budget.cost(sequence, len(first.encoder_tokens) + longest)
            # The steps that finish longer prompts may at most double those of the batch.
            too_short = sequence.decoding and longest - len(sequence.tokens) >= sequence.most_rows
            if count and (too_short or (count + 1) * cost > budget.tokens):
                return count
        return len(sequences)

    def read(self, positions: Sequence[Sequence[int]]) -> Iterator[tuple[Array, Array, HiddenStates]]:
        """Run the tokens. Yields the wanted rows, counted end to end, and their places in the states."""
        starts = self.lines * self._tokens.shape[1]
        flat = np.concatenate(
            [start + np.array(wanted, np.int64) for start, wanted in zip(starts, positions, strict=True)]
        )
        chosen, places = np.unique(flat, return_inverse=True)
        yield np.arange(len(flat)), places, self._run(self._tokens, chosen)

    def extend(self, active: Array, tokens: Array) -> HiddenStates:
        """Append a token to each sequence that is still `active`."""
        if len(active) < len(self._active):
            kept = self._network.tensor(np.searchsorted(self._active, active))
            self._active, self._tokens = active, self._tokens[kept]
            self._encoded = tuple(part[kept.to(part.device)] for part in self._encoded)
            if self._cache is not None:
                self._cache.reorder_cache(kept)
        self._tokens = torch.cat([self._tokens, self._network.tensor(tokens)[:, None]], dim=1)
        if self._tokens.shape[1] == self._network.longrope_switch + 1:
            self._cache = None  # its keys were rotated at the frequencies of short sequences
        unread = self._tokens if self._cache is None else self._tokens[:, -1:]
        return self._run(unread, np.arange(1, len(active) + 1) * unread.shape[1] - 1)

    def _run(self, tokens: Tensor, chosen: Array) -> HiddenStates:
        network = self._network
        # RWKV mixes up a batch whose first pass, with a cache, is of one token. To read that again is cheap.
        is_lone = self._tokens.shape[1] == 1 and not network.has_encoder
        inputs: dict[str, Any] = {"use_cache": self._generating and network.uses_kv_cache and not is_lone}
        if self._cache is not None:
            inputs[network.cache_argument] = self._cache
        if network.has_encoder:
            states, mask = self._encoded
            inputs |= {"decoder_input_ids": tokens, "attention_mask": mask}
            inputs["encoder_outputs"] = BaseModelOutput(states)
        else:
            inputs["input_ids"] = tokens
            if self._cache is None:  # stated, so that no model guesses a mask from the pad token
                inputs["attention_mask"] = torch.ones_like(tokens)
            elif network.takes_positions:  # some models would count from zero again
                inputs["position_ids"] = torch.full_like(tokens, self._tokens.shape[1] - 1)
        hidden = network.read(chosen, **inputs)
        # A model that keeps its state some other way reads the whole sequence again at each step.
        self._cache = hidden.cache if inputs["use_cache"] and isinstance(hidden.cache, Cache) else None
        return hidden

    def _pad(self, lines: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Tokens and their mask. It follows from the lengths: the pad token may be the end token too."""
        lengths = np.array([len(line) for line in lines])
        longest = int(lengths.max())
        tokens = [line + line[-1:] * (longest - len(line)) for line in lines]
        mask = np.arange(longest) < lengths[:, None]
        return self._network.tensor(tokens), self._network.tensor(mask).long()


def _distinct(values: Sequence[Any]) -> tuple[list[Any], Array]:
    """The distinct values in order of appearance, and each value's place among them."""
    places: dict[Any, int] = {}
    index = np.array([places.setdefault(value, len(places)) for value in values])
    return list(places), index
