"""Attention over a prefix tree and its key–value cache, which replace a model's own in a packed batch.

A mask over all the tree's nodes would make the work grow with the square of the batch. Here a token is
compared with little more than the tokens that it can see.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from limen.records import Array

# (layer, queries, keys, values, soft cap). Queries are [key heads, tokens, heads per key head, size] and
# scaled; keys and values are [key heads, tokens, size]. The result is laid out as the queries are.
Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]

_NAME = "limen_tree"
_CPU_QUERY_BLOCK = 64
_DEVICE_QUERY_BLOCK = 512
_current: ContextVar[tuple[Attend, set[nn.Module]]] = ContextVar(_NAME)


class AttentionBypassed(Exception):
    """A layer attended in some way of its own, so it did not see the tree."""


@contextmanager
def attending(config: Any, layers: int, attend: Attend) -> Iterator[None]:
    served: set[nn.Module] = set()
    own, token = config._attn_implementation, _current.set((attend, served))
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = own
        _current.reset(token)
    if len(served) != layers:
        raise AttentionBypassed


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: Any = None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    attend, served = _current.get()
    served.add(module)
    if scaling is None:  # in early versions of transformers 5, GPT-2 leaves it to its attention function
        scaling = query.shape[-1] ** -0.5 if getattr(module, "scale_attn_weights", True) else 1.0
        if getattr(module, "scale_attn_by_inverse_layer_idx", False):
            scaling /= module.layer_idx + 1
    grouped = query[0].unflatten(0, (key.shape[1], -1)).transpose(1, 2)
    scaled = torch.mul(grouped, scaling, out=grouped.new_empty(grouped.shape))
    result = attend(module, scaled, key[0], value[0], softcap)
    return result.transpose(0, 1).contiguous().flatten(1, 2)[None], None


AttentionInterface.register(_NAME, _attention)


class TreeKVCache:
    """Keys and values of a tree's nodes, by layer. They are allocated once and filled a pass at a time."""

    def __init__(self, nodes: int, device: torch.device, dtype: torch.dtype) -> None:
        self.stores: dict[nn.Module, list[Tensor]] = {}
        self._nodes, self._device, self._dtype = nodes, device, dtype

    def reader(self, start: int, stop: int, last_descendant: Array) -> Attend:
        """Attention for the nodes from `start` to `stop`, a few at a time, each over its ancestors."""
        size = _CPU_QUERY_BLOCK if self._device.type == "cpu" else _DEVICE_QUERY_BLOCK
        blocks = []
        for first in range(start, stop, size):
            new = np.arange(first, min(first + size, stop))[:, None]
            visible = np.flatnonzero(last_descendant[: first + len(new)] >= first)
            sees = (visible <= new) & (last_descendant[visible] >= new)
            rows = slice(first - start, first - start + len(new))
            blocks.append((rows, self._selection(visible), self.mask(sees)))

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, cap: float | None) -> Tensor:
            stores = _stores(self.stores, layer, (key, value), len(key), self._nodes)
            for store, fresh in zip(stores, (key, value), strict=True):
                store[:, start:stop] = fresh
            heads, tokens, group, _ = query.shape
            result = query.new_empty(tokens, heads, group, value.shape[-1]).transpose(0, 1)
            for rows, visible, mask in blocks:
                keys, values = (_select(store, visible) for store in stores)
                result[:, rows] = _masked_attention(query[:, rows], keys, values, mask.to(key.device), cap)
            return result

        return attend

    def keep(self, nodes: Array) -> None:
        """Forget all other nodes."""
        visible = self._selection(nodes)
        for layer, stores in self.stores.items():
            self.stores[layer] = [_select(store, visible) for store in stores]

    def mask(self, sees: Array) -> Tensor:
        """[queries, 1, keys], to be added to the scores."""
        hidden = torch.as_tensor(~sees, device=self._device)[:, None]
        return torch.zeros_like(hidden, dtype=self._dtype).masked_fill_(hidden, -torch.inf)

    def _selection(self, nodes: Array) -> slice | Tensor:
        if nodes[-1] - nodes[0] + 1 == len(nodes):
            return slice(nodes[0], nodes[-1] + 1)
        return torch.as_tensor(nodes, device=self._device)


