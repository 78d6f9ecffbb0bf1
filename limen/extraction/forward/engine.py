"""Cut sequences into batches that fit, and score or continue each."""

import gc
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from limen.errors import ModelError
from limen.extraction.forward.budget import batch_budget
from limen.extraction.forward.checks import check_readable, kv_cache_is_exact
from limen.extraction.forward.network import Network
from limen.extraction.forward.packed import PackedBatch, longest_packable
from limen.extraction.forward.padded import PaddedBatch
from limen.extraction.forward.recorder import Recorder
from limen.extraction.forward.reductions import AttentionReader, logit_rows
from limen.extraction.forward.sampling import sample_tokens
from limen.extraction.forward.tree_attention import AttentionBypassed
from limen.extraction.inputs.endings import Endings
from limen.extraction.inputs.sequences import TokenSequence, random_stream
from limen.extraction.inputs.tokens import TextCodec
from limen.extraction.models.failures import is_out_of_memory
from limen.extraction.options import BatchLimits, OutputSpec
from limen.records import CacheEntry, Decoding, ModelIdentity

logger = logging.getLogger("limen.extraction")
Batch = PackedBatch | PaddedBatch


def run_sequences(
    model: Any,
    identity: ModelIdentity,
    codec: TextCodec,
    sequences: Sequence[TokenSequence],
    limits: BatchLimits,
    wanted: OutputSpec,
) -> Iterator[dict[int, CacheEntry]]:
    """Each batch's entries, by sequence index."""
    network = Network(model, identity)
    packable = 0 if "attention" in wanted.readings else longest_packable(network)  # a tree forms no weights
    plain = [sequence for sequence in sequences if sequence.most_tokens > packable]
    packed = [sequence for sequence in sequences if sequence.most_tokens <= packable]
    try:
        yield from _run_batches(network, codec, PackedBatch, packed, limits, wanted)
    except AttentionBypassed:  # by a caller's patch, which shows in the first pass
        packable, plain = 0, list(sequences)
    if not packable:
        with network.inference():
            check_readable(network)
            network.uses_kv_cache = sequences[0].decoding is not None and kv_cache_is_exact(network)
    # LongRoPE would switch a whole batch for the sake of its longest sequence.
    together = [sequence for sequence in plain if sequence.most_tokens <= network.longrope_switch]
    alone = [sequence for sequence in plain if sequence.most_tokens > network.longrope_switch]
    yield from _run_batches(network, codec, PaddedBatch, together, limits, wanted)
    yield from _run_batches(network, codec, PaddedBatch, alone, replace(limits, batch_size=1), wanted)


def _run_batches(
    network: Network,
    codec: TextCodec,
    layout: type[Batch],
    sequences: Sequence[TokenSequence],
    limits: BatchLimits,
    wanted: OutputSpec,
) -> Iterator[dict[int, CacheEntry]]:
    budget = batch_budget(network, limits.token_budget, wanted)
    most = min(limits.batch_size or budget.tokens, budget.tokens)
    ordered, done = sorted(sequences, key=layout.order), 0
    while done < len(ordered):
        batch = ordered[done : done + most]
        batch = batch[: layout.fitting(batch, budget)]
        with network.inference():
            entries = _attempt(network, codec, layout, batch, wanted)
        if entries is None:
            most = _halve(network, batch)
        else:
            done += len(batch)
            yield {each.index: codec.with_reasoning(entries[each.index], each) for each in batch}


def _attempt(
    network: Network,
    codec: TextCodec,
    layout: type[Batch],
    sequences: Sequence[TokenSequence],
    wanted: OutputSpec,
) -> dict[int, CacheEntry] | None:
    """The batch's entries, or None if memory ran out."""
    try:
        recorder, batch = Recorder(network, sequences, wanted, codec.decode), layout(network, sequences)
        if decoding := sequences[0].decoding:
            return recorder.entries(_generate(network, codec, batch, sequences, decoding, recorder))
        if "attention" in wanted.readings and isinstance(batch, PaddedBatch):
            reader = AttentionReader(network, sequences, batch.lines)
            with reader.recording():
                _score(network, batch, sequences, recorder)
            recorder.add_attention(*reader.results())
        else:
            _score(network, batch, sequences, recorder)
        return recorder.entries(sequences)
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            return None
        raise


