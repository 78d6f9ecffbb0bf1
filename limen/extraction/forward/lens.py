"""The logit lens: each layer's state, finished and unembedded as the last layer's is."""

import math
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from limen.extraction.forward.network import Network
from limen.extraction.forward.reduction import cache_sized
from limen.extraction.forward.trials import differ, trial_reading

_LOGITS_AT_A_TIME = 2**23  # two such arrays are held, however many layers there are


class Lens:
    def __init__(self, network: Network) -> None:
        """A trial shows which modules follow the last block: mostly one norm, in some models none or two."""
        self._network = network
        called: list[nn.Module] = []
        last = network.blocks[-1]
        with ExitStack() as hooks:
            for module in (*network.trunk.children(), last):
                hooks.enter_context(module.register_forward_hook(lambda module, *_: called.append(module)))
            reading = trial_reading(network)
        self._closing = called[called.index(last) + 1 :]
        finished = self._finish(reading.points[:, -2])
        if finished.shape != reading.final.shape or differ(network, finished.float(), reading.final.float()):
            raise network.unsupported("the lens cannot repeat what it does after its last block")

    def read(self, points: Tensor) -> dict[str, Tensor]:
        """From a reading's points, [tokens, layers + 1] of each."""
        parts = map(self._read, points.split(max(_LOGITS_AT_A_TIME // self._network.vocabulary, 1)))
        columns = map(torch.cat, zip(*parts, strict=True))
        return dict(zip(("lens_top_token", "lens_entropy", "lens_divergence"), columns, strict=True))

    def _read(self, points: Tensor) -> list[Tensor]:
        final = self._logits(points[:, -2]).log_softmax(dim=-1)
        by_layer = []
        for layer in range(points.shape[1] - 1):
            logits = final if layer == points.shape[1] - 2 else self._logits(points[:, layer])
            parts = map(_compare, cache_sized(logits), cache_sized(final))
            by_layer.append([torch.cat(column) for column in zip(*parts, strict=True)])
        return [torch.stack(column, dim=1) for column in zip(*by_layer, strict=True)]

    def _logits(self, states: Tensor) -> Tensor:
        return self._network.logits(self._finish(states))

    def _finish(self, states: Tensor) -> Tensor:
        states = states[None].to(self._network.dtype)
        for module in self._closing:
            states = module(states)
        return states[0]


def _compare(logits: Tensor, final: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Top token, entropy, and Jensen–Shannon divergence from the log-probabilities `final`, in nats."""
    own = logits.log_softmax(dim=-1)
    shares, mixture = own.exp(), torch.logaddexp(own, final).sub_(math.log(2))
    # 0 × −∞ is a banned token.
    both = (shares * (own - mixture)).nansum(dim=-1) + (final.exp() * (final - mixture)).nansum(dim=-1)
    return own.argmax(dim=-1).int(), -(shares * own).nansum(dim=-1), both.clamp_(min=0) / 2
