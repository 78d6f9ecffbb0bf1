"""CPU tensors that claim to be on a GPU, and are held to its rules.

This catches a tensor on the wrong device, float64 on Apple's GPUs and NumPy's reading of a card. It shows
nothing of kernels, rounding, memory or speed.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
_GPUS = ("cuda", "mps")
# Their result stays with their first argument, wherever the others are.
_ACROSS_DEVICES = ("copy_", "view_as", "expand_as", "reshape_as", "__set__")


@contextmanager
def gpus():
    """Within it, tensors can be made on and moved to "cuda:N" and "mps"."""
    cuda = {
        "mem_get_info": lambda _: (2**34, 2**35),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "get_device_capability": lambda _=None: (9, 0),
        "get_device_properties": lambda _: mock.Mock(memory_clock_rate=2_000_000, memory_bus_width=4096),
        "is_current_stream_capturing": lambda: False,
    }
    with mock.patch.multiple(torch.cuda, **cuda), mock.patch("torch.Generator", _Generator), _DeviceRules():
        yield


def place(module, device):
    _label([*module.parameters(), *module.buffers()], _numbered(device))
    return module


def spread(model):
    """As a device_map does, with accelerate's hooks: later blocks and the final norm go to a second card."""
    place(model, "cuda:0")
    _dispatch(model, "cuda:0", model, io_same_device=True)
    has_encoder = model.config.is_encoder_decoder
    for stack in (model.get_encoder(), model.get_decoder()) if has_encoder else (model.base_model,):
        card = "cuda:0"
        for name, child in stack.named_children():
            parts = child if isinstance(child, nn.ModuleList) else [child]
            for number, part in enumerate(parts):
                if number and number == len(parts) // 2:
                    card = "cuda:1"
                own = "cuda:0" if "emb" in name or "per_layer" in name else card  # what makes the inputs
                _dispatch(place(part, own), own, model)
    _dispatch(model.get_output_embeddings(), "cuda:0", model)  # tied weights stay together
    return model


def _dispatch(module, device, model, **options):
    hook = AlignDevicesHook(torch.device(device), skip_keys=model._skip_keys_device_placement, **options)
    hook.init_hook = lambda module: module  # it would move the weights for real
    add_hook_to_module(module, hook)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.claimed = _numbered(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class _DeviceRules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if function == Tensor.device.__get__ and not args[0].is_meta:
            return _device_of(args[0])
        if name in ("to", "cpu", "type_as"):
            return _moved(name, *args, **kwargs)
        if kwargs.get("device") is not None and function is not torch.device and name != "_parse_to":
            return _made(function, args, kwargs)
        tensors = _tensors((args, kwargs))
        if all(_device_of(each) == CPU for each in tensors):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor that is on a GPU")
        if name in ("__getitem__", "__setitem__"):
            device = _check_indexing(*args)
        elif name in _ACROSS_DEVICES:
            device = _device_of(args[0])
        else:
            device = _common_device(name, tensors, kwargs.get("generator"))
        return _label(function(*args, **kwargs), device)


def _moved(name, tensor, *args, copy=False, **kwargs):
    if name == "cpu":
        device, dtype = CPU, None
    elif args and isinstance(args[0], Tensor):
        device, dtype = _device_of(args[0]), args[0].dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    target = _device_of(tensor) if device is None else _numbered(device)
    return _label(tensor.to(dtype or tensor.dtype, copy=copy or target != _device_of(tensor)), target)


def _made(function, args, kwargs):
    device = _numbered(kwargs["device"])
    if device.type not in _GPUS:
        return function(*args, **kwargs)
    # A copy, since as_tensor may return its argument.
    return _label(function(*args, **kwargs | {"device": CPU}).clone(), device)


def _check_indexing(tensor, index, value=None):
    """Indices may be on the host. Values may be elsewhere only when they are written to a plain slice."""
    device, indices = _device_of(tensor), _tensors(index)
    if {_device_of(each) for each in indices} - {CPU, device}:
        raise RuntimeError(f"indices are on another device than the tensor on {device}")
    if indices and isinstance(value, Tensor):
        _common_device("index_put", [tensor, value])
    return device


def _common_device(name, tensors, generator=None):
    """A scalar on the host may join tensors on any device."""
    devices = {_device_of(each) for each in tensors if each.ndim or _device_of(each) != CPU}
    if generator is not None:
        devices.add(getattr(generator, "claimed", CPU))
    if len(devices) > 1:
        raise RuntimeError(f"{name} got tensors on different devices: {sorted(map(str, devices))}")
    return devices.pop()


def _label(result, device):
    for tensor in _tensors(result) if device.type in _GPUS else ():
        if device.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("MPS has no float64")
        tensor.claimed = device
    return result


def _device_of(tensor):
    return vars(tensor).get("claimed", CPU)


def _numbered(device):
    device = torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in _GPUS else device


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]