def _halve(network: Network, batch: Sequence[TokenSequence]) -> int:
    gc.collect()
    torch.cuda.empty_cache()
    if len(batch) == 1:
        raise ModelError(
            f"{network.identity.name} ran out of memory on prompt {batch[0].index} alone "
            f"({batch[0].most_tokens} tokens). Shorten it, set dtype to bfloat16, or use a larger device."
        )
    logger.warning("Out of memory on a batch of %d sequences; going on with %d", len(batch), len(batch) // 2)
    return len(batch) // 2


def _read(
    batch: Batch, positions: Sequence[Sequence[int]], recorder: Recorder, slots: Any
) -> tuple[Tensor, Any]:
    """Record the paths at `positions`. Returns the head's distinct inputs, and each row's among them."""
    finals: list[Tensor] = []
    sources = np.zeros(len(slots), np.int64)
    for rows, places, hidden in batch.read(positions):
        # Each state goes to its first row uncopied. Only those that further rows share are gathered.
        _, first = np.unique(places, return_index=True)
        recorder.add_points(slots[rows[first]], hidden.points)
        if len(further := np.setdiff1d(np.arange(len(rows)), first)):
            recorder.add_points(slots[rows[further]], hidden.points[places[further].tolist()])
        sources[rows] = places + sum(map(len, finals))
        finals.append(hidden.final)
    return torch.cat(finals), sources


def _logit_chunks(network: Network, final: Tensor, sources: Any) -> Iterator[tuple[Any, Tensor, Any]]:
    """Rows, a chunk of logits, and each row's place in the chunk."""
    start = 0
    for chunk in final.tensor_split(-(-len(final) // logit_rows(network))):
        rows = np.flatnonzero((sources >= start) & (sources < start + len(chunk)))
        yield rows, network.logits(chunk), sources[rows] - start
        start += len(chunk)


def _score(network: Network, batch: Batch, sequences: Sequence[TokenSequence], recorder: Recorder) -> None:
    slots = np.arange(recorder.offsets[-1])
    # A row beyond the response has no target, so any token serves.
    targets = np.concatenate([np.resize(each.targets, len(each.positions)) for each in sequences])
    recorder.rows["token_id"][:] = targets
    inputs = [each.tokens[position] for each in sequences for position in each.positions]
    recorder.add_inputs(slots, inputs, [position for each in sequences for position in each.positions])
    final, sources = _read(batch, [sequence.positions for sequence in sequences], recorder, slots)
    if sequences[0].needs_logits:
        for rows, logits, places in _logit_chunks(network, final, sources):
            recorder.add_logits(rows, logits, places, network.tensor(targets[rows]))


def _generate(
    network: Network,
    codec: TextCodec,
    batch: Batch,
    sequences: Sequence[TokenSequence],
    decoding: Decoding,
    recorder: Recorder,
) -> list[TokenSequence]:
    """The sequences with their responses. The token that ends a response is its last row."""
    endings = Endings(codec, sequences, codec.end_tokens(network.model))
    sampled = sequences if decoding.temperature else ()
    streams = [random_stream("sample", each.decoding.seed, each.prompt) for each in sampled if each.decoding]
    finished: dict[int, TokenSequence] = {}
    # Of each sequence: its latest token, where that is, and its row, which is negative within the prompt.
    positions = batch.prompt_lengths - 1
    tokens = np.array([each.tokens[position] for each, position in zip(sequences, positions, strict=True)])
    rows = positions + 1 - [len(sequence.tokens) for sequence in sequences]
    active, hidden = np.arange(len(sequences)), None
    while True:
        is_writing = rows[active] >= 0
        if len(writing := active[is_writing]):
            slots = recorder.offsets[writing] + rows[writing]
            recorder.add_inputs(slots, tokens[writing].tolist(), positions[writing].tolist())
            if hidden is None:
                wanted = [
                    [position] if row >= 0 else [] for position, row in zip(positions, rows, strict=True)
                ]
                final, sources = _read(batch, wanted, recorder, slots)
            else:
                chosen = slice(None) if is_writing.all() else np.flatnonzero(is_writing).tolist()
                recorder.add_points(slots, hidden.points[chosen])
                final, sources = hidden.final[chosen], np.arange(len(writing))
            for part, logits, places in _logit_chunks(network, final, sources):
                drawn = None
                if decoding.temperature:
                    own = [streams[number] for number in writing[part]]
                    drawn = sample_tokens(logits[places.tolist()], decoding, own)
                recorder.add_logits(slots[part], logits, places, drawn)
            tokens[writing] = recorder.rows["token_id"][slots]
        for number, row in zip(active.tolist(), rows[active].tolist(), strict=True):
            if row < 0:
                tokens[number] = sequences[number].tokens[row]
            elif sequence := endings.add(number, int(tokens[number])):
                finished[number] = sequence
        if len(finished) == len(sequences):
            return [finished[number] for number in range(len(sequences))]
        active = np.array([number for number in active.tolist() if number not in finished])
        positions, rows, hidden = positions + 1, rows + 1, batch.extend(active, tokens[active])
