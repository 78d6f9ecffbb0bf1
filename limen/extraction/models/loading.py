"""Load a checkpoint's tokenizer and weights. A process keeps the last model that it loaded."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError

from limen.errors import ConfigError, ModelError
from limen.extraction.models.identity import Checkpoint
from limen.extraction.models.snapshots import Snapshot, gated_error

logger = logging.getLogger("limen.extraction")
_last_model: dict[tuple[object, ...], Any] = {}


class StoredModel:
    def __init__(self, checkpoint: Checkpoint, device: str, device_map: Any) -> None:
        if device_map is not None and device != "auto":
            raise ConfigError("device and device_map both place the model. Give only one.")
        if device_map is not None and find_spec("accelerate") is None:
            raise ConfigError("device_map needs accelerate. Install it with `pip install accelerate`.")
        self._checkpoint, self._device, self._device_map = checkpoint, choose_device(device), device_map
        self.config = _load_part("AutoConfig", checkpoint.weights, checkpoint.trust_remote_code)
        self.tokenizer = _load_part("AutoTokenizer", checkpoint.tokenizer, checkpoint.trust_remote_code)

    @contextmanager
    def running(self, dtype: str) -> Iterator[Any]:
        checkpoint = self._checkpoint
        key = (checkpoint.weights, checkpoint.runs_own_code, dtype, self._device, repr(self._device_map))
        if key not in _last_model:
            release_model()
            _last_model[key] = self._load(dtype)
        yield _last_model[key]

    def _load(self, dtype: str) -> Any:
        snapshot = self._checkpoint.weights
        logger.info("Loading weights of %s", snapshot.name)
        has_encoder = getattr(self.config, "is_encoder_decoder", False)
        auto: Any = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        # RWKV would halve its residual stream every few blocks, to keep float16 from overflowing.
        settings = {"rescale_every": 0} if self.config.model_type == "rwkv" else {}
        with _loading(snapshot, "weights"):
            model, report = auto.from_pretrained(
                **snapshot.pretrained_arguments,
                # Left alone, a checkpoint loads in the precision that it was saved in.
                dtype=getattr(torch, dtype),
                device_map=self._device_map,
                trust_remote_code=self._checkpoint.trust_remote_code,
                output_loading_info=True,
                **settings,
            )
            if self._device_map is None:
                model = model.to(self._device)
        if missing := sorted(report["missing_keys"]):
            raise ModelError(
                f"{snapshot.name} is unsupported: its checkpoint lacks {len(missing)} weights, such as "
                f"{missing[0]}, which would be random. Choose a complete language model."
            )
        return model.eval()


def release_model() -> None:
    """Free the kept model, so that two are never in memory at once."""
    if _last_model:
        _last_model.clear()
        gc.collect()
        torch.cuda.empty_cache()


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, present in available.items() if present))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(
            f"device is {name!r}, which is unknown. Use auto, cpu, cuda, cuda:N or mps."
        ) from error
    beyond_last_card = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if not available.get(device.type) or beyond_last_card:
        raise ConfigError(f"device is {name!r}, which torch cannot find on this machine. Use auto or cpu.")
    return device


@lru_cache(maxsize=4)
def _load_part(auto: str, snapshot: Snapshot, trust_remote_code: bool) -> Any:
    with _loading(snapshot, auto.removeprefix("Auto").lower()):
        loader = getattr(transformers, auto)
        return loader.from_pretrained(**snapshot.pretrained_arguments, trust_remote_code=trust_remote_code)


@contextmanager
def _loading(snapshot: Snapshot, part: str) -> Iterator[None]:
    """Turn transformers' failures into ours, and keep its loading reports off the user's screen."""
    messages = transformers.utils.logging
    verbosity = messages.get_verbosity()
    hide_bars = messages.is_progress_bar_enabled() and any(snapshot.folder.glob("*.safetensors"))
    messages.set_verbosity_error()
    if hide_bars:  # they stay for a download, which can take minutes
        messages.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, KeyError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error.__cause__, GatedRepoError) or isinstance(error, GatedRepoError):
            raise gated_error(snapshot.name) from error
        if "trust_remote_code" in str(error):
            problem = "needs remote code. Read that code, and set trust_remote_code to true if you trust it"
        elif isinstance(error, torch.OutOfMemoryError):
            problem = "does not fit on the device. Set dtype to bfloat16, or spread it with device_map"
        elif "Unrecognized" in cause or "does not recognize" in cause:
            problem = f"is unsupported: {cause} Choose a causal language model or a text encoder-decoder"
        else:
            problem = f"has missing or unreadable {part} ({cause}). Download or save it again"
        raise ModelError(f"{snapshot.name} {problem}.") from error
    finally:
        messages.set_verbosity(verbosity)
        if hide_bars:
            messages.enable_progress_bar()
