"""Cache entries of earlier formats: which of them are what would be computed today, in today's form.

Format 1 predates corrections to chat turns, decoder start tokens, multi-byte text and LongRoPE. Format 2
predates those to the end of a turn, gpt-oss's lost marks, Mistral's tokenizer and quantised weights. An
entry that none can have touched is used as it is. The others are checked with the tokenizer.

Format 2 has today's arrays. Format 1 lacks `is_reasoning`, the answer and the precision, and so serves no
call with TF32. Its entries are also outdated where a stop string lay inside reasoning, or an answer was
scored in a template's slot for reasoning.

Extraction is a higher layer, so it passes in its own objects. The protocols say what is used of them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from limen._util.reasoning import first_stop, opens_reasoning, reasoning_spans
from limen.errors import LimenError
from limen.records import Array, CacheEntry, Decoding, Request

Found = Iterator[tuple[int, CacheEntry]]  # each with the index of its request
Codec = Any  # extraction's TextCodec. Making one imports transformers, so it is asked for only when needed

_MOST_EARLIER_REVISIONS = 4096
_PLAIN_DECODERS = ("t5", "mt5", "umt5", "longt5")  # their opening is one token, as in format 1


class Folder(Protocol):
    @property
    def strays(self) -> tuple[Path, ...]: ...
    def revision(self, extra: tuple[Path, ...] = ()) -> str: ...


class Model(Protocol):
    @property
    def settings(self) -> Mapping[str, Any]: ...
    @property
    def longrope_switch(self) -> float: ...
    @property
    def has_mistral_fix(self) -> bool: ...
    def folders(self) -> Mapping[str, Folder]: ...
    def precision(self) -> str: ...
    def codec(self) -> Codec: ...


class Group(Protocol):
    @property
    def requests(self) -> Mapping[int, Request]: ...
    @property
    def decoding(self) -> Decoding | None: ...
    @property
    def chat(self) -> bool: ...
    @property
    def scramble(self) -> int | None: ...


def earlier_entries(
    read: Callable[[dict[str, Any], int], Found],
    settings: dict[str, Any],
    conditions: dict[str, Any],
    group: Group,
    model: Model,
) -> Found:
    """The entries of formats 2 and 1 that are still right for the group's requests.

    `settings` and `conditions` make up today's key. `read` takes a key and a format version, and gives that
    folder's entries for the requests that still have none.
    """
    codec = cache(model.codec)
    found = read(settings | conditions, 2)
    # Format 1 did not say how an entry was computed, so it serves only the usual way.
    if "state" not in settings and not conditions.keys() - {"decoder_marks"}:
        found = chain(found, _from_format_1(read, settings, group, model, codec))
    for index, entry in found:
        if model.has_mistral_fix:
            return
        if not (_has_lost_marks(entry) or _runs_past_its_turn(entry, group, codec)):
            yield index, entry


def complete_shard(details: list[list[Any]], columns: dict[str, Array]) -> None:
    """Add to a shard's contents what format 1 lacks: the answers, the precision and `is_reasoning`."""
    if "is_reasoning" not in columns:
        columns["is_reasoning"] = np.zeros(len(columns["token_id"]), bool)
        for detail in details:
            detail += [detail[0], ""]  # `earlier_entries` fills in what takes the model


def earlier_revisions(folder: Folder) -> Iterator[str]:
    """What the first release may have called this folder. It also hashed the stray files that were there."""
    count = len(folder.strays)
    sizes = sorted(range(1, count + 1), key=lambda size: min(size, count - size))  # all of them first
    subsets = (subset for size in sizes for subset in combinations(folder.strays, size))
    return map(folder.revision, islice(subsets, _MOST_EARLIER_REVISIONS))


def _has_lost_marks(entry: CacheEntry) -> bool:
    """Whether it holds reasoning that was not recognised then."""
    return entry.answer == entry.text and bool(reasoning_spans(entry.text))


def _runs_past_its_turn(entry: CacheEntry, group: Group, codec: Callable[[], Codec]) -> bool:
    # A token that ends a turn is spelt in brackets.
    if group.decoding is None or not (group.chat or "<" in entry.text or "[" in entry.text):
        return False
    tokens, strings = codec().end_of_turn
    if tokens:
        written = entry.rows["token_id"]
        return tokens[0] in (written if entry.hit_token_limit else written[:-1])
    return group.chat and any(ending in entry.text for ending in strings)


def _from_format_1(
    read: Callable[[dict[str, Any], int], Found],
    settings: dict[str, Any],
    group: Group,
    model: Model,
    codec: Callable[[], Codec],
) -> Found:
    revisions = {key: each.revision(each.strays) for key, each in model.folders().items() if each.strays}
    for index, entry in read(settings | revisions, 1):
        entry = replace(entry, precision=model.precision())
        last_length = entry.prompt_tokens + len(entry.rows["token_id"]) - 1
        is_generated = group.decoding is not None and group.scramble is None
        if is_generated and entry.prompt_tokens <= model.longrope_switch < last_length:
            continue  # its key–value cache outlived the switch of frequencies
        if not _needs_tokenizer(entry, group, index, model.settings):
            yield index, entry
        elif checked := _checked(entry, group, index, codec()):
            yield index, checked


def _needs_tokenizer(entry: CacheEntry, group: Group, index: int, config: Mapping[str, Any]) -> bool:
    prompt = str(group.requests[index].prompt)
    return (
        group.chat
        or (bool(config.get("is_encoder_decoder")) and config["model_type"] not in _PLAIN_DECODERS)
        or ("\ufffd" in entry.text and not prompt.isascii())
        or bool(reasoning_spans(entry.text, opens_reasoning(prompt)))
    )


def _checked(entry: CacheEntry, group: Group, index: int, codec: Codec) -> CacheEntry | None:
    """The entry with its reasoning marked, or None if it is outdated."""
    request, tokens = group.requests[index], tuple(entry.rows["token_id"].tolist())
    try:
        sequence = codec.sequence(group, index)
    except LimenError:
        return None
    if sequence.decoding:
        same = _ends_alike(entry, sequence, codec)
        sequence = sequence.answered(tokens, entry.text)
    else:
        same = (sequence.targets, sequence.text) == (tokens, entry.text)
    if group.chat:
        same &= codec.chat.prompt_text(request) == codec.chat.generation_text(request)
    same &= sequence.prompt_tokens == entry.prompt_tokens
    same &= sequence.tokens[sequence.positions[0]] == entry.rows["input_token_id"][0]
    # Format 1 opened every decoder with one token.
    same &= not sequence.encoder_tokens or len(sequence.tokens) == len(tokens)
    return codec.with_reasoning(entry, sequence) if same else None


def _ends_alike(entry: CacheEntry, sequence: Any, codec: Codec) -> bool:
    """Whether generation would end at the entry's last token today, and with its text."""
    tokens, stops = entry.rows["token_id"].tolist(), sequence.decoding.stop
    whole, before_last = codec.response_text(sequence, tokens), codec.response_text(sequence, tokens[:-1])
    if first_stop(before_last, stops, sequence.in_reasoning) is not None:
        return False
    if any(stop in whole for stop in stops):
        stop = first_stop(whole, stops, sequence.in_reasoning)
        return stop is not None and entry.text == whole[:stop]
    return entry.text == (whole if entry.hit_token_limit else before_last)
