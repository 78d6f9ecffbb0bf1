"""Text ↔ tokens: special tokens, chat templates, the prompt's boundary and the context limit."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from limen.errors import DataError, LimenWarning, ModelError
from limen.extraction.inputs.sequences import RequestGroup, Tokens, TokenSequence, shared_length

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
_NO_LIMIT = 10**9
_TEMPLATE_DATE = "26 Jul 2024"  # Llama's chat templates would print today's, which no rerun could repeat
_MARK = "\ue000"  # a private-use character, which merges with no token before it


class TextCodec:
    def __init__(self, tokenizer: Any, config: Any, name: str, truncate: bool) -> None:
        self._tokenizer, self._name, self._truncate = tokenizer, name, truncate
        self._has_encoder = bool(getattr(config, "is_encoder_decoder", False))
        decoder = config.get_text_config(decoder=True)
        self._vocabulary = getattr(decoder, "vocab_size", None) or _NO_LIMIT
        sizes = (getattr(decoder, key, None) for key in _CONTEXT_KEYS)
        declared = tokenizer.model_max_length if self._has_encoder else _NO_LIMIT
        self._context = int(next((size for size in sizes if isinstance(size, int) and size > 0), declared))
        self._interned: dict[int, int] = {}  # a waiting token then costs a pointer, not an object
        self._opening, self._closing = self._added_tokens()
        starts = (getattr(config, "decoder_start_token_id", None), getattr(decoder, "bos_token_id", None))
        self._decoder_start = next((token for token in starts if token is not None), tokenizer.pad_token_id)

    def sequences(self, group: RequestGroup, indices: Sequence[int]) -> list[TokenSequence]:
        template = str(getattr(self._tokenizer, "chat_template", None))
        if group.chat and "strftime_now" in template and "date_string" not in template:
            warnings.warn(
                f"The chat template of {self._name} prints today's date, so a run on another day can differ "
                "from this one and from the cache. Name a tokenizer whose template has a fixed date.",
                LimenWarning,
                stacklevel=2,
            )
        return [self._sequence(group, index) for index in indices]

    def end_tokens(self, model: Any) -> frozenset[int]:
        """Instruction-tuned checkpoints often name their end-of-turn token in the generation config only."""
        tokens: set[int] = set()
        for owner in (self._tokenizer, model.config, getattr(model, "generation_config", None)):
            named = getattr(owner, "eos_token_id", None)
            tokens.update([named] if isinstance(named, int) else named or ())
        return frozenset(tokens)

    def continuation(self, context: Tokens, tokens: Sequence[int]) -> str:
        """The text that `tokens` add. Decoded alone, they lose a leading space in some tokenizers."""
        tail = [] if self._has_encoder else list(context[-4:])
        before, after = self._decode(tail), self._decode([*tail, *tokens])
        return after[len(before) :] if after.startswith(before) else self._decode(tokens)

    def _sequence(self, group: RequestGroup, index: int) -> TokenSequence:
        request = group.requests[index]
        text = self._render(request.prompt) if group.chat else request.prompt
        prompt, response = self._split(index, text, request.response, group.chat)
        if max(prompt + response) >= self._vocabulary:
            raise ModelError(
                f"Prompt {index} has the token {max(prompt + response)}, and {self._name} knows only "
                f"{self._vocabulary} tokens. Use the tokenizer that the model was trained with."
            )
        fixed = 0
        if group.scramble is not None:
            start = request.prompt[: request.fixed_prefix]
            start = self._render(start + _MARK) if group.chat else start
            fixed = shared_length(self._prompt_tokens(start, group.chat), prompt)

        rows = group.decoding.max_new_tokens if group.decoding else len(response)
        kept = shared_length(self._chat_opening, prompt) if group.chat else len(self._opening)
        prompt_cut, response_cut = self._excess(index, len(prompt), kept, rows, group.decoding is None)
        prompt = prompt[:kept] + prompt[kept + prompt_cut :]
        sequence = TokenSequence(
            index=index,
            prompt=request.prompt,
            tokens=(self._decoder_start,) if self._has_encoder else prompt,
            encoder_tokens=prompt if self._has_encoder else (),
            prompt_tokens=len(prompt),
            truncated_tokens=prompt_cut + response_cut,
        )
        if request.response is not None:
            response = response[: len(response) - response_cut]
            sequence = sequence.answered(
                response, self.continuation(prompt, response) if response_cut else request.response
            )
        elif group.scramble is not None:
            real = group.generated[index]
            sequence = sequence.answered(real.tokens, real.text, real.hit_token_limit)
        else:
            return replace(sequence, decoding=group.decoding)
        if group.scramble is None:
            return sequence
        return sequence.scrambled(group.scramble, max(fixed - prompt_cut, kept), len(self._closing))

    def _split(self, index: int, text: str, answer: str | None, chat: bool) -> tuple[Tokens, Tokens]:
        """The tokens of the prompt and of the response."""
        if self._has_encoder or answer is None:
            prompt, response = self._prompt_tokens(text, chat), self._encode(answer or "")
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

    def _excess(self, index: int, prompt: int, kept: int, rows: int, scoring: bool) -> tuple[int, int]:
        """Tokens to cut from the prompt, after its first `kept`, and from the end of the response."""
        if self._has_encoder:
            needed = max(prompt, rows)
            prompt_cut, response_cut = max(prompt - self._context, 0), max(rows - self._context, 0)
        else:
            needed = prompt + rows - 1
            excess = max(needed - self._context, 0)
            prompt_cut = min(excess, max(prompt - kept - 1, 0))
            response_cut = excess - prompt_cut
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
        tokens = self._encode(text)
        if chat:
            return tokens  # the template writes its own special tokens
        if tokens[: len(self._opening)] != self._opening:
            tokens = self._opening + tokens
        return tokens + self._closing if self._has_encoder else tokens

    @cached_property
    def _chat_opening(self) -> Tokens:
        return self._encode(self._render(_MARK).partition(_MARK)[0])

    def _render(self, prompt: str) -> str:
        if not getattr(self._tokenizer, "chat_template", None):
            raise ModelError(f"{self._name} has no chat template. Turn chat off, or choose a chat model.")
        try:
            return self._tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}],
                tokenize=False,
                add_generation_prompt=True,
                date_string=_TEMPLATE_DATE,
            )
        except TemplateError as error:
            raise ModelError(f"The chat template of {self._name} failed: {error}. Turn chat off.") from error

    def _added_tokens(self) -> tuple[Tokens, Tokens]:
        """The special tokens that the tokenizer puts before and after a text."""
        bare, full = self._encode("a"), tuple(self._tokenizer.encode("a"))
        starts = [start for start in range(len(full)) if bare and full[start : start + len(bare)] == bare]
        if not starts:
            raise ModelError(
                f"The tokenizer of {self._name} is missing or empty. Save it beside the model, or name one."
            )
        return full[: starts[0]], full[starts[0] + len(bare) :]

    def _encode(self, text: str) -> Tokens:
        tokens = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tuple(map(self._interned.setdefault, tokens, tokens))

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)
