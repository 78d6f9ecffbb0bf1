"""Which entries of earlier cache formats are what would be computed today.

Format 1 predates corrections to chat turns, decoder start tokens, multi-byte text and LongRoPE. Format 2
predates those to the end of a turn, gpt-oss's lost marks, Mistral's tokenizer and quantised weights. An
entry that none can have touched is used as it is. The others are checked with the tokenizer.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from limen._util.reasoning import first_stop, opens_reasoning, reasoning_spans
from limen.errors import LimenError
from limen.extraction.cache.entries import Entry
from limen.extraction.inputs.sequences import UNREADABLE, RequestGroup, TokenSequence
from limen.extraction.models.identity import longrope_switch

if TYPE_CHECKING:
    from limen.extraction.inputs.tokens import TextCodec

_PLAIN_DECODERS = ("t5", "mt5", "umt5", "longt5")


def may_predate_format_3(entry: Entry, group: RequestGroup) -> bool:
    # A token that ends a turn is spelt in brackets.
    may_run_on = group.decoding is not None and (group.chat or "<" in entry.text or "[" in entry.text)
    has_lost_marks = entry.answer == entry.text and bool(reasoning_spans(entry.text))
    return may_run_on or has_lost_marks


def suits_format_3(entry: Entry, group: RequestGroup, codec: "TextCodec") -> bool:
    if entry.answer == entry.text and reasoning_spans(entry.text):
        return False
    return group.decoding is None or not codec.runs_past_its_turn(entry, group.chat)


def has_stale_keys(entry: Entry, group: RequestGroup, config: Mapping[str, Any]) -> bool:
    last_length = entry.prompt_tokens + len(entry.rows["token_id"]) - 1
    generated = group.decoding is not None and group.scramble is None
    return generated and entry.prompt_tokens <= longrope_switch(config) < last_length


def needs_review(entry: Entry, group: RequestGroup, index: int, config: Mapping[str, Any]) -> bool:
    prompt = str(group.requests[index].prompt)
    return (
        group.chat
        or (bool(config.get("is_encoder_decoder")) and config["model_type"] not in _PLAIN_DECODERS)
        or (UNREADABLE in entry.text and not prompt.isascii())
        or bool(reasoning_spans(entry.text, opens_reasoning(prompt)))
    )


def reviewed(entry: Entry, group: RequestGroup, index: int, codec: "TextCodec") -> Entry | None:
    """The entry with its reasoning marked, or None if it is outdated."""
    request, tokens = group.requests[index], tuple(entry.rows["token_id"].tolist())
    try:
        sequence = codec.sequence(group, index)
    except LimenError:
        return None
    if sequence.decoding:
        same = _ends_alike(entry, sequence, sequence.decoding.stop, codec)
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


def _ends_alike(entry: Entry, sequence: TokenSequence, stops: tuple[str, ...], codec: "TextCodec") -> bool:
    """Whether generation would end at the entry's last token today, and with its text."""
    tokens = entry.rows["token_id"].tolist()
    whole, before_last = codec.response_text(sequence, tokens), codec.response_text(sequence, tokens[:-1])
    if first_stop(before_last, stops, sequence.in_reasoning) is not None:
        return False
    if any(stop in whole for stop in stops):
        stop = first_stop(whole, stops, sequence.in_reasoning)
        return stop is not None and entry.text == whole[:stop]
    return entry.text == (whole if entry.hit_token_limit else before_last)
