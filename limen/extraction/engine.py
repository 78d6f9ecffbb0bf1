"""Cut jobs into batches that fit, and score or continue each."""

import gc
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from limen.errors import ModelError
from limen.extraction.entries import Entry
from limen.extraction.jobs import Job, random_stream
from limen.extraction.network import Network
from limen.extraction.options import Limits
from limen.extraction.packed import PackedBatch, longest_packable
from limen.extraction.padded import PaddedBatch
from limen.extraction.probes import cache_is_exact, check_readable
from limen.extraction.recorder import Recorder
from limen.extraction.sampling import sample_tokens
from limen.extraction.tokens import TextCodec
from limen.records import Decoding, ModelIdentity

logger = logging.getLogger("limen.extraction")
Batch = PackedBatch | PaddedBatch

_CPU_TOKEN_BUDGET = 2048
_DEVICE_TOKEN_BUDGET = 8192
_LOGITS_AT_A_TIME = 2**24  # 64 MB, so that logits never take batch × length × vocabulary
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "ALLOC_FAILED")


def run_jobs(
    model: Any,
    identity: ModelIdentity,
    codec: TextCodec,
    jobs: Sequence[Job],
    limits: Limits,
    keep_states: bool,
) -> Iterator[dict[int, Entry]]:
    """Each batch's entries, by job index."""
    network = Network(model, identity)
    on_cpu = network.device.type == "cpu"
    budget = limits.token_budget or (_CPU_TOKEN_BUDGET if on_cpu else _DEVICE_TOKEN_BUDGET)
    packable, batchable = longest_packable(network), network.longest_batchable
    if not packable:
        check_readable(network)
        network.trusts_cache = jobs[0].decoding is not None and cache_is_exact(network)
    most = min(limits.batch_size or budget, budget)
    groups: list[tuple[type[Batch], int, list[Job]]] = [
        (PackedBatch, most, [job for job in jobs if job.most_tokens <= packable]),
        (PaddedBatch, most, [job for job in jobs if packable < job.most_tokens <= batchable]),
        (PaddedBatch, 1, [job for job in jobs if job.most_tokens > batchable]),
    ]
    for layout, most, group in groups:
        group.sort(key=layout.order)
        done = 0
        while done < len(group):
            batch = group[done : done + most]
            batch = batch[: layout.fitting(batch, budget)]
            entries = _attempt(network, codec, layout, batch, keep_states)
            if entries is None:
                most = _halve(network, batch)
            else:
                done += len(batch)
                yield entries


@torch.no_grad()
def _attempt(
    network: Network, codec: TextCodec, layout: type[Batch], jobs: Sequence[Job], keep_states: bool
) -> dict[int, Entry] | None:
    """The batch's entries, or None if memory ran out."""
    try:
        recorder, batch = Recorder(network, jobs, keep_states), layout(network, jobs)
        if decoding := jobs[0].decoding:
            return recorder.entries(_generate(network, codec, batch, jobs, decoding, recorder))
        _score(network, batch, jobs, recorder)
        return recorder.entries(jobs)
    except (MemoryError, RuntimeError) as error:
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if typed or any(phrase in str(error) for phrase in _OUT_OF_MEMORY):
            return None
        raise


def _halve(network: Network, batch: Sequence[Job]) -> int:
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
    for rows, places, reading in batch.read(positions):
        in_order = np.array_equal(places, np.arange(len(reading.points)))
        recorder.add_points(slots[rows], reading.points if in_order else reading.points[places.tolist()])
        sources[rows] = places + sum(map(len, finals))
        finals.append(reading.final)
    return torch.cat(finals), sources


def _logit_chunks(network: Network, final: Tensor, sources: Any) -> Iterator[tuple[Any, Tensor, Any]]:
    """Rows, a chunk of logits, and each row's place in the chunk."""
    start, most = 0, max(_LOGITS_AT_A_TIME // network.vocabulary, 1)
    for chunk in final.tensor_split(-(-len(final) // most)):
        rows = np.flatnonzero((sources >= start) & (sources < start + len(chunk)))
        yield rows, network.logits(chunk), sources[rows] - start
        start += len(chunk)


def _score(network: Network, batch: Batch, jobs: Sequence[Job], recorder: Recorder) -> None:
    slots = np.arange(recorder.offsets[-1])
    targets = np.concatenate([job.targets for job in jobs])
    recorder.rows["token_id"][:] = targets
    inputs = [job.tokens[position] for job in jobs for position in job.positions]
    recorder.add_inputs(slots, inputs, [position for job in jobs for position in job.positions])
    final, sources = _read(batch, [job.positions for job in jobs], recorder, slots)
    if jobs[0].needs_logits:
        for rows, logits, places in _logit_chunks(network, final, sources):
            recorder.add_logits(rows, logits, places, network.tensor(targets[rows]))


def _generate(
    network: Network,
    codec: TextCodec,
    batch: Batch,
    jobs: Sequence[Job],
    decoding: Decoding,
    recorder: Recorder,
) -> list[Job]:
    """The jobs with their responses. The token that ends a response is its last row."""
    end_tokens = codec.end_tokens(network.model)
    streams = [random_stream("sample", decoding.seed, job.prompt) for job in jobs if decoding.temperature]
    lengths = np.array([len(job.tokens) for job in jobs])
    active, slots = np.arange(len(jobs)), recorder.offsets[:-1]
    finished: dict[int, Job] = {}
    recorder.add_inputs(slots, [job.tokens[-1] for job in jobs], (lengths - 1).tolist())
    final, sources = _read(batch, (lengths[:, None] - 1).tolist(), recorder, slots)
    for count in range(1, decoding.max_new_tokens + 1):
        for rows, logits, places in _logit_chunks(network, final, sources):
            drawn = None
            if streams:
                drawn = sample_tokens(
                    logits[places.tolist()], decoding, [streams[job] for job in active[rows]]
                )
            recorder.add_logits(slots[rows], logits, places, drawn)
        for number, slot in zip(active.tolist(), slots.tolist(), strict=True):
            response = tuple(recorder.rows["token_id"][slot + 1 - count : slot + 1].tolist())
            if job := _if_finished(jobs[number], response, decoding, end_tokens, codec):
                finished[number] = job
        going = np.array([number not in finished for number in active])
        if not going.any():
            break
        active, slots = active[going], slots[going] + 1
        tokens = recorder.rows["token_id"][slots - 1].astype(np.int64)
        recorder.add_inputs(slots, tokens.tolist(), (lengths[active] + count - 1).tolist())
        reading = batch.extend(active, tokens)
        recorder.add_points(slots, reading.points)
        final, sources = reading.final, np.arange(len(active))
    return [finished[number] for number in range(len(jobs))]


def _if_finished(
    job: Job, response: tuple[int, ...], decoding: Decoding, end_tokens: frozenset[int], codec: TextCodec
) -> Job | None:
    ended, full = response[-1] in end_tokens, len(response) == decoding.max_new_tokens
    if not (ended or full or decoding.stop):
        return None
    text = codec.continuation(job.tokens, response[:-1] if ended else response)
    if stops := [text.index(stop) for stop in decoding.stop if stop in text]:
        return job.answered(response, text[: min(stops)])
    return job.answered(response, text, hit_token_limit=not ended) if ended or full else None
