"""Collect a batch's rows, which arrive in any order, into a cache entry for each sequence."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from limen.errors import ModelError
from limen.extraction.cache.entries import OF_PREDICTION, OPENING, READING, empty_rows
from limen.extraction.forward.network import Network
from limen.extraction.forward.reductions import (
    LogitLens,
    compact_paths,
    self_certainty,
    summarise_logits,
    top_k_confidence,
)
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.keep import LAST_ROWS, Decode
from limen.extraction.options import OutputSpec
from limen.records import Array, CacheEntry, Stretches
from limen.signals.across_tokens import effective_rank, token_curvatures
from limen.signals.confidence import BASELINE_NAMES


class Recorder:
    """Sequence i owns the slots from `offsets[i]` to `offsets[i + 1]`, one per row that it can have.

    Where its last token is read it has one more. A token's state after reading is then in the next slot.
    """

    def __init__(
        self, network: Network, sequences: Sequence[TokenSequence], wanted: OutputSpec, decode: Decode
    ) -> None:
        self._network, self._wanted, self._decode = network, wanted, decode
        self._lens = LogitLens(network) if "lens" in wanted.readings else None
        self._shift = wanted.shift
        sizes = [sequence.most_rows for sequence in sequences]
        self.offsets = np.cumsum([0, *sizes])
        self.rows = empty_rows(self.offsets[-1], network.identity, wanted)
        self._is_extra = np.zeros(self.offsets[-1], bool)  # its state belongs to no row
        if wanted.reads_last:
            self._is_extra[self.offsets[:-1] if self._shift else self.offsets[1:] - 1] = True
        self._whole: dict[str, Array] = {}  # by sequence
        self._at_layer = np.zeros(
            (0 if wanted.layer is None else self.offsets[-1], network.identity.width), np.float32
        )
        self._sums = _Sums(network, np.repeat(np.arange(len(sequences)), sizes), len(sequences))
        firsts = self.offsets[:-1] + self._shift
        self._parts = (
            _PartMeans(network, sequences, firsts, self.offsets[-1], wanted) if wanted.keep.means else None
        )
        self._probed = _Probed(network, sequences, self.offsets, wanted) if wanted.keep.layers else None

    def add_inputs(self, slots: Array, tokens: Sequence[int], positions: Sequence[int]) -> None:
        self.rows["input_token_id"][slots] = tokens
        # A decoder's start token reads the whole prompt through its encoder, so it is an ordinary row.
        self.rows["is_sink"][slots] = (np.asarray(positions) == 0) & (not self._network.has_encoder)

    def add_points(self, slots: Array, points: Tensor) -> None:
        if self._wanted.keep.paths:
            self.rows["path"][slots] = self._finite(compact_paths(points), "hidden states")
        else:
            self.rows["sizes"][slots] = self._finite(points.norm(dim=-1), "hidden states")
        if "states" in self.rows:
            self.rows["states"][slots] = points.cpu().numpy()
        if self._lens:
            self._add_readings(slots, self._lens.read(points))
        if self._wanted.layer is not None:
            self._at_layer[slots] = points[:, self._wanted.layer].cpu().numpy()
        ordinary = ~(self.rows["is_sink"][slots] | self._is_extra[slots])
        self._sums.add(slots, points, ordinary)
        if self._parts:
            self._parts.sums.add(slots, points, ordinary)
        if self._probed:
            self._probed.add(slots, points)

    def add_logits(self, slots: Array, logits: Tensor, sources: Array, tokens: Tensor | None) -> None:
        """Slot i gets row `sources[i]` of `logits`, and the token `tokens[i]`, or else the likeliest."""
        index = self._network.tensor(sources)
        likeliest, summary = (values[index] for values in summarise_logits(logits))
        self._finite(summary, "logits")
        tokens = likeliest if tokens is None else tokens
        summary[:, -1] += logits[index, tokens] - logits[index, likeliest]
        self.rows["baselines"][slots] = summary.cpu().numpy()
        self.rows["top1_token_id"][slots] = likeliest.cpu().numpy()
        self.rows["token_id"][slots] = tokens.cpu().numpy()
        if "certainty" in self._wanted.readings:
            self._add_readings(slots, {"self_certainty": self_certainty(logits)[index]})
        if "top_k" in self._wanted.readings:
            self._add_readings(slots, {"top_k": top_k_confidence(logits)[index]})

    def add_attention(self, self_attention: Tensor, lookback: Tensor) -> None:
        """Of all sequences, and of all slots."""
        self._whole["self_attention"] = self_attention.numpy()
        self._add_readings(np.arange(len(lookback)), {"lookback": lookback})

    def entries(self, finished: Sequence[TokenSequence]) -> dict[int, CacheEntry]:
        """`finished` are this batch's sequences, each now with its response."""
        mean_paths, entries = _mean_paths(self._sums.states, self._sums.counts), {}
        for number, (sequence, start) in enumerate(zip(finished, self.offsets[:-1], strict=True)):
            count, first = len(sequence.targets), start + self._shift
            rows = self._rows_from(start, count, self._shift)
            whole = {name: values[number] for name, values in self._whole.items()}
            stretches = {}
            if self._wanted.layer is not None:
                self._reduce_layer(sequence, first, rows, whole)
            if (keep := self._wanted.keep).has_segments:
                states = self._at_layer[first : first + count]
                stretches["segments"] = keep.segments(states, rows["token_id"], rows["is_sink"], self._decode)
            if self._parts:
                stretches["mean_paths"] = self._parts.of(number, count)
            if self._probed:
                probed = keep.probed(count, self._shift, sequence.steps)
                stretches["probed"] = Stretches.of_rows(probed, self._probed.at(first + probed))
            if self._wanted.keeps_opening:
                whole |= {OPENING + name: column for name, column in self._rows_from(start, 1, 0).items()}
                whole |= {f"{OPENING}probed": self._probed.at(np.array([start]))} if self._probed else {}
            if sequence.steps:
                steps = np.searchsorted(sequence.steps, np.arange(count), "right")
                rows[f"{READING}step"] = steps.astype(np.int32)
            entries[sequence.index] = CacheEntry(
                text=sequence.text,
                prompt_tokens=sequence.prompt_tokens,
                truncated_tokens=sequence.truncated_tokens,
                hit_token_limit=sequence.hit_token_limit,
                device=self._network.device.type,
                mean_path=mean_paths[number],
                rows=rows,
                whole=whole,
                stretches=stretches,
            )
        return entries

    def _add_readings(self, slots: Array, readings: dict[str, Tensor]) -> None:
        for name, values in readings.items():
            host = values.cpu().numpy()
            if READING + name not in self.rows:
                self.rows[READING + name] = np.zeros((self.offsets[-1], *host.shape[1:]), host.dtype)
            self.rows[READING + name][slots] = host

    def _reduce_layer(
        self, sequence: TokenSequence, first: int, rows: dict[str, Array], whole: dict[str, Array]
    ) -> None:
        """Adds to `rows` and `whole` what is wanted of one layer's states, which are not kept."""
        states, is_ordinary = self._at_layer[first : first + len(sequence.targets)], ~rows["is_sink"]
        if "across_tokens" in self._wanted.readings:
            curvatures = rows[f"{READING}token_curvature"] = np.full(len(states), np.nan, np.float32)
            curvatures[is_ordinary] = token_curvatures(states[is_ordinary])
            whole["effective_rank"] = np.array(effective_rank(states[is_ordinary]), np.float32)
        if "last_state" in self._wanted.readings:
            whole["last_state"] = states[-2 if sequence.was_stopped and len(states) > 1 else -1].copy()

    def _rows_from(self, start: int, count: int, shift: int) -> dict[str, Array]:
        predicted, states = (slice(first, first + count) for first in (start, start + shift))
        rows = {
            name: column[predicted if name in OF_PREDICTION else states].copy()
            for name, column in self.rows.items()
        }
        if shift:  # the last of the baselines is of the next token itself, which may not exist
            following = zip(BASELINE_NAMES[:-1], self.rows["baselines"][states].T, strict=False)
            rows |= {f"{READING}next_{name}": column.copy() for name, column in following}
        return rows

    def _finite(self, values: Tensor, name: str) -> Array:
        host = values.cpu().numpy()
        if not np.isfinite(host).all():
            raise ModelError(
                f"{self._network.identity.name} gave {name} that are infinite or NaN in "
                f"{self._network.dtype}. Use float32, and check the weights if it happens there too."
            )
        return host


