"""A few tokens' trial of an architecture that the prefix tree does not cover, before it is trusted."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from limen.extraction.forward.network import Network
from limen.extraction.forward.padded import PaddedBatch
from limen.extraction.inputs.sequences import Tokens, TokenSequence
from limen.records import Decoding, ModelIdentity

logger = logging.getLogger("limen.extraction")
_FAILURES = (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError)


def check_layout(skeleton: Any, identity: ModelIdentity) -> None:
    """Refuse, from a copy that has no weights, a model whose blocks cannot be found."""
    Network(skeleton, identity)


@torch.no_grad()
def check_readable(network: Network) -> None:
    """Refuse a model that cannot be split into trunk and head, or whose rows would see their answers."""
    try:
        batch = PaddedBatch(network, [_sequence(network, (5, 6, 7, 8)), _sequence(network, (5, 6, 9, 10))])
        ((_, _, reading),) = batch.read([[1], [1]])
        network.logits(reading.final)
    except torch.OutOfMemoryError:
        raise
    except _FAILURES as error:
        raise network.unsupported(f"a trial of four tokens failed with {error!r}") from error
    if _differ(network, *reading.points):
        raise network.unsupported("it reads in both directions, so it predicts no next token")


@torch.no_grad()
def cache_is_exact(network: Network) -> bool:
    """Whether generating with the model's own cache, while a sequence leaves, equals reading afresh."""
    ((_, _, afresh),) = PaddedBatch(network, [_sequence(network, (8, 9, 10, 11, 12))]).read([[4]])
    try:
        batch = PaddedBatch(
            network, [_sequence(network, tokens, Decoding()) for tokens in ((5, 6, 7), (8, 9, 10))]
        )
        list(batch.read([[2], [2]]))
        batch.extend(np.array([0, 1]), np.array([5, 11]))
        exact = not _differ(network, afresh.points, batch.extend(np.array([1]), np.array([12])).points)
    except _FAILURES:
        exact = False
    if not exact:
        logger.warning(
            "%s gives other states with its cache than without, so each step reads the whole sequence again",
            network.identity.name,
        )
    return exact


def _sequence(network: Network, tokens: Tokens, decoding: Decoding | None = None) -> TokenSequence:
    return TokenSequence(0, "", tokens, (5, 6) if network.has_encoder else (), len(tokens), 0, decoding)


def _differ(network: Network, first: Tensor, second: Tensor) -> bool:
    tolerance = max(2e-4, 4 * torch.finfo(network.dtype).eps)
    return bool((first - second).norm() > tolerance * first.norm())
