"""Attention over a prefix tree and its key–value cache, which replace a model's own in a packed batch.

A mask over all the tree's nodes would make the work grow with the square of the batch. Here a token is
compared with little more than the tokens that it can see.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from limen.records import Array

_NAME = "limen_tree"
_CPU_QUERY_BLOCK = 64
_DEVICE_QUERY_BLOCK = 512
_CPU_COPY_ELEMENTS = 2**19


@dataclass(frozen=True, eq=False)
class Window:
    """A model's own mask for a layer that sees at most `size` tokens, as a rule on their positions."""

    size: int
    rule: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # of batch, head, query and key

    def __getitem__(self, _queries: Any) -> "Window":
        """Gemma 4 takes a slice of its masks, which here is the whole."""
        return self


@dataclass(frozen=True)
class Layer:
    """What an attention layer does besides the softmax of its scores."""

    module: nn.Module
    window: Window | None
    cap: float | None  # on the size of a score
    sinks: Tensor | None  # [key heads, 1, heads per key head, 1] scores that take weight and give no value


# (layer, queries, keys, values). Queries are [key heads, tokens, heads per key head, size] and scaled; keys
# and values are [key heads, tokens, size]. The result is laid out as the queries are.
Attend = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]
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


def _window(*, mask_function: Any, local_size: int | None = None, **_: Any) -> Window | None:
    """Stands in for each mask that the model makes. The model then hands it to the layers that it is for."""
    return None if local_size is None else Window(local_size, mask_function)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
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
    window = attention_mask if isinstance(attention_mask, Window) else None
    sinks = None if s_aux is None else s_aux.float().view(key.shape[1], 1, -1, 1)
    result = attend(Layer(module, window, softcap, sinks), scaled, key[0], value[0])
    return result.transpose(0, 1).contiguous().flatten(1, 2)[None], None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _window)


class TreeKVCache:
    """Keys and values of a tree's nodes, by layer. They are allocated once and filled a pass at a time."""

    def __init__(self, depths: Array, device: torch.device, dtype: torch.dtype) -> None:
        self.stores: dict[nn.Module, list[Tensor]] = {}
        self.depths, self.device, self._dtype = depths, device, dtype

    def reader(self, start: int, stop: int, last_descendant: Array) -> Attend:
        """Attention for the nodes from `start` to `stop`, a few at a time, each over its ancestors."""
        size, depths = _CPU_QUERY_BLOCK if self.device.type == "cpu" else _DEVICE_QUERY_BLOCK, self.depths

        @cache
        def blocks(window: Window | None) -> list[tuple[slice, slice | Tensor, Tensor]]:
            found = []
            for first in range(start, stop, size):
                new = np.arange(first, min(first + size, stop))[:, None]
                visible = np.flatnonzero(last_descendant[: first + len(new)] >= first)
                if window:
                    visible = visible[depths[visible] > depths[new].min() - window.size]
                sees = (visible <= new) & (last_descendant[visible] >= new)
                mask = self.mask(sees, window, depths[new], depths[visible])
                found.append((slice(first - start, first - start + len(new)), self._selection(visible), mask))
            return found

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            if layer.module not in self.stores:
                shape = len(key), len(depths)
                self.stores[layer.module] = [part.new_empty(*shape, part.shape[-1]) for part in (key, value)]
            stores = self.stores[layer.module]
            for store, fresh in zip(stores, (key, value), strict=True):
                store[:, start:stop] = fresh
            heads, tokens, group, _ = query.shape
            result = query.new_empty(tokens, heads, group, value.shape[-1]).transpose(0, 1)
            for rows, visible, mask in blocks(layer.window):
                keys, values = (_select(store, visible) for store in stores)
                result[:, rows] = _masked_attention(layer, query[:, rows], keys, values, mask.to(key.device))
            return result

        return attend

    def mask(self, sees: Array, window: Window | None, queries: Array, keys: Array) -> Tensor:
        """[queries, 1, keys], to be added to the scores. `queries` and `keys` are positions."""
        visible = torch.as_tensor(sees, device=self.device)
        if window:
            positions = (torch.as_tensor(each, device=self.device) for each in (0, 0, queries, keys))
            visible = visible & window.rule(*positions)
        return torch.zeros_like(visible, dtype=self._dtype).masked_fill_(~visible, -torch.inf)[:, None]

    def _selection(self, nodes: Array) -> slice | Tensor:
        if nodes[-1] - nodes[0] + 1 == len(nodes):
            return slice(nodes[0], nodes[-1] + 1)
        return torch.as_tensor(nodes, device=self.device)


