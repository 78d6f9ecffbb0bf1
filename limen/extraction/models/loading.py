"""Load a checkpoint's tokenizer and weights. A process keeps the last model that it loaded."""

import copy
import gc
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache
from importlib.util import find_spec
from inspect import signature
from typing import Any

import torch
import transformers

from limen._util.plugins import may_run_code
from limen._util.terminal import printable
from limen.errors import ConfigError, LimenError, LimenWarning, ModelError
from limen.extraction.models.devices import Precision, quantisation, single_device_map
from limen.extraction.models.failures import loading_failure, unsupported
from limen.extraction.models.identity import Checkpoint, may_need_mistral_fix, mistral_fix
from limen.extraction.models.snapshots import CONFIG, Snapshot

logger = logging.getLogger("limen.extraction")
_last_model: dict[tuple[object, ...], Any] = {}
# Otherwise, loading a .bin checkpoint asks a service to open a pull request on its repository.
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_TOKENIZER_CONFIG = "tokenizer_config.json"


class StoredModel:
    """A checkpoint in a folder or on the hub. Its config and tokenizer load at once, its weights to run."""

    def __init__(self, checkpoint: Checkpoint, device: str, device_map: Any) -> None:
        self._checkpoint, self._device, self._device_map = checkpoint, device, device_map
        self._name = checkpoint.identity.name
        if checkpoint.trust_remote_code and not may_run_code():
            raise ModelError(f"This needs to run the code of {self._name}. Add --trust-code if you trust it.")
        self.config = _load_part("AutoConfig", checkpoint.weights, checkpoint.trust_remote_code)
        self._auto = self._auto_class()
        self.tokenizer = _load_tokenizer(checkpoint)

    @cached_property
    def generation_config(self) -> Any:
        """What the model will have once it is loaded."""
        snapshot = self._checkpoint.weights
        with _loading(snapshot, "generation config"):
            arguments = dict(snapshot.pretrained_arguments)
            source = arguments.pop("pretrained_model_name_or_path")
            with suppress(OSError):
                return transformers.GenerationConfig.from_pretrained(source, **arguments)
            return transformers.GenerationConfig.from_model_config(snapshot.read_json(CONFIG))

    @contextmanager
    def running(self, dtype: str, check: Callable[[Any], object]) -> Iterator[Any]:
        """The loaded model. First `check` may refuse a copy that has no weights."""
        checkpoint, placement = self._checkpoint, self.placement()
        key = (checkpoint.weights, checkpoint.adapter, checkpoint.runs_own_code, dtype, repr(placement))
        if key not in _last_model:
            self._check_packages()
            if skeleton := self._skeleton():
                check(skeleton)
            release_model()
            _last_model[key] = self._load(dtype, placement)
        yield _last_model[key]

    def precision(self, dtype: str) -> Precision:
        """What loading comes to here. transformers may dequantise the weights, or choose another dtype."""
        if not (settings := quantisation(self._checkpoint.settings)):
            return Precision(dtype)
        self._check_packages()
        placement = self.placement()
        with _loading(self._checkpoint.weights, "quantisation settings"):
            quantiser = transformers.quantizers.AutoHfQuantizer.from_config(
                copy.deepcopy(dict(settings)), pre_quantized=True
            )
            quantiser.validate_environment(device_map=placement, weights_only=True)
            used = str(quantiser.update_dtype(getattr(torch, dtype))).removeprefix("torch.")
        return Precision(used, bool(getattr(quantiser.quantization_config, "dequantize", False)))

    def placement(self) -> Any:
        """A device map, with which each weight goes straight to its device and the host never holds all."""
        if self._device_map is None:
            return single_device_map(self._device)
        if self._device != "auto":
            raise ConfigError("device and device_map both place the model. Give only one.")
        return self._device_map

    def _auto_class(self) -> Any:
        """The class that loads this architecture with a head that predicts text."""
        names = ["AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModelForSeq2SeqLM"]
        if getattr(self.config, "is_encoder_decoder", False):
            names = ["AutoModelForSeq2SeqLM"]  # BART's causal class is its decoder alone
        own = getattr(self.config, "auto_map", ()) if self._checkpoint.runs_own_code else ()
        for name in names:
            if name in own or type(self.config) in getattr(transformers, name)._model_mapping:
                return getattr(transformers, name)
        raise unsupported(self._name, f"transformers has no language model of type {self.config.model_type}")

    def _check_packages(self) -> None:
        if self._checkpoint.adapter and find_spec("peft") is None:
            raise ModelError(f"{self._name} is an adapter, which needs peft. Run `pip install peft`.")
        if settings := quantisation(self._checkpoint.settings):
            with _loading(self._checkpoint.weights, "quantisation settings"):
                known = transformers.quantizers.AutoHfQuantizer.supports_quant_method(settings)
            if not known:  # transformers would read the packed weights as plain ones
                raise ModelError(
                    f"{self._name} is unsupported: transformers does not know its quantisation, "
                    f"{settings.get('quant_method')!r}. Choose another version of the model."
                )

    def _skeleton(self) -> Any:
        """The model's modules, in no memory. None if they cannot be built so: loading will say why."""
        with _quiet(self._checkpoint.weights), suppress(Exception), torch.device("meta"):
            return self._auto.from_config(
                copy.deepcopy(self.config),
                trust_remote_code=self._checkpoint.trust_remote_code,
                attn_implementation="eager",  # the others read their mask's values
            )
        return None

    def _load(self, dtype: str, device_map: Any) -> Any:
        snapshot, adapter = self._checkpoint.weights, self._checkpoint.adapter
        logger.info("Loading weights of %s", printable(self._name))
        # RWKV would halve its residual stream every few blocks, to keep float16 from overflowing.
        settings: dict[str, Any] = {"rescale_every": 0} if self.config.model_type == "rwkv" else {}
        if getattr(self.config.get_text_config(decoder=True), "attn_logit_softcapping", None):
            settings["attn_implementation"] = "eager"  # some versions default to one that skips the cap
        is_converted = getattr(self.config, "dtype", None) not in (None, getattr(torch, dtype))
        with _loading(snapshot, "weights"), _without_mapping() if is_converted else nullcontext():
            model, report = self._auto.from_pretrained(
                **snapshot.pretrained_arguments,
                # Left alone, a checkpoint loads in the precision that it was saved in.
                dtype=getattr(torch, dtype),
                device_map=device_map,
                trust_remote_code=self._checkpoint.trust_remote_code,
                output_loading_info=True,
                **settings,
            )
        _require_all_weights(snapshot, report)
        if quantisation(self._checkpoint.settings):
            self._check_precision(model, dtype)
        if adapter and adapter != snapshot:  # one in the model's own folder has been loaded with it
            _add_adapter(model, adapter)
        return model.eval()

    def _check_precision(self, model: Any, dtype: str) -> None:
        """The cache's key was made before the weights loaded, so it must be what they came to."""
        expected = self.precision(dtype)
        if expected.is_dequantised == bool(getattr(model, "is_quantized", False)):
            raise ModelError(
                f"transformers loaded the quantised weights of {self._name} otherwise than it said it would, "
                "so LIMEN cannot record their precision. Load the model yourself, and pass it loaded."
            )
        if expected.is_dequantised:
            size = sum(weight.nbytes for weight in model.parameters()) / 1e9
            warnings.warn(
                f"This machine lacks the kernels for the quantised weights of {self._name}, so they run "
                f"dequantised in {expected.dtype}, and take {size:.3g} GB. The results record that.",
                LimenWarning,
                stacklevel=2,
            )


