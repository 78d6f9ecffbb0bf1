"""How many tokens a batch may hold, from the memory that is free.

Prompts are read hundreds of tokens at a time, so a few thousand keep a processor busy. A response grows by
one token a step, and only more sequences make a step efficient: generated tokens get what memory allows.
"""

from dataclasses import dataclass

import psutil
import torch

from limen.extraction.forward.network import Network
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.options import OutputSpec

_CPU_TOKEN_BUDGET = 2048
_DEVICE_TOKEN_BUDGET = 8192
_HOST_BYTES = 2**30
_HOST_SHARE_OF_WEIGHTS = 0.2
_SHARE_OF_FREE = 0.5
_MOST_PASSES = 32  # times the budget that a batch's prompts may be, where its responses are as many steps


@dataclass(frozen=True)
class TokenBudget:
    tokens: int
    generated_share: float  # how much of a token each generated one counts for

    def cost(self, sequence: TokenSequence, given: int, in_passes: bool = False) -> float:
        """Of `given` tokens to read, and of all that may follow them a step at a time.

        Prompts that are read `in_passes` take only the memory of their keys, so more of them fit.
        """
        steps = sequence.most_tokens - len(sequence.tokens)
        share = max(self.generated_share, 1 / min(steps + 1, _MOST_PASSES)) if in_passes else 1
        return share * given + self.generated_share * steps


def batch_budget(network: Network, token_budget: int | None, wanted: OutputSpec) -> TokenBudget:
    if token_budget is not None:
        return TokenBudget(token_budget, 1)
    tokens = _CPU_TOKEN_BUDGET if network.device.type == "cpu" else _DEVICE_TOKEN_BUDGET
    if not network.uses_kv_cache:  # each step reads every token again
        return TokenBudget(tokens, 1)
    keys, rows = _key_bytes(network), _row_bytes(network, wanted)
    if network.device.type == "cuda":
        generated = min(_card_bytes(network) / keys, _host_bytes(network) / rows)
    else:
        generated = _host_bytes(network) / (keys + rows)
    return TokenBudget(tokens, tokens / max(generated, tokens))


def _key_bytes(network: Network) -> int:
    """Of one token's keys and values. A config that does not tell counts as the largest usual case."""
    config, identity = network.text_config, network.identity
    # Where layers differ in their sizes, only the plain dictionary can be asked.
    heads, key_heads, size = map(
        config.to_dict().get, ("num_attention_heads", "num_key_value_heads", "head_dim")
    )
    width = identity.width
    if isinstance(heads, int) and isinstance(key_heads, int):
        width = key_heads * (size if isinstance(size, int) else width // heads)
    return 2 * identity.layers * max(width, 1) * network.dtype.itemsize


def _row_bytes(network: Network, wanted: OutputSpec) -> int:
    """Of one token's results, which are held twice at the end of a batch."""
    points = network.identity.layers + 2
    states = wanted.keep_states * points + (wanted.layer is not None)
    states += len(wanted.keep.layers) * (wanted.keep.rows != "response")
    return 2 * 4 * (points * (points + 1) // 2 + states * network.identity.width)


def _host_bytes(network: Network) -> float:
    weights = sum(weight.nbytes for weight in network.model.parameters() if weight.device.type != "meta")
    wanted = _HOST_BYTES + _HOST_SHARE_OF_WEIGHTS * weights
    return min(wanted, _SHARE_OF_FREE * psutil.virtual_memory().available)


def _card_bytes(network: Network) -> float:
    """Layers that are spread over cards keep their keys there, so the fullest card sets the limit."""
    cards = {weight.device for weight in network.model.parameters() if weight.device.type == "cuda"}
    free = min(
        torch.cuda.mem_get_info(card)[0]
        + torch.cuda.memory_reserved(card)
        - torch.cuda.memory_allocated(card)
        for card in cards
    )
    return _SHARE_OF_FREE * free * len(cards)
