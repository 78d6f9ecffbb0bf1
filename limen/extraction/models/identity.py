"""Pin a model to exact revisions, and tell from its config what it is and whether LIMEN can read it.

It needs neither transformers nor torch, which take seconds to import.
"""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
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
from limen.records import BASE_REVISION, ModelIdentity

Config = Mapping[str, Any]

_GENERATING_CLASSES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MTModel", "2Text")
_BIDIRECTIONAL_TYPES = {"albert", "bert", "distilbert", "electra", "roberta", "xlm", "xlm-roberta", "xlnet"}
_AUDIO_OR_IMAGE_KEYS = ("num_mel_bins", "image_size", "input_feat_per_channel")
_LAYER_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
_WIDTH_KEYS = ("hidden_size", "n_embd", "n_embed", "d_model")
_STREAM_KEYS = ("altup_num_inputs", "hc_mult", "hc_count")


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


def _is_built_in(model_type: str) -> bool:
    spec = find_spec("transformers")
    homes = (spec and spec.submodule_search_locations) or []
    return any((Path(home) / "models" / model_type.replace("-", "_")).is_dir() for home in homes)


def read_config(identity: ModelIdentity) -> Config:
    return _locate_model(identity.name, identity.revision)[1].read_json(CONFIG)


def _locate_model(name: str | os.PathLike[str], revision: str | None) -> tuple[Snapshot | None, Snapshot]:
    """The adapter, if `name` is one, and the weights."""
    own, _, base = (revision or "").partition(BASE_REVISION)
    found = locate(name, own if base else revision, MODEL_FILES)
    return (found, locate_base(found, base or None)) if is_adapter(found) else (None, found)


def identify(name: str, config: Config, revision: str, tokenizer_revision: str) -> ModelIdentity:
    if reason := _why_unsupported(config):
        raise unsupported(name, reason)
    decoder = decoder_config(config)
    own_depth = ("num_decoder_layers", "decoder_layers") if config.get("is_encoder_decoder") else ()
    layers, width = first_int(decoder, *own_depth, *_LAYER_KEYS), first_int(decoder, *_WIDTH_KEYS)
    layers = layers or len(decoder.get("layer_types") or decoder.get("layers_block_type") or ())
    if not layers or not width:
        raise unsupported(name, "its config gives no depth and width")
    return ModelIdentity(name, revision, tokenizer_revision, config["model_type"], layers, width)


def _why_unsupported(config: Config) -> str | None:
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or not model_type:
        return "its config names no model_type"
    if any(key in config for key in _AUDIO_OR_IMAGE_KEYS) or model_type.startswith(("vision-", "speech-")):
        return f"{model_type} takes images or audio, not text"
    if model_type in _BIDIRECTIONAL_TYPES and not config.get("is_decoder"):
        return f"{model_type} is an encoder that reads in both directions, so it predicts no next token"
    decoder = decoder_config(config)
    if decoder.get("is_causal") is False or decoder.get("use_bidirectional_attention") in (True, "all"):
        return "it reads in both directions, so it predicts no next token"
    if first_int(decoder, *_STREAM_KEYS) > 1:
        return f"{model_type} has several residual streams, so a token has no single path"
    classes = config.get("architectures") or []
    own_heads = {"AutoModelForCausalLM", "AutoModelForSeq2SeqLM"} & set(config.get("auto_map") or ())
    if classes and not own_heads and not any(str(name).endswith(_GENERATING_CLASSES) for name in classes):
        return f"{classes[0]} has no head that predicts the next token"
    return None


def may_need_mistral_fix(config: Config) -> bool:
    """Some of Mistral's tokenizers were published with another pattern than they were trained with."""
    return str(config.get("model_type")).startswith(("mistral", "ministral", "pixtral", "voxtral"))


def mistral_fix(tokenizer: Any) -> bool | None:
    """Whether transformers has fixed that pattern. False is where it warns that it should be asked to."""
    owners = (getattr(tokenizer, "backend_tokenizer", None), tokenizer)
    flags = (getattr(each, "fix_mistral_regex", None) for each in owners)
    return next((flag for flag in flags if flag is not None), None)


def longrope_switch(config: Config) -> float:
    """The length beyond which LongRoPE rotates every token, earlier ones too, at other frequencies."""
    decoder = decoder_config(config)
    rope = decoder.get("rope_parameters") or decoder.get("rope_scaling") or {}
    key = "original_max_position_embeddings"
    kinds = [rope, *(inner for inner in rope.values() if isinstance(inner, Mapping))]  # one per layer type
    lengths = (decoder.get(key) or kind.get(key) for kind in kinds if "long_factor" in kind)
    return min(filter(None, lengths), default=math.inf)


def require_attention(name: str, config: Config) -> None:
    """Refuse a model whose config shows that some block does not attend over prompt and response."""
    decoder, reason = decoder_config(config), None
    kinds = decoder.get("layer_types") or decoder.get("layers_block_type") or ()
    if config.get("is_encoder_decoder"):
        reason = "its prompt and its response are in separate stacks"
    elif not first_int(decoder, "num_attention_heads", "n_head", "n_heads", "num_heads"):
        reason = "it has no attention heads"
    elif decoder.get("attn_layer_indices") or any(
        "attention" not in kind or "linear" in kind for kind in kinds
    ):
        reason = "some of its blocks have no attention weights"
    if reason:
        raise unreadable_attention(name, reason)


def decoder_config(config: Config) -> Config:
    nested = (config.get(key) for key in ("text_config", "decoder"))
    return next((decoder_config(inner) for inner in nested if isinstance(inner, Mapping)), config)


def first_int(config: Config, *keys: str) -> int:
    return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)