def release_model() -> None:
    """Free the kept model, so that two are never in memory at once."""
    if _last_model:
        _last_model.clear()
        gc.collect()
        torch.cuda.empty_cache()


def load_classifier_inputs(snapshot: Snapshot) -> tuple[Any, Any]:
    """A classifier's tokenizer and config, without its weights."""
    return _load_part("AutoTokenizer", snapshot, False), _load_part("AutoConfig", snapshot, False)


def load_classifier(snapshot: Snapshot, device: str) -> Any:
    """A model that classifies texts."""
    logger.info("Loading weights of %s", printable(snapshot.name))
    with _loading(snapshot, "weights"):
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            **snapshot.pretrained_arguments,
            dtype=torch.float32,
            device_map=single_device_map(device),
            trust_remote_code=False,
            output_loading_info=True,
        )
    _require_all_weights(snapshot, report)
    return model.eval()


def _require_all_weights(snapshot: Snapshot, report: Any) -> None:
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{snapshot.name} is unsupported: its checkpoint lacks {len(missing)} weights, such as "
            f"{missing[0]}, which would be random. Choose a complete model."
        )


def _add_adapter(model: Any, adapter: Snapshot) -> None:
    """Through PEFT, which changes `model` in place. transformers' own loader drops DoRA's weights."""
    import peft

    arguments = dict(adapter.pretrained_arguments)
    source = arguments.pop("pretrained_model_name_or_path")
    with _loading(adapter, "adapter weights"), warnings.catch_warnings(action="ignore"):
        wrapper = peft.PeftModel(model, peft.PeftConfig.from_pretrained(source, **arguments))
        report = wrapper.load_adapter(source, wrapper.active_adapter, torch_device="cpu", **arguments)
    if unmatched := sorted({*report.missing_keys, *report.unexpected_keys}):
        raise ModelError(
            f"The adapter {adapter.name} does not fit its base model: only one of them has {unmatched[0]}. "
            "Check base_model_name_or_path in its adapter_config.json."
        )


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    snapshot, trust_remote_code = checkpoint.tokenizer, checkpoint.trust_remote_code
    tokenizer = _load_part("AutoTokenizer", snapshot, trust_remote_code)
    if mistral_fix(tokenizer) is False and may_need_mistral_fix(checkpoint.settings):
        return _load_part("AutoTokenizer", snapshot, trust_remote_code, fix_mistral_regex=True)
    # Early versions of transformers 5 may give a translator a generic one, which knows no languages.
    if snapshot.has(_TOKENIZER_CONFIG) and type(tokenizer) is transformers.TokenizersBackend:
        declared = str(snapshot.read_json(_TOKENIZER_CONFIG).get("tokenizer_class")).removesuffix("Fast")
        if hasattr(getattr(transformers, declared, None), "set_tgt_lang_special_tokens"):
            return _load_part(declared, snapshot, trust_remote_code)
    return tokenizer


