"""Text ↔ tokens: special tokens, a decoder's start, the prompt's boundary and the context limit."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile
from typing import Any

import numpy as np

from limen._util.reasoning import (
    answer_of,
    ends_in_reasoning,
    first_stop,
    opens_reasoning,
    reasoning_spans,
    with_channel_marks,
)
from limen.errors import DataError, ModelError
from limen.extraction.inputs.chat import MARK, ChatTemplate, as_messages
from limen.extraction.inputs.offsets import step_ends
from limen.extraction.inputs.sequences import (
    REPLACEMENT_CHARACTER,
    RequestGroup,
    Tokens,
    TokenSequence,
    shared_length,
)
from limen.records import TOKEN_LIMITS, CacheEntry, Request

# These are trained with the last label, a language code or the end token, moved to the front.
_STARTS_WITH_LAST_LABEL = ("mbart", "plbart")

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
_NO_LIMIT = 10**9
_TAIL = 4  # tokens of context that a continuation is decoded after
_LONGEST_CHARACTER = 4  # in bytes, each of which can be a token
_SPARE_CONTEXT = 64  # tokens after a response with no limit of its own, for a question about it


class TextCodec:
    """Turns requests into token sequences for one model, and generated tokens back into text."""

    def __init__(
        self, tokenizer: Any, config: Any, name: str, truncate: bool, generation: Any = None
    ) -> None:
        self.chat = ChatTemplate(tokenizer, name)
        self._tokenizer, self._name, self._truncate = tokenizer, name, truncate
        self._has_encoder = bool(getattr(config, "is_encoder_decoder", False))
        decoder = config.get_text_config(decoder=True)
        self.vocabulary = getattr(decoder, "vocab_size", None) or _NO_LIMIT
        # Marian can have one vocabulary for each language.
        self._prompt_vocabulary = getattr(config, "vocab_size", 0) if self._has_encoder else 0
        sizes = (getattr(decoder, key, None) for key in _CONTEXT_KEYS)
        declared = tokenizer.model_max_length if self._has_encoder else _NO_LIMIT
        self._context = int(next((size for size in sizes if isinstance(size, int) and size > 0), declared))
        self._interned: dict[int, int] = {}  # a waiting token then costs a pointer, not an object
        self._opening, self._closing = self._added_tokens()
        if self._has_encoder:
            self._target_opening, closing = self._added_tokens(target=True)
            self._decoder = _decoder_opening(config, generation, tokenizer, self._target_opening, closing)

    def sequences(self, group: RequestGroup, indices: Sequence[int]) -> list[TokenSequence]:
        if group.chat:
            self.chat.check(group.requests[index] for index in indices)
        return [self.sequence(group, index) for index in indices]

    def sequence(self, group: RequestGroup, index: int) -> TokenSequence:
        request = group.requests[index]
        text, given = self.texts(request, group.chat)
        prompt, response = self._split(index, text, given, group.chat)
        self._check_known(index, prompt, self._prompt_vocabulary or self.vocabulary)
        self._check_known(index, response, self.vocabulary)
        fixed = 0 if group.scramble is None else self._fixed_tokens(request, prompt, group.chat)
        opening: Tokens = ()
        if self._has_encoder:
            opening = self._decoder.generating if group.decoding else self._decoder.scoring
        rows = group.decoding.token_limit if group.decoding else len(response)
        if group.fits_context:
            room = self._context - len(opening or prompt) - _SPARE_CONTEXT
            rows = max(min(rows, room), TOKEN_LIMITS[0])
        reads_last, kept = group.wanted.reads_last, len(self._opening)
        if group.chat:  # it matters only to a cut or a shuffle, and costs a rendering
            matters = group.scramble is not None or len(prompt) + rows + reads_last > self._context
            kept = shared_length(self.encode(self.chat.fixed_text(request, 0)), prompt) if matters else 0
        prompt_cut, response_cut = self._excess(
            index, len(prompt), kept, len(opening), rows, not group.decoding, reads_last
        )
        prompt = prompt[:kept] + prompt[kept + prompt_cut :]
        last = as_messages(request.prompt)[-1]
        sequence = TokenSequence(
            index=index,
            prompt=request.prompt,
            tokens=opening or prompt,
            encoder_tokens=prompt if self._has_encoder else (),
            prompt_tokens=len(prompt),
            truncated_tokens=prompt_cut + response_cut,
            is_generated=request.response is None,
            in_reasoning=opens_reasoning(text)
            or (last["role"] == "assistant" and ends_in_reasoning(last["content"])),
            is_chat=group.chat,
        )
        if given is not None:
            response = response[: len(response) - response_cut]
            written = self.response_text(sequence, response) if response_cut else given
            sequence = sequence.answered(response, written, reads_last=reads_last)
            if request.steps:
                steps = step_ends(str(request.response), request.steps, response, prompt[-1], self.decode)
                sequence = replace(sequence, steps=steps)
        elif real := group.generated.get(index):
            sequence = sequence.answered(real.tokens, real.text, real.hit_token_limit, reads_last=reads_last)
        else:
            decoding = group.decoding_of(index)
            return replace(sequence, decoding=decoding and replace(decoding, max_new_tokens=rows))
        if group.scramble is None:
            return sequence
        return sequence.scrambled(group.scramble, max(fixed - prompt_cut, kept), len(self._closing))

    def end_tokens(self, model: Any) -> frozenset[int]:
        """Those that any config names, and the one with which the chat template ends a turn."""
        tokens = set(self.end_of_turn[0])
        for owner in (self._tokenizer, model.config, getattr(model, "generation_config", None)):
            named = getattr(owner, "eos_token_id", None)
            tokens.update([named] if isinstance(named, int) else named or ())
        return frozenset(tokens)

    @cached_property
    def end_of_turn(self) -> tuple[Tokens, tuple[str, ...]]:
        """As a token, or as a stop string where the tokenizer has no token of its own for it."""
        ending = self.chat.end_of_turn
        added = self._tokenizer.get_added_vocab() if ending else {}
        if marks := [text for text in added if text.strip() and ending.startswith(text)]:
            return (added[max(marks, key=len)],), ()
        return (), (ending,) if ending else ()

    def usual_end(self, is_chat: bool) -> Tokens:
        """The end token that a response most likely had, or none if the tokenizer names none."""
        own = () if self._tokenizer.eos_token_id is None else (self._tokenizer.eos_token_id,)
        return (self.end_of_turn[0] if is_chat else ()) or own

    @cached_property
    def special_tokens(self) -> frozenset[int]:
        added = self._tokenizer.added_tokens_decoder
        return frozenset(token for token, each in added.items() if each.special)

    def text_of(self, tokens: Tokens) -> str | None:
        """A text that the tokenizer, adding its own special tokens, turns into exactly these."""
        text = self.decode(tokens[len(self._opening) :])
        return text if text and self._opening + self.encode(text) + self._closing == tokens else None

    def if_finished(
        self, sequence: TokenSequence, response: Tokens, end_tokens: frozenset[int]
    ) -> TokenSequence | None:
        """The sequence with its response, if the last token of that ends it."""
        decoding = sequence.decoding
        assert decoding is not None
        ended, full = response[-1] in end_tokens, len(response) == decoding.token_limit
        turn_ends = self.end_of_turn[1] if sequence.is_chat else ()
        if not (ended or full or decoding.stop or turn_ends):
            return None
        text = self.response_text(sequence, response[:-1] if ended else response)
        stops = [text.index(ending) for ending in turn_ends if ending in text]
        stop = first_stop(text, decoding.stop, sequence.in_reasoning, decoding.stop_after_text)
        if stops := stops if stop is None else [stop, *stops]:
            return sequence.answered(response, text[: min(stops)])
        return sequence.answered(response, text, hit_token_limit=not ended) if ended or full else None

    def response_text(self, sequence: TokenSequence, tokens: Sequence[int]) -> str:
        if not self._has_encoder:
            return self._continuation(sequence.tokens, tokens)
        # Where nothing forces it to, BART writes its start token by itself, and mBART a language code.
        languages = getattr(self._tokenizer, "lang_code_to_id", {}).values()
        marks = {*self._target_opening, *sequence.tokens[1:], *languages}
        return self.decode(list(dropwhile(marks.__contains__, tokens)))

    def with_reasoning(self, entry: CacheEntry, sequence: TokenSequence) -> CacheEntry:
        """The entry with its answer, and its rows of reasoning marked."""
        tokens, opened = entry.rows["token_id"].tolist(), sequence.in_reasoning

        def reach(count: int) -> int:
            """The characters that the first `count` tokens write or begin."""
            for end in range(count, count + _LONGEST_CHARACTER):
                if not (text := self.decode(tokens[:end])).endswith(REPLACEMENT_CHARACTER):
                    break
            return len(text)

        def tokens_within(characters: int) -> int:
            return bisect_right(range(1, len(tokens) + 1), characters, key=reach)

        is_reasoning = np.zeros(len(tokens), bool)
        if reasoning_spans(entry.text, opened):
            for start, end in reasoning_spans(self.decode(tokens), opened):
                is_reasoning[tokens_within(start) if start else 0 : tokens_within(end)] = True
        rows = {**entry.rows, "is_reasoning": is_reasoning}
        return replace(entry, rows=rows, answer=answer_of(entry.text, opened))

    def _continuation(self, context: Tokens, tokens: Sequence[int]) -> str:
        """The text that `tokens` add. Decoded alone, they lose a leading space in some tokenizers."""
        for length in range(_TAIL, _TAIL + _LONGEST_CHARACTER):
            tail = context[-length:]
            before = self.decode(tail)
            # Begun inside a character, a byte-fallback tokenizer garbles the whole run of bytes.
            if not before.startswith(REPLACEMENT_CHARACTER):
                break
        after = self.decode([*tail, *tokens])
        return after[len(before) :] if after.startswith(before) else self.decode(tokens)

    def texts(self, request: Request, chat: bool) -> tuple[str, str | None]:
        """The prompt and any given response, as the model reads them."""
        if chat and request.reasoning_apart and request.response:
            return self.chat.with_own_marks(request)
        text = self.chat.prompt_text(request) if chat else str(request.prompt)
        return text, request.response and with_channel_marks(text, request.response)

    def _check_known(self, index: int, tokens: Tokens, vocabulary: int) -> None:
        if max(tokens, default=0) >= vocabulary:
            raise ModelError(
                f"Prompt {index} has the token {max(tokens)}, and {self._name} knows only "
                f"{vocabulary} tokens. Use the tokenizer that the model was trained with."
            )

    def _fixed_tokens(self, request: Request, prompt: Tokens, chat: bool) -> int:
        if chat:
            start = self.chat.fixed_text(request, request.fixed_prefix) + MARK
        else:
            start = str(request.prompt)[: request.fixed_prefix]
        return shared_length(self._prompt_tokens(start, chat), prompt)

    def _split(self, index: int, text: str, answer: str | None, chat: bool) -> tuple[Tokens, Tokens]:
        """The tokens of the prompt and of the response."""
        if self._has_encoder or answer is None:
            prompt = self._prompt_tokens(text, chat)
            response = self.encode(answer or "", target=self._has_encoder)
        else:
            # Tokenised as one text, as the model met it in training. The response gets the prompt's
            # trailing spaces, and any token that straddles the boundary.
            whole = self._prompt_tokens(text + answer, chat)
            boundary = shared_length(self._prompt_tokens(text.rstrip(" "), chat), whole)
            prompt, response = whole[:boundary], whole[boundary:]
        if not prompt and self._tokenizer.bos_token_id is not None:
            prompt = (self._tokenizer.bos_token_id,)
        elif not prompt:
            prompt, response = response[:1], response[1:]
        if not prompt:
            raise DataError(
                f"Prompt {index} is empty, and {self._name} has no start token. Give it some text."
            )
        if answer is not None and not response:
            raise DataError(
                f"Response {index} ({answer!r:.60}) leaves no token that {self._name} could predict. "
                "Give it more text, or a prompt."
            )
        return prompt, response

    def _excess(
        self, index: int, prompt: int, kept: int, opening: int, rows: int, scoring: bool, reads_last: bool
    ) -> tuple[int, int]:
        """Tokens to cut from the prompt, after its first `kept`, and from the end of the response."""
        read = rows if reads_last else rows - 1
        if self._has_encoder:
            decoded = opening + read
            needed = max(prompt, decoded)
            prompt_cut, response_cut = max(prompt - self._context, 0), max(decoded - self._context, 0)
        else:
            needed = prompt + read
            excess = max(needed - self._context, 0)
            prompt_cut = min(excess, max(prompt - kept - 1, 0))
            response_cut = excess - prompt_cut
        if response_cut >= rows:
            raise ModelError(
                f"The system prompt of prompt {index} alone fills the context of {self._name}, "
                f"{self._context} tokens. Shorten it."
            )
        if response_cut and not scoring:
            raise ModelError(
                f"max_new_tokens is {rows}, and the context of {self._name} is {self._context} tokens. "
                "Lower it."
            )
        if (prompt_cut or response_cut) and not self._truncate:
            raise ModelError(
                f"Prompt {index} and its response need {needed} tokens, and the context of {self._name} is "
                f"{self._context}. Shorten them, or set truncate to true to have tokens cut and counted."
            )
        return prompt_cut, response_cut

    def _prompt_tokens(self, text: str, chat: bool) -> Tokens:
        tokens = self.encode(text)
        if chat:
            return tokens  # the template writes its own special tokens
        if tokens[: len(self._opening)] != self._opening:
            tokens = self._opening + tokens
        return tokens + self._closing if self._has_encoder else tokens

    def _added_tokens(self, target: bool = False) -> tuple[Tokens, Tokens]:
        """The special tokens that the tokenizer puts before and after a text, or a decoder's target."""
        bare = self.encode("a", target)
        full = tuple(self._tokenizer(text_target="a")["input_ids"] if target else self._tokenizer.encode("a"))
        starts = [start for start in range(len(full)) if bare and full[start : start + len(bare)] == bare]
        if not starts:
            raise ModelError(
                f"The tokenizer of {self._name} is missing or empty. Save it beside the model, or name one."
            )
        return full[: starts[0]], full[starts[0] + len(bare) :]

    def encode(self, text: str, target: bool = False) -> Tokens:
        if target:  # Marian has other rules for the language that it writes
            tokens = self._tokenizer(text_target=text, add_special_tokens=False, verbose=False)["input_ids"]
        else:
            tokens = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tuple(map(self._interned.setdefault, tokens, tokens))

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)


