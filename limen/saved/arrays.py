"""The named arrays of an npz or safetensors file."""

import io
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, deserialize

from limen.errors import DataError
from limen.records import Array

_SAVE = "Save named arrays with numpy.savez, or with safetensors' save_file"
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I16": "<i2"}
_DTYPES |= {"U64": "<u8", "U32": "<u4", "U16": "<u2", "I8": "i1", "U8": "u1"}


@dataclass(frozen=True)
class ArrayFile:
    digest: str
    names: tuple[str, ...]  # of all its arrays
    arrays: dict[str, Array]  # those that were asked for
    dtypes: dict[str, str]  # as they are stored


def read_arrays(path: Path, wanted: Collection[str]) -> ArrayFile:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check `states`.") from error
    if data.startswith(b"\x93NUMPY"):
        raise DataError(f"{path} holds one array without a name. {_SAVE}.")
    try:
        read = _npz if data.startswith(b"PK") else _safetensors
        return ArrayFile(sha256(data).hexdigest(), *read(data, path, wanted))
    except DataError:
        raise
    except (SafetensorError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError) as error:
        raise DataError(f"{path} is no whole npz or safetensors file ({error}). {_SAVE}.") from error


def _npz(data: bytes, path: Path, wanted: Collection[str]) -> tuple[Any, Any, Any]:
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        if any(name.endswith(".pkl") for name in file.files):
            raise DataError(f"{path} was written by torch.save, whose pickles LIMEN never opens. {_SAVE}.")
        try:
            arrays = {name: np.asarray(file[name]) for name in wanted if name in file.files}
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                f"{path} holds Python objects, whose pickles LIMEN never opens. Stack them into arrays."
            ) from error
        for name, array in arrays.items():
            if array.dtype.kind not in "fiu":
                raise _not_numbers(path, name, array.dtype)
        return tuple(file.files), arrays, {name: array.dtype.name for name, array in arrays.items()}


def _safetensors(data: bytes, path: Path, wanted: Collection[str]) -> tuple[Any, Any, Any]:
    tensors, arrays, dtypes = dict(deserialize(data)), {}, {}
    for name in tensors.keys() & set(wanted):
        kind, content = tensors[name]["dtype"], tensors[name]["data"]
        if kind == "BF16":  # NumPy lacks this type, which is the upper half of a float32
            array = (np.frombuffer(content, "<u2").astype("<u4") << 16).view("<f4")
        elif kind in _DTYPES:
            array = np.frombuffer(content, _DTYPES[kind])
        else:
            raise _not_numbers(path, name, kind)
        arrays[name] = array.reshape(tensors[name]["shape"])
        dtypes[name] = "bfloat16" if kind == "BF16" else array.dtype.name
    return tuple(sorted(tensors)), arrays, dtypes


def _not_numbers(path: Path, name: str, kind: object) -> DataError:
    return DataError(
        f"{path}: `{name}` has the type {kind}. Save it as float32, or as integers if it is ids."
    )
