"""Collect a batch's rows, which arrive in any order, into a cache entry for each sequence."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from limen.errors import ModelError
from limen.extraction.cache.entries import OF_PREDICTION, READING, empty_rows
from limen.extraction.forward.network import Network
from limen.extraction.forward.reductions import LogitLens, compact_paths, self_certainty, summarise_logits
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.options import OutputSpec
from limen.records import Array, CacheEntry
from limen.signals.across_tokens import effective_rank, token_curvatures
from limen.signals.confidence import BASELINE_NAMES


class Recorder:
    """Sequence i owns the slots from `offsets[i]` to `offsets[i + 1]`, one per row that it can have.

    Where its last token is read it has one more. A token's state after reading is then in the next slot.
    """

    def __init__(self, network: Network, sequences: Sequence[TokenSequence], wanted: OutputSpec) -> None:
        self._network, self._wanted = network, wanted
        self._lens = LogitLens(network) if "lens" in wanted.readings else None
        self._shift = int(wanted.state == "after")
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
        self._owners = np.repeat(np.arange(len(sequences)), sizes)
        self._counts = np.zeros(len(sequences), np.float32)
        shape = (len(sequences), network.identity.layers + 2, network.identity.width)
        self._sums = torch.zeros(shape, dtype=torch.float32, device=network.device)

    def add_inputs(self, slots: Array, tokens: Sequence[int], positions: Sequence[int]) -> None:
        self.rows["input_token_id"][slots] = tokens
        # A decoder's start token reads the whole prompt through its encoder, so it is an ordinary row.
        self.rows["is_sink"][slots] = (np.asarray(positions) == 0) & (not self._network.has_encoder)

    def add_points(self, slots: Array, points: Tensor) -> None:
        self.rows["path"][slots] = self._finite(compact_paths(points), "hidden states")
        if "states" in self.rows:
            self.rows["states"][slots] = points.cpu().numpy()
        if self._lens:
            self._add_readings(slots, self._lens.read(points))
        if self._wanted.layer is not None:
            self._at_layer[slots] = points[:, self._wanted.layer].cpu().numpy()
        ordinary = ~(self.rows["is_sink"][slots] | self._is_extra[slots])
        np.add.at(self._counts, self._owners[slots], ordinary)
        owners, local = np.unique(self._owners[slots], return_inverse=True)
        if len(owners) == len(slots) and ordinary.all():
            owners, sums = self._owners[slots], points
        else:  # a product, because a GPU adds repeated indices in an order that changes from run to run
            members = (local == np.arange(len(owners))[:, None]) & ordinary
            sums = self._network.tensor(members.astype(np.float32)) @ points.flatten(1)
        self._sums.index_add_(0, self._network.tensor(owners), sums.view(len(owners), *points.shape[1:]))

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

    def add_attention(self, self_attention: Tensor, lookback: Tensor) -> None:
        """Of all sequences, and of all slots."""
        self._whole["self_attention"] = self_attention.numpy()
        self._add_readings(np.arange(len(lookback)), {"lookback": lookback})

    def entries(self, finished: Sequence[TokenSequence]) -> dict[int, CacheEntry]:
        """`finished` are this batch's sequences, each now with its response."""
        means = compact_paths(self._sums / self._network.tensor(self._counts.clip(1))[:, None, None])
        mean_paths = np.where(self._counts[:, None] > 0, means.cpu().numpy(), np.float32("nan"))
        entries = {}
        for number, (sequence, start) in enumerate(zip(finished, self.offsets[:-1], strict=True)):
            rows = self._rows_from(start, len(sequence.targets))
            whole = {name: values[number] for name, values in self._whole.items()}
            if self._wanted.layer is not None:
                self._reduce_layer(sequence, start + self._shift, rows, whole)
            entries[sequence.index] = CacheEntry(
                text=sequence.text,
                prompt_tokens=sequence.prompt_tokens,
                truncated_tokens=sequence.truncated_tokens,
                hit_token_limit=sequence.hit_token_limit,
                device=self._network.device.type,
                mean_path=mean_paths[number],
                rows=rows,
                whole=whole,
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

    def _rows_from(self, start: int, count: int) -> dict[str, Array]:
        predicted, states = (slice(first, first + count) for first in (start, start + self._shift))
        rows = {
            name: column[predicted if name in OF_PREDICTION else states].copy()
            for name, column in self.rows.items()
        }
        if self._shift:  # the last of the baselines is of the next token itself, which may not exist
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