class _Sums:
    """Sums of states, kept on the device. Slot i adds to the sum `owners[i]`."""

    def __init__(self, network: Network, owners: Array, count: int) -> None:
        self._network, self._owners = network, owners
        self.counts = np.zeros(count, np.float32)
        shape = (count, network.identity.layers + 2, network.identity.width)
        self.states = torch.zeros(shape, dtype=torch.float32, device=network.device)

    def add(self, slots: Array, points: Tensor, is_counted: Array) -> None:
        np.add.at(self.counts, self._owners[slots], is_counted)
        owners, local = np.unique(self._owners[slots], return_inverse=True)
        if len(owners) == len(slots) and is_counted.all():
            owners, sums = self._owners[slots], points
        else:  # a product, because a GPU adds repeated indices in an order that changes from run to run
            members = (local == np.arange(len(owners))[:, None]) & is_counted
            sums = self._network.tensor(members.astype(np.float32)) @ points.flatten(1)
        self.states.index_add_(0, self._network.tensor(owners), sums.view(len(owners), *points.shape[1:]))


def _mean_paths(sums: Tensor, counts: Array) -> Array:
    means = compact_paths(sums / torch.as_tensor(counts.clip(1), device=sums.device)[:, None, None])
    return np.where(counts[:, None] > 0, means.cpu().numpy(), np.float32("nan"))