@dataclass(frozen=True)
class _DecoderOpening:
    scoring: Tokens  # as when transformers is given `labels`
    generating: Tokens  # as in `generate`


def _decoder_opening(
    config: Any, generation: Any, tokenizer: Any, before: Tokens, after: Tokens
) -> _DecoderOpening:
    """`before` and `after` are what the tokenizer puts around a target text, such as BART's <s> and </s>."""

    def first_set(*places: tuple[Any, str]) -> int | None:
        values = (getattr(owner, name, None) for owner, name in places)
        return next((value for value in values if isinstance(value, int)), None)

    trained = first_set((config, "decoder_start_token_id"), (generation, "decoder_start_token_id"))
    start = first_set((generation, "decoder_start_token_id"), (config, "decoder_start_token_id"))
    forced = first_set((generation, "forced_bos_token_id"))
    language = getattr(tokenizer, "tgt_lang", None)
    # A translator's tokenizer that was told no target language marks targets with the source's.
    guesses = hasattr(tokenizer, "tgt_lang") and language is None
    if config.model_type in _STARTS_WITH_LAST_LABEL and after and not (guesses and trained is not None):
        trained = after[-1]
    if trained is None:
        decoder = config.get_text_config(decoder=True)
        trained = first_set((decoder, "bos_token_id"), (tokenizer, "pad_token_id")) or 0

    first = () if forced is None else (forced,)
    scoring = (trained, *((first or before) if guesses else (before or first)))
    if language is not None:  # the caller's choice, which `generate` would have to be told again
        return _DecoderOpening(scoring, scoring)
    return _DecoderOpening(scoring, (trained if start is None else start, *first))