class ResponseKVCache:
    """Keys and values while responses are generated, with a slot for each sequence that has not finished.

    A slot holds the last `width` tokens of its prompt and then its response, and only its own sequence is
    compared with it. What is left of the tree, such as shared examples, is read once for all sequences.
    """

    def __init__(self, tree: TreeKVCache, paths: list[Array], width: int, steps: int) -> None:
        """`paths` are the nodes of each sequence's prompt."""
        self.sequences = np.arange(len(paths))  # by slot
        self._tree, self._used = tree, width
        self._starts = np.array([len(path) - width for path in paths])  # the position of a slot's first key
        starts = [path[: max(start, 0)] for path, start in zip(paths, self._starts, strict=True)]
        shared = np.unique(np.concatenate(starts))
        self._sees, self._depths = np.zeros((len(paths), len(shared)), bool), tree.depths[shared]
        for row, nodes in zip(self._sees, starts, strict=True):
            row[np.searchsorted(shared, nodes)] = True
        # A prompt shorter than the width is padded with its first node, which the mask hides.
        ends = [path[np.arange(len(path) - width, len(path)).clip(0)] for path in paths]
        own, kept = (torch.as_tensor(each, device=tree.device) for each in (np.concatenate(ends), shared))
        self._slots: dict[nn.Module, list[Tensor]] = {}
        self._shared: dict[nn.Module, list[Tensor]] = {}
        while tree.stores:  # a layer at a time, so that the prompts are never held twice
            module, stores = tree.stores.popitem()
            self._shared[module] = [_select(store, kept) for store in stores]
            self._slots[module] = []
            for store in stores:
                heads, _, size = store.shape
                slots = store.new_empty(len(paths), heads, width + steps, size)
                slots[:, :, :width] = _select(store, own).view(heads, len(paths), width, size).transpose(0, 1)
                self._slots[module].append(slots)

    @property
    def positions(self) -> Array:
        """Of each slot's next token."""
        return self._starts + self._used

    def keep(self, active: Array) -> None:
        """Give the slots of finished sequences to the last ones, so that those in use stay together."""
        if len(active) == len(self.sequences):
            return
        going, order = np.isin(self.sequences, active), np.arange(len(active))
        free = np.flatnonzero(~going[: len(active)])
        order[free] = len(active) + np.flatnonzero(going[len(active) :])
        for stores in self._slots.values():
            for store in stores:
                for slot in free:
                    store[slot, :, : self._used] = store[order[slot], :, : self._used]
        self.sequences, self._starts = self.sequences[order], self._starts[order]
        self._sees = self._sees[order]
        needed = np.flatnonzero(self._sees.any(axis=0))
        if 2 * len(needed) < len(self._depths):  # leaving nodes out takes a copy, which pays only for most
            self._sees, self._depths = self._sees[:, needed], self._depths[needed]
            kept = torch.as_tensor(needed, device=self._tree.device)
            for module, stores in self._shared.items():
                self._shared[module] = [_select(store, kept) for store in stores]

    def step(self, read: Array, places: Array) -> Attend:
        """Attention for one more token a slot. The slots `read` bring one, and slot i takes `places[i]`."""
        queries, column = self.positions[:, None], self._used
        self._used += 1

        @cache
        def visible(window: Window | None) -> tuple[slice, Tensor, Tensor | None]:
            """The slots' columns that are in reach, their mask, and that of the tree if it is in reach."""
            reach = window.size if window else np.inf
            first = int(max(column + 1 - reach, -self._starts.max(), 0))
            keys = self._starts[:, None] + np.arange(first, column + 1)
            own = self._tree.mask(keys >= 0, window, queries, keys)
            if first or not len(self._depths):
                return slice(first, column + 1), own, None
            return slice(column + 1), own, self._tree.mask(self._sees, window, queries, self._depths)

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            (heads, slots, group, _), (columns, own_mask, tree_mask) = query.shape, visible(layer.window)
            stores = self._slots[layer.module]
            for store, fresh in zip(stores, (key, value), strict=True):
                store[:slots, :, column] = fresh.transpose(0, 1)
            own_keys, own_values = (store[:slots, :, columns] for store in stores)
            keys, values = self._shared[layer.module]
            scores = [_by_slot(partial(_scores, cap=layer.cap), query, own_keys)]
            scores[0].add_(own_mask.to(key.device))
            if tree_mask is not None:
                on_tree = _scores(query.flatten(1, 2), keys, layer.cap).view(heads, slots, group, -1)
                scores.append(on_tree.add_(tree_mask.to(key.device)))
            own, *shared = _weights(layer, scores, value.dtype)
            result = _by_slot(torch.matmul, own, own_values)
            return result.add_((shared[0].flatten(1, 2) @ values).view(result.shape)) if shared else result

        def attend_shared(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            spread, gathered = (torch.as_tensor(each, device=key.device) for each in (places, read))
            return attend(layer, query[:, spread], key[:, spread], value[:, spread])[:, gathered]

        return attend if len(read) == len(places) else attend_shared


def _select(store: Tensor, nodes: slice | Tensor) -> Tensor:
    return store[:, nodes] if isinstance(nodes, slice) else store.index_select(1, nodes.to(store.device))


def _by_slot(product: Callable[[Tensor, Tensor], Tensor], first: Tensor, stored: Tensor) -> Tensor:
    """Of `first` [key heads, slots, ·, ·] with each slot's own keys or values, laid out as `first` is."""
    if stored.device.type != "cpu" or stored.dtype == torch.float32:
        return product(first.transpose(0, 1), stored).transpose(0, 1)
    # In half precision a CPU copies what is stored. Small copies stay in its cache, and are far faster.
    slots = max(_CPU_COPY_ELEMENTS // stored[0].numel(), 1)
    return torch.cat(list(map(product, first.transpose(0, 1).split(slots), stored.split(slots)))).transpose(
        0, 1
    )


def _scores(query: Tensor, keys: Tensor, cap: float | None) -> Tensor:
    """In float32, since half precision would round large scores by whole units."""
    if keys.dtype != torch.float32 and _has_float32_products(keys.device, keys.dtype):
        scores = torch.bmm(query.flatten(0, -3), keys.flatten(0, -3).mT, out_dtype=torch.float32)
        scores = scores.view(*query.shape[:-1], -1)
    elif (
        keys.dtype != torch.float32 and query.shape[-2] == 1
    ):  # in this order, the copy is read along its rows
        scores = (keys.float() @ query.float().mT).mT
    else:
        scores = query.float() @ keys.float().mT
    return scores.div_(cap).tanh_().mul_(cap) if cap else scores


@cache
def _has_float32_products(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the keys need no float32 copy for that, as on CUDA from torch 2.8."""
    x = torch.ones(1, 8, 8, dtype=dtype, device=device)
    try:
        return torch.bmm(x, x, out_dtype=torch.float32).dtype == torch.float32
    except (RuntimeError, TypeError):
        return False


def _weights(layer: Layer, scores: list[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
    """One softmax over the sinks and all parts of the scores [key heads, tokens, heads per key head, ·]."""
    parts = scores if layer.sinks is None else [*scores, layer.sinks.expand(*scores[0].shape[:-1], 1)]
    weights = (parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)).softmax(dim=-1).to(dtype)
    return weights.split([part.shape[-1] for part in parts], dim=-1)[: len(scores)]


def _masked_attention(layer: Layer, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Heads that share their keys count as further queries, so that no key is copied."""
    queries = query.flatten(1, 2)
    if layer.cap or layer.sinks is not None:
        scores = _scores(queries, keys, layer.cap).unflatten(1, query.shape[1:3]).add_(mask)
        result = _weights(layer, [scores], values.dtype)[0].flatten(1, 2) @ values
    else:
        mask = mask.expand(-1, query.shape[2], -1).flatten(0, 1)
        result = functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], mask, scale=1.0
        )[0]
    return result.unflatten(1, query.shape[1:3])
