"""The tokens that an encoder-decoder's decoder reads before a response. They get no rows."""

from dataclasses import dataclass
from typing import Any

from limen.extraction.inputs.sequences import Tokens

# These are trained with the last label, a language code or the end token, moved to the front.
_STARTS_WITH_LAST_LABEL = ("mbart", "plbart")


@dataclass(frozen=True)
class DecoderOpening:
    scoring: Tokens  # as when transformers is given `labels`
    generating: Tokens  # as in `generate`


def decoder_opening(
    config: Any, generation: Any, tokenizer: Any, before: Tokens, after: Tokens
) -> DecoderOpening:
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
        return DecoderOpening(scoring, scoring)
    return DecoderOpening(scoring, (trained if start is None else start, *first))
