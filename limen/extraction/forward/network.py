"""A model split in two: the trunk, whose residual stream is recorded, and the head that gives logits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from limen.errors import ModelError
from limen.extraction.forward.kernels import cpu_kernels, replaced_forwards
from limen.extraction.models.failures import unsupported
from limen.extraction.models.identity import longrope_switch
from limen.records import Array, ModelIdentity


@dataclass(frozen=True)
class HiddenStates:
    """What one pass of the trunk gives at the chosen tokens."""

    points: Tensor  # [tokens, layers + 2, width] in float32: h_0 … h_L, then the post-norm state
    final: Tensor  # [tokens, ·] what the head takes, in the model's precision
    cache: Any = None


class _TrunkFinished(Exception):
    """Ends a forward pass before the head makes logits for every token."""


class Network:
    def __init__(self, model: Any, identity: ModelIdentity) -> None:
        self.model, self.identity = model, identity
        self.has_encoder = bool(getattr(model.config, "is_encoder_decoder", False))
        self.text_config = model.config.get_text_config(decoder=True)
        self.vocabulary: int = self.text_config.vocab_size
        self.dtype: torch.dtype = model.dtype
        # With device_map, offloaded weights wait on the meta device.
        devices = (parameter.device for parameter in model.parameters() if not parameter.is_meta)
        self.device = next(devices, torch.device("cpu"))
        arguments = signature(model.forward).parameters
        self.cache_argument = "cache" if "cache" in arguments else "past_key_values"
        self.takes_positions = "position_ids" in arguments
        self.uses_kv_cache = True  # until `checks.kv_cache_is_exact` shows otherwise
        self.longrope_switch = longrope_switch(model.config.to_dict())
        self.trunk, self.blocks = self._find_blocks()
        self._kernels = cpu_kernels(model)
        self._output_class: Any = None

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients, and no caller's autocast, which would overrule `dtype` in the reductions too."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False), ExitStack() as undo:
            # cuDNN's attention makes a plan for each new shape, and here few shapes come twice.
            undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
            torch.backends.cuda.enable_cudnn_sdp(False)
            yield

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def read(self, chosen: Array, **inputs: Any) -> HiddenStates:
        """Run the trunk, and keep the states of the tokens `chosen` from the flattened batch.

        Hooks, not `output_hidden_states`: its last element is after the final norm, and it holds every token.
        """
        shape = (*inputs["decoder_input_ids" if self.has_encoder else "input_ids"].shape, self.identity.width)
        index, is_all = self.tensor(chosen), np.array_equal(chosen, np.arange(shape[0] * shape[1]))
        points = self._empty(len(chosen), len(self.blocks) + 2, shape[-1])
        layer = 0
        outputs = []

        def pick(states: Tensor) -> Tensor:
            flat = states.reshape(-1, states.shape[-1])
            return flat if is_all else flat.index_select(0, index.to(states.device))

        def keep(states: Any) -> None:
            nonlocal layer
            states = states[0] if isinstance(states, tuple | list) else states
            if layer > len(self.blocks) or getattr(states, "shape", None) != shape:
                raise self.unsupported("its blocks do not pass one residual stream along, once each")
            points[:, layer] = pick(states)
            layer += 1

        def before_blocks(_block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            keep(args[0] if args else kwargs.get("hidden_states"))

        def after_trunk(_trunk: nn.Module, _args: Any, output: Any) -> None:
            outputs.append(output)
            raise _TrunkFinished

        with replaced_forwards(self._kernels), ExitStack() as hooks, suppress(_TrunkFinished):
            hooks.enter_context(self.blocks[0].register_forward_pre_hook(before_blocks, with_kwargs=True))
            for block in self.blocks:
                hooks.enter_context(block.register_forward_hook(lambda _block, _args, output: keep(output)))
            hooks.enter_context(self.trunk.register_forward_hook(after_trunk))
            self.model(**inputs, return_dict=True)
        if layer != len(self.blocks) + 1 or not outputs or not hasattr(outputs[0], "last_hidden_state"):
            raise self.unsupported("its forward pass does not run its blocks in order and then a head")
        output = outputs.pop()
        self._output_class = type(output)
        final = pick(output.last_hidden_state)
        # OPT-350m has no final norm, and projects to another width instead.
        points[:, -1] = final if final.shape[-1] == shape[-1] else points[:, -2]
        return HiddenStates(points, final, output.get(self.cache_argument))

    def logits(self, final: Tensor) -> Tensor:
        """The model's own logits, in float32, for states that `read` returned.

        Its forward runs with the trunk's result supplied, so whatever scales or caps the logits applies.
        """
        states = final[None]
        tokens = torch.zeros(states.shape[:2], dtype=torch.long, device=self.device)
        inputs: dict[str, Any] = {"input_ids": tokens}
        if self.has_encoder:
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": BaseModelOutput(states)}
        output = self._output_class(last_hidden_state=states)
        with replaced_forwards({**self._kernels, self.trunk: lambda *_, **__: output}):
            logits = self.model(**inputs, use_cache=False, return_dict=True).logits
        return logits[0].to(self.device, torch.float32)

    def _empty(self, *shape: int) -> Tensor:
        if self.device.type == "cpu":  # NumPy asks for huge pages, which spares most page faults
            return torch.from_numpy(np.empty(shape, np.float32))
        return torch.empty(shape, device=self.device, dtype=torch.float32)

    def _find_blocks(self) -> tuple[nn.Module, nn.ModuleList]:
        root = self.model.get_decoder() if self.has_encoder else self.model
        candidates = [
            (owner, child)
            for name, owner in root.named_modules()
            for child in owner.children()
            if isinstance(child, nn.ModuleList) and len(child) == self.identity.layers
            if "vision" not in name and "audio" not in name
        ]
        if not candidates:
            raise self.unsupported(f"it has no list of {self.identity.layers} blocks")
        return max(candidates, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))

    def unsupported(self, reason: str) -> ModelError:
        return unsupported(self.identity.name, reason)