@lru_cache(maxsize=4)
def _load_part(auto: str, snapshot: Snapshot, trust_remote_code: bool, **options: Any) -> Any:
    with _loading(snapshot, auto.removeprefix("Auto").lower()):
        loader = getattr(transformers, auto)
        return loader.from_pretrained(
            **snapshot.pretrained_arguments, trust_remote_code=trust_remote_code, **options
        )


@contextmanager
def _without_mapping() -> Iterator[None]:
    """Read safetensors a weight at a time. A mapped file stays resident beside the weights made from it.

    transformers does so itself on Windows, and has no option for it.
    """
    home: Any = transformers.modeling_utils
    opener = home.safe_open
    if "backend" in signature(opener).parameters:  # recent safetensors
        home.safe_open = lambda *arguments, **options: opener(*arguments, **options | {"backend": "pread"})
    try:
        yield
    finally:
        home.safe_open = opener


@contextmanager
def _loading(snapshot: Snapshot, part: str) -> Iterator[None]:
    """Turn the failures of transformers, and of all that it calls, into ours."""
    try:
        with _quiet(snapshot):
            yield
    except LimenError:
        raise
    except Exception as error:
        raise loading_failure(snapshot.name, part, error) from error


@contextmanager
def _quiet(snapshot: Snapshot) -> Iterator[None]:
    """Keep transformers' loading reports off the user's screen, and its conversion service unasked."""
    messages = transformers.utils.logging
    verbosity, conversion = messages.get_verbosity(), os.environ.get(_NO_CONVERSION)
    hide_bars = messages.is_progress_bar_enabled() and snapshot.has("*.safetensors")
    messages.set_verbosity_error()
    os.environ[_NO_CONVERSION] = "1"
    if hide_bars:  # they stay for a download, which can take minutes
        messages.disable_progress_bar()
    try:
        yield
    finally:
        messages.set_verbosity(verbosity)
        if conversion is None:
            del os.environ[_NO_CONVERSION]
        else:
            os.environ[_NO_CONVERSION] = conversion
        if hide_bars:
            messages.enable_progress_bar()
