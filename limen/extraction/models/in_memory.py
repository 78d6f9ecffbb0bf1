"""A model that the caller loaded: identified by its contents, and handed back as it was."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from limen._util.storage import digest
from limen.errors import ConfigError, ModelError
from limen.extraction.models.failures import is_out_of_memory
from limen.extraction.models.identity import identify
from limen.extraction.models.snapshots import check_changes_weights_only

_INCIDENTAL_SETTINGS = ("_name_or_path", "transformers_version", "architectures", "use_cache")


class InMemoryModel:
    """It has the interface of `loading.StoredModel`."""

    runs_own_code = False  # the class is part of the revision

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if _is_from_peft(model):
            for settings in getattr(model, "peft_config", {}).values():
                check_changes_weights_only(type(model).__name__, vars(settings))
            model = next((part for part in model.modules() if isinstance(part, PreTrainedModel)), model)
        if not isinstance(model, PreTrainedModel):
            raise ConfigError(
                f"model is a {type(model).__name__}. Give a hub id, a folder or a transformers model."
            )
        if not isinstance(tokenizer, PreTrainedTokenizerBase):
            raise ConfigError("A loaded model needs its loaded tokenizer. Pass it as tokenizer=.")
        if getattr(model.config, "rescale_every", 0) > 0:
            raise ModelError(
                "This RWKV model rescales its states between blocks. Load it with rescale_every=0."
            )
        self._model, self.tokenizer, self.config = model, tokenizer, model.config
        name = model.name_or_path or type(model).__name__
        known = [cls.__name__ for cls in type(model).__mro__ if cls.__name__ != "PreTrainedModel"]
        self.settings = {**model.config.to_dict(), "architectures": known}
        self.identity = identify(name, self.settings, _model_revision(model), _tokenizer_revision(tokenizer))

    @property
    def device(self) -> torch.device:
        return self._model.device

    @property
    def generation_config(self) -> Any:
        return getattr(self._model, "generation_config", None)

    @property
    def fixed_dtype(self) -> str | None:
        """The precision of a quantised model, which cannot be converted to another."""
        is_quantised = getattr(self._model, "is_quantized", False)
        return str(self._model.dtype).removeprefix("torch.") if is_quantised else None

    @property
    def capping_attention(self) -> str | None:
        """The attention implementation of a model with a soft cap, unless it is eager: others may skip it."""
        decoder = self.config.get_text_config(decoder=True)
        is_capped = bool(getattr(decoder, "attn_logit_softcapping", None))
        implementation = decoder._attn_implementation
        return implementation if is_capped and implementation != "eager" else None

    @property
    def decoder_marks(self) -> list[object] | None:
        """The settings that choose a decoder's first tokens, which the revisions do not cover."""
        if not getattr(self.config, "is_encoder_decoder", False):
            return None
        names = ("decoder_start_token_id", "forced_bos_token_id")
        forced = [getattr(self.generation_config, name, None) for name in names]
        return [*forced, getattr(self.tokenizer, "tgt_lang", None), self.tokenizer(text_target="a").input_ids]

    @property
    def is_altered(self) -> bool:
        """Whether hooks, patches or switchable adapters decide its output too, which no digest can see."""
        for module in self._model.modules():
            hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
            hooked = any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)
            if _is_patched(module) or hooked or _is_from_peft(module):
                return True
        return False

    @contextmanager
    def running(self, dtype: str, _check: object) -> Iterator[Any]:
        """The model without dropout and in `dtype`. Its own weights are set aside, never converted."""
        model, wanted = self._model, getattr(torch, dtype)
        modes = [(module, module.training) for module in model.modules()]
        converted = model.dtype != wanted and not self.fixed_dtype
        originals = [(p, p.data) for p in model.parameters() if converted and p.is_floating_point()]
        try:
            model.eval()
            try:
                for parameter, data in originals:
                    parameter.data = data.to(wanted)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                raise ModelError(
                    f"A {dtype} copy of {self.identity.name} does not fit on the device. "
                    "Set dtype to the precision that it was loaded in."
                ) from error
            yield model
        finally:
            for parameter, data in originals:
                parameter.data = data
            for module, training in modes:
                module.training = training


def _is_patched(module: Any) -> bool:
    """accelerate's device hooks are no patch, nor is a module's own method, which transformers 5.0 leaves."""
    if "forward" not in vars(module) or hasattr(module, "_hf_hook"):
        return False
    own = getattr(type(module), "forward", None)
    return own is None or module.forward != MethodType(own, module)


def _is_from_peft(module: object) -> bool:
    return any(kind.__module__.startswith("peft.") for kind in type(module).__mro__)


def _model_revision(model: Any) -> str:
    settings = json.loads(model.config.to_json_string(use_diff=False))
    settings = {key: value for key, value in settings.items() if key not in _INCIDENTAL_SETTINGS}
    end_tokens = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    checksum = hashlib.sha256(digest([type(model).__name__, settings, end_tokens]).encode())
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_meta:
            raise ModelError(
                f"The weight {name} is not in memory, so the model cannot be identified. "
                "Give its hub id or folder, with device_map."
            )
        checksum.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        checksum.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256:{checksum.hexdigest()}"


def _tokenizer_revision(tokenizer: Any) -> str:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        # Padding and truncation are left over from the tokenizer's last call.
        rules = {**json.loads(backend.to_str()), "padding": None, "truncation": None}
    else:
        rules = {"class": type(tokenizer).__name__, "vocabulary": tokenizer.get_vocab()}
    marks = [
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
        tokenizer.encode("a"),
        tokenizer.model_max_length,
    ]
    return "sha256:" + digest([rules, marks, tokenizer.chat_template])
