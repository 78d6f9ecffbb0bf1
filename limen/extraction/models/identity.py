"""What a model is and how it tokenises, found without transformers or torch, which take seconds to import."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from limen.errors import ModelError
from limen.extraction.models.failures import unreadable_attention, unsupported
from limen.extraction.models.snapshots import (
    CONFIG,
    MODEL_FILES,
    TOKENIZER_FILES,
    Snapshot,
    is_adapter,
    locate,
    locate_base,
)
from limen.records import BASE_REVISION, Decoding, ModelIdentity, Request

Config = Mapping[str, Any]

_GENERATING_CLASSES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MTModel", "2Text")
_BIDIRECTIONAL_TYPES = {"albert", "bert", "distilbert", "electra", "roberta", "xlm", "xlm-roberta", "xlnet"}
_AUDIO_OR_IMAGE_KEYS = ("num_mel_bins", "image_size", "input_feat_per_channel")
_LAYER_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
_WIDTH_KEYS = ("hidden_size", "n_embd", "n_embed", "d_model")
_STREAM_KEYS = ("altup_num_inputs", "hc_mult", "hc_count")

CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Checkpoint:
    """A pinned model and tokenizer whose weights may not be loaded, or even downloaded."""

    identity: ModelIdentity
    settings: Config  # the config.json
    weights: Snapshot
    adapter: Snapshot | None
    tokenizer: Snapshot
    trust_remote_code: bool
    runs_own_code: bool


def resolve_model(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    tokenizer_revision: str | None = None,
    trust_remote_code: bool = False,
) -> ModelIdentity:
    """Pin a hub id or folder to exact revisions. A missing, gated or unsupported model is a ModelError."""
    return resolve_checkpoint(name, revision, tokenizer, tokenizer_revision, trust_remote_code).identity


def resolve_checkpoint(
    name: str | os.PathLike[str],
    revision: str | None,
    tokenizer: str | os.PathLike[str] | None,
    tokenizer_revision: str | None,
    trust_remote_code: bool,
) -> Checkpoint:
    adapter, weights = _locate_model(name, revision)
    config = weights.read_json(CONFIG)
    has_own_code = "auto_map" in config
    if has_own_code and not trust_remote_code and not _is_built_in(str(config.get("model_type"))):
        raise ModelError(
            f"{weights.name} needs remote code: Python from its own repository. "
            "Read that code, and set trust_remote_code to true if you trust it."
        )
    vocabulary = weights
    if adapter is not None:
        with suppress(ModelError):  # an adapter need not bring a tokenizer
            vocabulary = locate(adapter.name, adapter.revision, TOKENIZER_FILES[:-1])
    if tokenizer is not None or tokenizer_revision is not None:
        home = vocabulary.name if tokenizer is None else tokenizer
        vocabulary = locate(home, tokenizer_revision, TOKENIZER_FILES)
    pinned = weights.revision if adapter is None else adapter.revision + BASE_REVISION + weights.revision
    identity = identify((adapter or weights).name, config, pinned, vocabulary.revision)
    runs_own_code = has_own_code and trust_remote_code
    return Checkpoint(identity, config, weights, adapter, vocabulary, trust_remote_code, runs_own_code)


def _locate_model(name: str | os.PathLike[str], revision: str | None) -> tuple[Snapshot | None, Snapshot]:
    """The adapter, if `name` is one, and the weights."""
    own, _, base = (revision or "").partition(BASE_REVISION)
    found = locate(name, own if base else revision, MODEL_FILES)
    return (found, locate_base(found, base or None)) if is_adapter(found) else (None, found)


def identify(name: str, config: Config, revision: str, tokenizer_revision: str) -> ModelIdentity:
    if reason := _why_unsupported(config):
        raise unsupported(name, reason)
    decoder = _decoder_config(config)
    own_depth = ("num_decoder_layers", "decoder_layers") if config.get("is_encoder_decoder") else ()
    layers, width = _first(decoder, *own_depth, *_LAYER_KEYS), _first(decoder, *_WIDTH_KEYS)
    layers = layers or len(decoder.get("layer_types") or decoder.get("layers_block_type") or ())
    if not layers or not width:
        raise unsupported(name, "its config gives no depth and width")
    return ModelIdentity(name, revision, tokenizer_revision, config["model_type"], layers, width)


def parameter_count(identity: ModelIdentity) -> int:
    """An estimate from the config's sizes, for planning."""
    config = _locate_model(identity.name, identity.revision)[1].read_json(CONFIG)
    decoder, width = _decoder_config(config), identity.width
    heads = _first(decoder, "num_attention_heads", "n_head", "num_heads") or 1
    head_width = _first(decoder, "head_dim", "d_kv") or width // heads
    attention = 2 * width * head_width * (heads + (_first(decoder, "num_key_value_heads") or heads))
    inner = _first(decoder, "intermediate_size", "n_inner", "d_ff", "ffn_dim", "decoder_ffn_dim") or 4 * width
    gated = "rms_norm_eps" in decoder or "gated" in str(decoder.get("feed_forward_proj"))
    experts = _first(decoder, "num_local_experts", "num_experts", "n_routed_experts") or 1
    block = (
        attention
        + (3 if gated else 2) * width * (_first(decoder, "moe_intermediate_size") or inner) * experts
    )
    total = identity.layers * block
    if config.get("is_encoder_decoder"):
        encoder_layers = _first(config, "num_layers", "encoder_layers") or identity.layers
        total += identity.layers * attention + encoder_layers * block
    embeddings = 1 if config.get("tie_word_embeddings", True) else 2
    return total + embeddings * _first(decoder, "vocab_size") * width