class ResponseKVCache:
    """Keys and values of generated tokens, in a slot for each sequence that has not finished."""

    def __init__(self, tree: TreeKVCache, sees: Array, steps: int) -> None:
        """`sees` [sequences, nodes] marks each sequence's prompt in the tree."""
        self.sequences = np.arange(len(sees))  # by slot
        self.length = 0
        self._tree, self._sees, self._steps = tree, sees, steps
        self._mask = tree.mask(sees)
        self._stores: dict[nn.Module, list[Tensor]] = {}

    def keep(self, active: Array) -> None:
        """Give the slots of finished sequences to the last ones, so that those in use stay together."""
        if len(active) == len(self.sequences):
            return
        going = np.isin(self.sequences, active)
        free, moving = (
            np.flatnonzero(~going[: len(active)]),
            len(active) + np.flatnonzero(going[len(active) :]),
        )
        for stores in self._stores.values():
            for store in stores:
                for slot, source in zip(free, moving, strict=True):
                    store[slot, :, : self.length] = store[source, :, : self.length]
        order = np.arange(len(active))
        order[free] = moving
        self.sequences, self._sees = self.sequences[order], self._sees[order]
        needed = self._sees.any(axis=0)
        if needed.mean() < 0.5:  # leaving prompts out takes a copy, which pays only for the majority
            self._tree.keep(np.flatnonzero(needed))
            self._sees = self._sees[:, needed]
        self._mask = self._tree.mask(self._sees)

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, cap: float | None
    ) -> Tensor:
        """One new token in each slot, over its prompt and its slot."""
        heads, slots, group, _ = query.shape
        stores = _stores(self._stores, layer, (key, value), slots, heads, self._steps)
        for store, fresh in zip(stores, (key, value), strict=True):
            store[:slots, :, self.length] = fresh.transpose(0, 1)
        own_keys, own_values = (store[:slots, :, : self.length + 1] for store in stores)
        keys, values = self._tree.stores[layer]
        on_prompts = _scores(query.flatten(1, 2), keys, cap).view(heads, slots, group, -1)
        on_responses = _scores(query.transpose(0, 1), own_keys, cap).transpose(0, 1)
        scores = torch.cat([on_prompts.add_(self._mask.to(key.device)), on_responses], dim=-1)
        shared, own = scores.softmax(dim=-1).to(value.dtype).tensor_split([keys.shape[1]], dim=-1)
        result = (own.transpose(0, 1).contiguous() @ own_values).transpose(0, 1)
        return result.add_((shared.flatten(1, 2) @ values).view(heads, slots, group, -1))

    def attend_shared(self, read: Array, places: Array) -> Attend:
        """Where only the slots `read` bring a token, and slot i takes the one at `places[i]` among them."""

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, cap: float | None) -> Tensor:
            spread, gathered = (torch.as_tensor(each, device=key.device) for each in (places, read))
            return self.attend(layer, query[:, spread], key[:, spread], value[:, spread], cap)[:, gathered]

        return attend


def _stores(
    stores: dict[nn.Module, list[Tensor]], layer: nn.Module, like: tuple[Tensor, Tensor], *shape: int
) -> list[Tensor]:
    if layer not in stores:
        stores[layer] = [part.new_empty(*shape, part.shape[-1]) for part in like]
    return stores[layer]


def _select(store: Tensor, nodes: slice | Tensor) -> Tensor:
    return store[:, nodes] if isinstance(nodes, slice) else store.index_select(1, nodes.to(store.device))


def _scores(query: Tensor, keys: Tensor, cap: float | None) -> Tensor:
    scores = query.float() @ keys.float().mT  # half precision would round large scores by whole units
    return scores.div_(cap).tanh_().mul_(cap) if cap else scores


def _masked_attention(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, cap: float | None) -> Tensor:
    """Heads that share their keys count as further queries, so that no key is copied."""
    queries, mask = query.flatten(1, 2), mask.expand(-1, query.shape[2], -1).flatten(0, 1)
    if cap:
        result = _scores(queries, keys, cap).add_(mask).softmax(dim=-1).to(values.dtype) @ values
    else:
        result = functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], mask, scale=1.0
        )[0]
    return result.unflatten(1, query.shape[1:3])
