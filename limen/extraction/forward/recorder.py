"""Collects a batch's rows in any order, reduced on the model's device so that little reaches the host."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from limen.errors import ModelError
from limen.extraction.cache.entries import OF_PREDICTION, READING, Entry, empty_rows
from limen.extraction.forward.network import Network
from limen.extraction.forward.trials import differ, trial_reading
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.options import Wanted
from limen.records import Array
from limen.signals.across_tokens import effective_rank, token_curvatures
from limen.signals.confidence import BASELINE_NAMES

_JITTER = 1e-12  # keeps dependent steps factorable; far below float32's resolution
_CPU_ELEMENTS = 2**18  # of a slice that stays in the processor's cache through several passes
_DEVICE_ELEMENTS = 2**26

_LOGITS_AT_A_TIME = 2**23  # two such arrays are held, however many layers there are


def compact_paths(points: Tensor) -> Tensor:
    """Points [n, layers + 2, width] as the lower triangles that `Entry` describes.

    Steps are factorised rather than states, so a small step keeps its precision beside a large state.
    """
    size = points.shape[1]
    rows, columns = torch.tril_indices(size, size).to(points.device)
    # Apple's GPUs have no float64.
    factorise = gram_schmidt_coordinates if points.device.type == "mps" else cholesky_coordinates
    parts = []
    for part in cache_sized(points):
        vectors = part.clone()
        vectors[:, 1:-1] -= part[:, :-2]
        parts.append(factorise(vectors)[:, rows, columns])
    return torch.cat(parts)


def cholesky_coordinates(vectors: Tensor) -> Tensor:
    """Lower-triangular coordinates with the inner products of `vectors`: the transposed R of their QR.

    Unlike QR itself, both steps are batched on a GPU.
    """
    exact = vectors.double()
    gram = exact @ exact.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    zero = diagonal == 0
    diagonal.mul_(1 + _JITTER).add_(zero)
    factor, failed = torch.linalg.cholesky_ex(gram)
    return factor.masked_fill(zero[:, :, None], 0).masked_fill(failed[:, None, None] != 0, torch.nan).float()


def gram_schmidt_coordinates(vectors: Tensor) -> Tensor:
    """The same coordinates in float32 alone. Overwrites `vectors`."""
    count, size, _ = vectors.shape
    coordinates = vectors.new_zeros(count, size, size)
    for axis in range(size):
        length = vectors[:, axis].norm(dim=-1, keepdim=True)
        unit = torch.where(length == 0, 0, vectors[:, axis] / length)[:, None]
        shares = (vectors[:, axis:] * unit).sum(dim=-1)
        coordinates[:, axis:, axis] = shares
        vectors[:, axis:] -= shares[:, :, None] * unit
    return coordinates


def summarise_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest tokens, and [n, 4]: entropy, margin, top probability and its logarithm."""
    tokens, summaries = [], []
    for part in cache_sized(logits):
        token = _argmax(part)
        shifted = part - part.gather(1, token)
        weights = shifted.exp()
        # The top weight is exactly 1. Summing the others apart keeps a near-certain row precise.
        others = weights.scatter_(1, token, 0).sum(dim=-1)
        second, total, log_total = weights.amax(dim=-1), 1 + others, others.log1p()
        entropy = log_total - shifted.mul_(weights).nansum(dim=-1) / total  # 0 × −∞ is a banned token
        tokens.append(token[:, 0])
        summaries.append(torch.stack([entropy, (1 - second) / total, 1 / total, -log_total], dim=-1))
    return torch.cat(tokens), torch.cat(summaries)


def self_certainty(logits: Tensor) -> Tensor:
    """[n] the KL divergence of the distribution from the uniform one, taken under the uniform."""
    parts = [part.logsumexp(dim=-1) - part.mean(dim=-1) for part in cache_sized(logits)]
    return torch.cat(parts) - math.log(logits.shape[-1])


def _argmax(rows: Tensor) -> Tensor:
    if rows.device.type == "cpu":  # NumPy's is vectorised, and several times faster
        return torch.from_numpy(rows.numpy().argmax(axis=-1, keepdims=True))
    return rows.argmax(dim=-1, keepdim=True)


def cache_sized(values: Tensor) -> tuple[Tensor, ...]:
    elements = _CPU_ELEMENTS if values.device.type == "cpu" else _DEVICE_ELEMENTS
    return values.split(max(elements // values.shape[1:].numel(), 1))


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


class Recorder:
    """Sequence i owns the slots from `offsets[i]` to `offsets[i + 1]`, one per row that it can have.

    Where its last token is read it has one more. Each token's state after reading is then in the next slot.
    """

    def __init__(self, network: Network, sequences: Sequence[TokenSequence], wanted: Wanted) -> None:
        self._network, self._wanted = network, wanted
        self._lens = Lens(network) if "lens" in wanted.readings else None
        self._shift = int(wanted.state == "after")
        sizes = [sequence.most_rows for sequence in sequences]
        self.offsets = np.cumsum([0, *sizes])
        self.rows = empty_rows(self.offsets[-1], network.identity, wanted)
        self._is_spare = np.zeros(self.offsets[-1], bool)  # its state belongs to no row
        if wanted.reads_last:
            self._is_spare[self.offsets[:-1] if self._shift else self.offsets[1:] - 1] = True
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
        ordinary = ~(self.rows["is_sink"][slots] | self._is_spare[slots])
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

    def entries(self, finished: Sequence[TokenSequence]) -> dict[int, Entry]:
        """`finished` are this batch's sequences, each now with its response."""
        means = compact_paths(self._sums / self._network.tensor(self._counts.clip(1))[:, None, None])
        mean_paths = np.where(self._counts[:, None] > 0, means.cpu().numpy(), np.float32("nan"))
        entries = {}
        for number, (sequence, start) in enumerate(zip(finished, self.offsets[:-1], strict=True)):
            rows = self._rows_from(start, len(sequence.targets))
            whole = {name: values[number] for name, values in self._whole.items()}
            if self._wanted.layer is not None:
                self._reduce_layer(sequence, start + self._shift, rows, whole)
            entries[sequence.index] = Entry(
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