def vocabulary_size(identity: ModelIdentity) -> int:
    config = _locate_model(identity.name, identity.revision)[1].read_json(CONFIG)
    return _first(_decoder_config(config), "vocab_size")


def may_need_mistral_fix(config: Config) -> bool:
    """Some of Mistral's tokenizers were published with another pattern than they were trained with."""
    return str(config.get("model_type")).startswith(("mistral", "ministral", "pixtral", "voxtral"))


def mistral_fix(tokenizer: Any) -> bool | None:
    """Whether transformers has mended that pattern. False is where it warns that it should be asked to."""
    owners = (getattr(tokenizer, "backend_tokenizer", None), tokenizer)
    return next(
        (
            each.fix_mistral_regex
            for each in owners
            if each is not None and hasattr(each, "fix_mistral_regex")
        ),
        None,
    )


def longrope_switch(config: Config) -> float:
    """The length beyond which LongRoPE rotates every token, earlier ones too, at other frequencies."""
    decoder = _decoder_config(config)
    rope = decoder.get("rope_parameters") or decoder.get("rope_scaling") or {}
    key = "original_max_position_embeddings"
    kinds = [rope, *(inner for inner in rope.values() if isinstance(inner, Mapping))]  # one per layer type
    lengths = (decoder.get(key) or kind.get(key) for kind in kinds if "long_factor" in kind)
    return min(filter(None, lengths), default=math.inf)


def require_attention(name: str, config: Config) -> None:
    """Refuse a model whose config shows that some block does not attend over prompt and response."""
    decoder, reason = _decoder_config(config), None
    kinds = decoder.get("layer_types") or decoder.get("layers_block_type") or ()
    if config.get("is_encoder_decoder"):
        reason = "its prompt and its response are in separate stacks"
    elif not _first(decoder, "num_attention_heads", "n_head", "n_heads", "num_heads"):
        reason = "it has no attention heads"
    elif decoder.get("attn_layer_indices") or any(
        "attention" not in kind or "linear" in kind for kind in kinds
    ):
        reason = "some of its blocks have no attention weights"
    if reason:
        raise unreadable_attention(name, reason)


def _why_unsupported(config: Config) -> str | None:
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or not model_type:
        return "its config names no model_type"
    if any(key in config for key in _AUDIO_OR_IMAGE_KEYS) or model_type.startswith(("vision-", "speech-")):
        return f"{model_type} takes images or audio, not text"
    if model_type in _BIDIRECTIONAL_TYPES and not config.get("is_decoder"):
        return f"{model_type} is an encoder that reads in both directions, so it predicts no next token"
    decoder = _decoder_config(config)
    if decoder.get("is_causal") is False or decoder.get("use_bidirectional_attention") in (True, "all"):
        return "it reads in both directions, so it predicts no next token"
    if _first(decoder, *_STREAM_KEYS) > 1:
        return f"{model_type} has several residual streams, so a token has no single path"
    classes = config.get("architectures") or []
    own_heads = {"AutoModelForCausalLM", "AutoModelForSeq2SeqLM"} & set(config.get("auto_map") or ())
    if classes and not own_heads and not any(str(name).endswith(_GENERATING_CLASSES) for name in classes):
        return f"{classes[0]} has no head that predicts the next token"
    return None


def _is_built_in(model_type: str) -> bool:
    spec = find_spec("transformers")
    homes = (spec and spec.submodule_search_locations) or []
    return any((Path(home) / "models" / model_type.replace("-", "_")).is_dir() for home in homes)


def _decoder_config(config: Config) -> Config:
    nested = (config.get(key) for key in ("text_config", "decoder"))
    return next((_decoder_config(inner) for inner in nested if isinstance(inner, Mapping)), config)


def _first(config: Config, *keys: str) -> int:
    return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)


def estimate_tokens(requests: Sequence[Request], decoding: Decoding) -> float:
    """Roughly how many a pass computes, from characters alone. A fixed prefix is shared, so it is free."""
    return sum(
        (each.prompt_characters - each.fixed_prefix + len(each.response or "")) / CHARACTERS_PER_TOKEN
        + (decoding.token_limit if each.response is None else 0)
        for each in requests
    )


def tokenise(model: str, texts: Sequence[str], **options: Any) -> list[list[int]] | None:
    """Each text's tokens, or None if the tokenizer.json that tells them cannot be had or read."""
    tokenizer = _tokenizer(model, **options)
    if tokenizer is None:
        return None
    return [encoding.ids for encoding in tokenizer.encode_batch(list(texts), add_special_tokens=False)]


def count_tokens(model: str, texts: Sequence[str], **options: Any) -> list[int] | None:
    tokens = tokenise(model, texts, **options)
    return None if tokens is None else list(map(len, tokens))


def _tokenizer(model: str, **options: Any) -> Any:
    from huggingface_hub import hf_hub_download

    snapshot = resolve_checkpoint(model, **options).tokenizer
    path = snapshot.folder / "tokenizer.json"
    try:
        if not snapshot.is_local and not path.is_file():
            hf_hub_download(snapshot.name, path.name, revision=snapshot.revision)
        return _loaded(str(path), snapshot.revision)
    except Exception:  # the tokenizers library raises nothing narrower
        return None


@lru_cache(maxsize=1)
def _loaded(path: str, _revision: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
