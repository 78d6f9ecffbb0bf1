"""Sizes of a model and of its inputs, for planning. Nothing here loads weights or imports torch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from limen.extraction.models.identity import decoder_config, first_int, read_config, resolve_checkpoint
from limen.records import Decoding, ModelIdentity, Request

CHARACTERS_PER_TOKEN = 4
_INNER_WIDTH_KEYS = ("intermediate_size", "n_inner", "d_ff", "ffn_dim", "decoder_ffn_dim")


def parameter_count(identity: ModelIdentity) -> int:
    """An estimate from the config's sizes, for planning."""
    config = read_config(identity)
    decoder, width = decoder_config(config), identity.width
    heads = first_int(decoder, "num_attention_heads", "n_head", "num_heads") or 1
    head_width = first_int(decoder, "head_dim", "d_kv") or width // heads
    attention = 2 * width * head_width * (heads + (first_int(decoder, "num_key_value_heads") or heads))
    inner = first_int(decoder, "moe_intermediate_size") or first_int(decoder, *_INNER_WIDTH_KEYS) or 4 * width
    gated = "rms_norm_eps" in decoder or "gated" in str(decoder.get("feed_forward_proj"))
    experts = first_int(decoder, "num_local_experts", "num_experts", "n_routed_experts") or 1
    block = attention + (3 if gated else 2) * width * inner * experts
    total = identity.layers * block
    if config.get("is_encoder_decoder"):
        encoder_layers = first_int(config, "num_layers", "encoder_layers") or identity.layers
        total += identity.layers * attention + encoder_layers * block
    embeddings = 1 if config.get("tie_word_embeddings", True) else 2
    return total + embeddings * first_int(decoder, "vocab_size") * width


def vocabulary_size(identity: ModelIdentity) -> int:
    return first_int(decoder_config(read_config(identity)), "vocab_size")


def estimate_tokens(requests: Sequence[Request], decoding: Decoding) -> float:
    """Roughly how many a pass computes, from characters alone. A fixed prefix is shared, so it is free."""
    return sum(
        (each.prompt_characters - each.fixed_prefix + len(each.response or "")) / CHARACTERS_PER_TOKEN
        + (decoding.token_limit if each.response is None else 0)
        for each in requests
    )


def tokenise(model: str, texts: Sequence[str], **options: Any) -> list[list[int]] | None:
    """Each text's tokens, or None if the tokenizer.json that tells them cannot be had or read."""
    from huggingface_hub import hf_hub_download

    snapshot = resolve_checkpoint(model, **options).tokenizer
    path = snapshot.folder / "tokenizer.json"
    try:
        if not snapshot.is_local and not path.is_file():
            hf_hub_download(snapshot.name, path.name, revision=snapshot.revision)
        tokenizer = _loaded(str(path), snapshot.revision)
    except Exception:  # the tokenizers library raises nothing narrower
        return None
    # One by one: an encoding takes kilobytes, which a batch's threads would keep for good.
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def count_tokens(model: str, texts: Sequence[str], **options: Any) -> list[int] | None:
    tokens = tokenise(model, texts, **options)
    return None if tokens is None else list(map(len, tokens))


@lru_cache(maxsize=1)
def _loaded(path: str, _revision: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
