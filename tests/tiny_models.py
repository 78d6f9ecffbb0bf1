"""Tiny random models of many architectures, with a byte-level tokenizer. Nothing is downloaded."""

import copy
from itertools import pairwise
from pathlib import Path

END, START = "<|end|>", "<|start|>"
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}[{{ message.role }}] {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
# A few merges, so that tokens can straddle a prompt's end as they do in real vocabularies.
_MERGES = [("Ġ", "P"), ("ĠP", "a"), ("ĠPa", "r"), ("i", "s"), ("ĠPar", "is"), ("Ġ", "is"), ("h", "e")]
_CONTEXT = 1024
_SIZES = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
_DENSE = {**_SIZES, "intermediate_size": 64, "max_position_embeddings": _CONTEXT}
_GROUPED = {**_DENSE, "num_key_value_heads": 2}
_GEMMA = {**_GROUPED, "head_dim": 8}
_GPT2 = {"n_embd": 32, "n_layer": 4, "n_head": 4, "n_positions": _CONTEXT}
_BART = {
    "d_model": 32,
    "max_position_embeddings": _CONTEXT,
    **{f"{side}_layers": 4 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
}
_WINDOW = 24  # short enough for ordinary test prompts to fall on both sides of it
_LOCAL = {**_GEMMA, "sliding_window": _WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_GEMMA4 = {
    **_LOCAL,
    "global_head_dim": 16,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 265,
    "use_bidirectional_attention": "vision",
}
_VISION = {**_SIZES, "num_hidden_layers": 1, "intermediate_size": 16, "image_size": 28, "patch_size": 14}

ARCHITECTURES = {
    "gpt2": _GPT2,
    "gpt_neox": _DENSE,
    "llama": _GROUPED,
    "bamba": {
        **_GROUPED,
        "attn_layer_indices": [1, 3],
        "mamba_n_heads": 8,
        "mamba_d_state": 4,
        "mamba_chunk_size": 8,
    },
    "bloom": {"hidden_size": 32, "n_layer": 4, "n_head": 4},
    "cohere": _GROUPED,
    "cohere2": _LOCAL,
    "exaone4": _LOCAL,
    "falcon": {**_SIZES, "max_position_embeddings": _CONTEXT},
    "gemma": _GEMMA,
    "gemma2": {**_GEMMA, "sliding_window": _WINDOW, "final_logit_softcapping": 2.0},
    "gemma3_text": {**_GEMMA, "sliding_window": _WINDOW},
    "gemma3": {"text_config": _LOCAL, "vision_config": _VISION, "mm_tokens_per_image": 4},
    "gemma4": {"text_config": _GEMMA4},
    "gemma4_text": _GEMMA4,
    "glm4_moe": {**_GEMMA, "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt_bigcode": _GPT2,
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 4,
        "num_heads": 4,
        "attention_types": [[["global", "local"], 2]],
        "window_size": _WINDOW,
    },
    "gpt_oss": {**_LOCAL, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gptj": {**_GPT2, "rotary_dim": 4},
    "granite": {**_GROUPED, "logits_scaling": 4.0},
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention"] * 2},
    "llama4_text": {
        **_GEMMA,
        "intermediate_size_mlp": 64,
        "num_local_experts": 4,
        "attention_chunk_size": _WINDOW,
        "floor_scale": 8,
    },
    "mamba": {"hidden_size": 32, "num_hidden_layers": 4, "state_size": 4},
    "ministral": _LOCAL,
    "mistral3": {
        "text_config": {**_GEMMA, "model_type": "mistral", "sliding_window": None},
        "vision_config": {**_VISION, "model_type": "pixtral", "head_dim": 8},
    },
    "mistral": {**_GROUPED, "sliding_window": _WINDOW},
    "mixtral": {**_GROUPED, "num_local_experts": 4},
    "mpt": {"d_model": 32, "n_layers": 4, "n_heads": 4},
    "olmo": _GROUPED,
    "olmo2": _GROUPED,
    "olmo3": _LOCAL,
    "olmoe": {**_GROUPED, "num_experts": 4, "num_experts_per_tok": 2},
    "opt": {**_SIZES, "ffn_dim": 64, "word_embed_proj_dim": 32},
    "phi": _DENSE,
    "phi3": _GROUPED,
    "phimoe": {**_GROUPED, "num_local_experts": 4, "sliding_window": _WINDOW},
    "qwen2": _GROUPED,
    "qwen2_moe": {**_GROUPED, **_EXPERTS, "shared_expert_intermediate_size": 16},
    "qwen3": _GEMMA,
    "qwen3_moe": {**_GEMMA, **_EXPERTS},
    "qwen3_next": {
        **_GEMMA,
        **_EXPERTS,
        "shared_expert_intermediate_size": 16,
        **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
        **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
    },
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 4, "rescale_every": 0},
    "smollm3": _GROUPED,
    "stablelm": _GROUPED,
    "starcoder2": _GROUPED,
    "bart": _BART,
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_decoder_layers": 4, "num_heads": 4},
}
ENCODER_DECODERS = ("bart", "t5")
_TRANSLATORS = {"marian": _BART, "mbart": _BART}  # these need tokenizers of their own


def sweep(always, rest):
    """Parameters of a test: `make test` runs those in `always`, and `make validate` the rest."""
    import pytest

    return [*always, *(pytest.param(each, marks=pytest.mark.validate) for each in rest if each not in always)]


def tiny_tokenizer(template="$A", bos_token=START):
    """Round-trips any text. `template` says where it adds special tokens. The pad token is the end token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = [END, START, *sorted(pre_tokenizers.ByteLevel.alphabet()), *("".join(pair) for pair in _MERGES)]
    backend = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, _MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=[(END, 0), (START, 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=bos_token,
        eos_token=END,
        pad_token=END,
        chat_template=CHAT_TEMPLATE,
        model_max_length=_CONTEXT,
    )


def byte_fallback_tokenizer():
    """As Llama 2's: it knows a few letters, and spells every other character in bytes."""
    from tokenizers import Tokenizer, decoders, models, normalizers
    from transformers import PreTrainedTokenizerFast

    pieces = [END, START, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁thinka<>/"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=START, eos_token=END)


def tiny_model(architecture, seed=0, **settings):
    """A model with 4 blocks and its tokenizer. `settings` replace those of its config."""
    import torch
    from transformers import (
        AutoConfig,
        AutoModelForCausalLM,
        AutoModelForImageTextToText,
        AutoModelForSeq2SeqLM,
    )

    has_encoder = architecture in (*ENCODER_DECODERS, *_TRANSLATORS)
    template = f"$A {END}" if has_encoder else f"{START} $A" if architecture == "llama" else "$A"
    tokenizer = tiny_tokenizer(template)
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 1}
    if has_encoder:
        tokens["decoder_start_token_id"] = 1
    sizes, auto = (ARCHITECTURES | _TRANSLATORS)[architecture], AutoModelForCausalLM
    if "text_config" in sizes:
        sizes, auto = sizes | {"text_config": sizes["text_config"] | tokens}, AutoModelForImageTextToText
        tokens = {}
    config = AutoConfig.for_model(architecture, **{**copy.deepcopy(sizes), **tokens, **settings})
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = (AutoModelForSeq2SeqLM if has_encoder else auto).from_config(config)
        # With the default small weights attention is uniform and logits are flat, which hides mistakes.
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.15)
    return model.eval(), tokenizer


def save_tiny_model(architecture, folder, seed=0, **settings):
    model, tokenizer = tiny_model(architecture, seed, **settings)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def chain_model(*chains, added=()):
    """A model that follows each token of a chain with the next one, whatever came before."""
    import torch

    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(list(added), special_tokens=True)
    size = len(tokenizer)
    model, _ = tiny_model("llama", vocab_size=size, hidden_size=272, tie_word_embeddings=False)
    with torch.no_grad():
        model.model.embed_tokens.weight.copy_(1000 * torch.eye(size, 272))
        model.model.norm.weight.fill_(1)
        model.lm_head.weight.zero_()
        for chain in chains:
            for (token,), (following,) in pairwise(tokenizer.encode(text) for text in chain):
                model.lm_head.weight[following, token] = 1
    return model, tokenizer


def save_tiny_classifier(folder, seed=0, context=256):
    """An entailment model, whose verdicts vary with the texts."""
    import torch
    from transformers import AutoModelForSequenceClassification, BertConfig

    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(
        **sizes,
        vocab_size=len(tokenizer),
        max_position_embeddings=context,
        initializer_range=1.0,
        id2label={0: "NEUTRAL", 1: "ENTAILMENT"},
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = AutoModelForSequenceClassification.from_config(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model, tokenizer