class _PartMeans:
    """The mean path of each step, or of all that is known at each reading point."""

    def __init__(
        self,
        network: Network,
        sequences: Sequence[TokenSequence],
        firsts: Array,
        slots: int,
        wanted: OutputSpec,
    ) -> None:
        self._wanted, self._steps = wanted, [each.steps for each in sequences]
        parts = [wanted.keep.parts(each.most_rows, wanted.shift, each.steps) for each in sequences]
        self._offsets = np.cumsum([0, *map(len, parts)])
        # Each sum is of the rows since the part before ended. One more takes those that are in no part.
        owners = np.full(slots, self._offsets[-1])
        for first, offset, own in zip(firsts, self._offsets, parts, strict=False):
            rows = np.arange(own[:, 1].max(initial=0))
            owners[first + rows] = offset + np.searchsorted(own[:, 1], rows, "right")
        self.sums = _Sums(network, owners, self._offsets[-1] + 1)

    def of(self, number: int, count: int) -> Stretches:
        """Of one sequence, whose response has `count` tokens."""
        parts = self._wanted.keep.parts(count, self._wanted.shift, self._steps[number])
        own = slice(self._offsets[number], self._offsets[number] + len(parts))
        sums, counts = self.sums.states[own], self.sums.counts[own]
        if not self._steps[number]:
            sums, counts = sums.cumsum(dim=0), counts.cumsum()
        return Stretches(parts, _mean_paths(sums, counts))


class _Probed:
    """The states that a probe reads. No others leave the device."""

    def __init__(
        self, network: Network, sequences: Sequence[TokenSequence], offsets: Array, wanted: OutputSpec
    ) -> None:
        self._network, self._layers = network, network.tensor(wanted.keep.layers)
        self._places, size = np.full(offsets[-1], -1), 0  # by slot
        for sequence, start in zip(sequences, offsets, strict=False):
            count = sequence.most_rows if sequence.decoding else len(sequence.targets)
            if sequence.decoding:  # any row may be the last, so they take turns in a few places
                self._places[start : start + count] = size + np.arange(count) % LAST_ROWS
                size += LAST_ROWS
            slots = start + wanted.shift + wanted.keep.probed(count, wanted.shift, sequence.steps)
            slots = np.append(slots, start) if wanted.keeps_opening else slots
            self._places[slots] = size + np.arange(len(slots))
            size += len(slots)
        self._states = np.zeros((size, len(wanted.keep.layers), network.identity.width), np.float32)

    def add(self, slots: Array, points: Tensor) -> None:
        if len(chosen := np.flatnonzero(self._places[slots] >= 0)):
            states = points[self._network.tensor(chosen)[:, None], self._layers]
            self._states[self._places[slots[chosen]]] = states.cpu().numpy()

    def at(self, slots: Array) -> Array:
        return self._states[self._places[slots]]
