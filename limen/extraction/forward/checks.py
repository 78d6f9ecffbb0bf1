"""Checks, on a few tokens, of an architecture that the prefix tree does not cover."""

import logging
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from limen._util.terminal import printable
from limen.extraction.forward.network import HiddenStates, Network
from limen.extraction.forward.packed import longest_packable
from limen.extraction.forward.padded import PaddedBatch
from limen.extraction.inputs.sequences import Tokens, TokenSequence
from limen.extraction.models.devices import arithmetic_shortcuts
from limen.records import Decoding, ModelIdentity

logger = logging.getLogger("limen.extraction")
_FAILURES = (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError)


def check_layout(skeleton: Any, identity: ModelIdentity) -> None:
    """Refuse a model from a copy that has no weights, as far as its shapes tell."""
    network = Network(skeleton, identity)
    for name, argument in signature(skeleton.forward).parameters.items():
        is_required = argument.default is argument.empty and argument.kind is argument.POSITIONAL_OR_KEYWORD
        if is_required and name != "input_ids":
            raise network.unsupported(f"it needs {name} as well as text")
    if longest_packable(network):
        return
    network.device = torch.device("meta")
    # Other failures prove nothing, since many models need their tensors' values.
    with torch.no_grad(), suppress(*_FAILURES):
        list(PaddedBatch(network, [_sequence(network, (5, 6))]).read([[1]]))


def short_pass(network: Network) -> HiddenStates:
    """Of the second token of two sequences, which differ after it."""
    batch = PaddedBatch(network, [_sequence(network, (5, 6, 7, 8)), _sequence(network, (5, 6, 9, 10))])
    ((_, _, hidden),) = batch.read([[1], [1]])
    return hidden


def check_readable(network: Network) -> None:
    """Refuse a model that cannot be split into trunk and head, or whose rows would see their answers."""
    try:
        hidden = short_pass(network)
        network.logits(hidden.final)
    except torch.OutOfMemoryError:
        raise
    except _FAILURES as error:
        raise network.unsupported(f"a test on four tokens failed with {error!r}") from error
    if differ(network, *hidden.points):
        raise network.unsupported("it reads in both directions, so it predicts no next token")


def kv_cache_is_exact(network: Network) -> bool:
    """Whether generating with the model's own cache, while a sequence leaves, equals a full pass."""
    ((_, _, uncached),) = PaddedBatch(network, [_sequence(network, (8, 9, 10, 11, 12))]).read([[4]])
    try:
        batch = PaddedBatch(
            network, [_sequence(network, tokens, Decoding()) for tokens in ((5, 6, 7), (8, 9, 10))]
        )
        list(batch.read([[2], [2]]))
        batch.extend(np.array([0, 1]), np.array([5, 11]))
        exact = not differ(network, uncached.points, batch.extend(np.array([1]), np.array([12])).points)
    except _FAILURES:
        exact = False
    if not exact:
        logger.warning(
            "%s gives other states with its cache than without, so each step reads the whole sequence again",
            printable(network.identity.name),
        )
    return exact


def _sequence(network: Network, tokens: Tokens, decoding: Decoding | None = None) -> TokenSequence:
    return TokenSequence(0, "", tokens, (5, 6) if network.has_encoder else (), len(tokens), 0, decoding)


def differ(network: Network, first: Tensor, second: Tensor) -> bool:
    """By more than rounding explains."""
    epsilon = torch.finfo(network.dtype).eps
    for shortcut in arithmetic_shortcuts(network.device, str(network.dtype).removeprefix("torch.")):
        epsilon = torch.finfo(torch.float16 if "TF32" in shortcut else torch.bfloat16).eps  # as many digits
    tolerance = max(2e-4, 4 * epsilon)
    return bool((first - second).norm() > tolerance * first.norm())
