"""One response's npz or safetensors file: its arrays, checked and put in LIMEN's order of axes."""

import io
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, deserialize

from limen.errors import DataError
from limen.records import Array, Axis, LoggedTokens
from limen.signals.confidence import BASELINE_NAMES, are_log_probabilities
from limen.signals.top_k import top_k_baselines, without_placeholders

WITHOUT_PADDING = "Cut each array to the response's own tokens, as the attention mask gives them."
UNKNOWN_TOKEN = -1
_SAVE = "Save named arrays with numpy.savez, or with safetensors' save_file"
_DTYPES = {
    **{"F64": "<f8", "F32": "<f4", "F16": "<f2"},
    **{"I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1"},
    **{"U64": "<u8", "U32": "<u4", "U16": "<u2", "U8": "u1"},
}
_IDS = ("token_ids", "prompt_ids", "char_offsets")
# Of the arrays that have more than one value for each token.
_LAST_AXES = {
    "hidden_states": ["layers", "width"],
    "logits": ["vocabulary"],
    "top_logprobs": ["k"],
    "char_offsets": ["start and end"],
}
_RANGES = {
    "entropy": (0, np.inf),
    "margin": (0, 1),
    "top1_probability": (0, 1),
    "log_probability": (-np.inf, 0),
}
_ROUNDING = 1e-2
_FEWEST_LAYERS = 3


@dataclass(frozen=True, eq=False)
class SavedResponse:
    """Row t holds what predicts token t of the response."""

    digest: str
    precision: str
    arrays: Mapping[str, Array]

    @property
    def states(self) -> Array:
        return self.arrays["hidden_states"]

    @property
    def baselines_out_of_range(self) -> set[str]:
        """Saved baselines with values that LIMEN's own could not have."""
        return {
            name
            for name, (low, high) in _RANGES.items()
            if name in self.arrays
            and ((self.arrays[name] < low - _ROUNDING) | (self.arrays[name] > high + _ROUNDING)).any()
        }

    @property
    def layout(self) -> dict[str, object]:
        """What all files of one model must agree in."""
        _, layers, width = self.states.shape
        sizes = {"vocabulary": self.arrays["logits"].shape[1]} if "logits" in self.arrays else {}
        return {"layers": layers, "width": width, **sizes, "arrays": ", ".join(sorted(self.arrays))}


def read_response(path: Path, axes: Sequence[Axis], logged: LoggedTokens | None = None) -> SavedResponse:
    """With `logged`, the file is vLLM's, and that is the log's record of its response."""
    confidence = () if logged else ("logits", "top_logprobs", *BASELINE_NAMES)
    file = _read_arrays(path, ("hidden_states", *confidence, *(("token_ids",) if logged else _IDS)))
    found = f"It has: {', '.join(file.names[:20]) or 'nothing'}."
    if "hidden_states" not in file.arrays:
        raise DataError(f"{path} has no array `hidden_states`. {found} Save the states under that name.")
    unused = {"top_logprobs", *BASELINE_NAMES} if "logits" in file.arrays else set()
    if np.isnan(file.arrays.get("entropy", 0)).all():  # as it is from top-k log-probabilities
        unused.add("entropy")
    arrays = {
        name: _ordered(array, name, axes, path) for name, array in file.arrays.items() if name not in unused
    }
    if confidence and arrays.keys().isdisjoint(confidence):
        raise DataError(
            f"{path} has neither `logits`, `top_logprobs` nor any baseline. {found} Save the logits, or the "
            "arrays that limen.probability_baselines makes of them. For files that vLLM wrote, give the "
            "model `layout: vllm`."
        )
    _check_shapes(arrays, axes, path)
    _check_values(arrays, path)
    digest = file.digest
    if logged:
        arrays = _response_rows(arrays, logged, path)
        from_log = (
            arrays[name].astype("<f8").tobytes() for name in sorted(arrays) if name != "hidden_states"
        )
        digest = sha256(b"".join([digest.encode(), *from_log])).hexdigest()
    return SavedResponse(digest, file.dtypes["hidden_states"], _with_listed_baselines(arrays))


def _response_rows(arrays: Mapping[str, Array], logged: LoggedTokens, path: Path) -> dict[str, Array]:
    """vLLM has a row for each token that the model read. A row predicts the next one's token."""
    if logged.log_probability is None or logged.top_logprobs is None or not logged.prompt_tokens:
        raise DataError(
            f"The log lacks the log-probabilities or the `usage` of the response in {path}, and vLLM's files "
            "have neither. Run the job with `logprobs`, and keep each response whole."
        )
    if "token_ids" not in arrays:
        raise DataError(f"{path} has no array `token_ids`, so vLLM did not write it. Leave `layout` out.")
    read = arrays["token_ids"].astype(np.int64)
    prompt, count = logged.prompt_tokens, len(logged.log_probability)
    expected = prompt + count - 1  # the last token is written, and never read
    # Further rows, of a response that ran past its stop or was read again, can be told only by their ids.
    if len(read) < expected or (len(read) > expected and logged.token_ids is None):
        fix = "Check that the file is this response's, and request `return_token_ids`."
        raise DataError(
            f"{path} has {len(read):,} rows, and the log's {prompt:,} prompt tokens and {count:,} response "
            f"tokens need {expected:,}. "
            + ("Request `include_output_tokens` in `kv_transfer_params`." if len(read) == prompt else fix)
        )
    tokens = np.append(read[prompt:], UNKNOWN_TOKEN)[:count] if logged.token_ids is None else logged.token_ids
    is_other_prompt = logged.prompt_ids is not None and not np.array_equal(read[:prompt], logged.prompt_ids)
    written = read[prompt : prompt + count]
    if is_other_prompt or len(tokens) != count or not np.array_equal(written, tokens[: len(written)]):
        raise DataError(f"{path} holds other tokens than its response in the log. Check `states`.")
    return {
        "hidden_states": arrays["hidden_states"][prompt - 1 : expected],
        "token_ids": tokens,
        "prompt_ids": read[:prompt],
        "log_probability": logged.log_probability,
        "top_logprobs": logged.top_logprobs,
    }


def _with_listed_baselines(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """With what `top_logprobs` determines. One placeholder leaves a response no mean, sum or minimum."""
    found = dict(arrays)
    if "log_probability" in found:
        found["log_probability"] = without_placeholders(found["log_probability"].astype(np.float64))
    if "top_logprobs" in found:
        found = top_k_baselines(without_placeholders(found.pop("top_logprobs").astype(np.float64))) | found
    gaps = (name for name in BASELINE_NAMES if name in found and np.isnan(found[name]).any())
    return found | {name: np.full(len(found[name]), np.nan) for name in gaps}


@dataclass(frozen=True)
class _ArrayFile:
    digest: str
    names: tuple[str, ...]  # of all its arrays
    arrays: dict[str, Array]  # those that were asked for
    dtypes: dict[str, str]  # as they are stored


def _read_arrays(path: Path, wanted: Collection[str]) -> _ArrayFile:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check `states`.") from error
    if data.startswith(b"\x93NUMPY"):
        raise DataError(f"{path} holds one array without a name. {_SAVE}.")
    try:
        read = _npz if data.startswith(b"PK") else _safetensors
        return _ArrayFile(sha256(data).hexdigest(), *read(data, path, wanted))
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
            raise DataError(
                f"{path} is damaged or holds Python objects, whose pickles LIMEN never opens "
                f"({error!s:.80}). Stack lists into arrays. {_SAVE}."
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


def _ordered(array: Array, name: str, axes: Sequence[Axis], path: Path) -> Array:
    """The other arrays have the states' axes `batch` and `tokens`, in the same order."""
    own = _LAST_AXES.get(name, [])
    declared: list[str] = [axis for axis in axes if axis in ("batch", "tokens", *own)]
    declared += [axis for axis in own if axis not in declared]
    if name == "prompt_ids":
        declared = [*(axis for axis in declared if axis == "batch"), "tokens"]
    if array.ndim != len(declared) or dict(zip(declared, array.shape, strict=True)).get("batch", 1) != 1:
        raise DataError(
            f"{path}: `{name}` has the shape {list(array.shape)}, not [{', '.join(declared)}] for one "
            "response. Save it so, or declare the order of the axes as the model's `axes`."
        )
    for absent in {"batch", "tokens"} - set(declared):
        array, declared = array[None], [absent, *declared]
    return array.transpose([declared.index(axis) for axis in ("batch", "tokens", *own)])[0]


def _check_shapes(arrays: Mapping[str, Array], axes: Sequence[Axis], path: Path) -> None:
    tokens, layers, _ = arrays["hidden_states"].shape
    read_as = f"`hidden_states`, read as [{', '.join(axes)}],"
    for name, array in arrays.items():
        if not array.size:
            raise DataError(f"{path}: `{name}` is empty. Save at least one token, or leave the response out.")
        if name != "prompt_ids" and len(array) != tokens:
            raise DataError(
                f"{path}: {read_as} has {tokens} token(s), and `{name}` has {len(array)}. Save a row of each "
                "for every token of the response, or declare another order as the model's `axes`."
            )
    if layers < _FEWEST_LAYERS:
        raise DataError(
            f"{path}: {read_as} has {layers} layer(s), and a path needs {_FEWEST_LAYERS}. Save every "
            "layer, or declare another order as the model's `axes`."
        )


def _check_values(arrays: Mapping[str, Array], path: Path) -> None:
    if not np.isfinite(arrays["hidden_states"]).all():
        raise DataError(
            f"{path}: `hidden_states` has values that are not finite. float16 overflows in many models: save "
            "float32 or bfloat16, and no padding."
        )
    states, logits = arrays["hidden_states"], arrays.get("logits")
    # No token has one value throughout, and no two have exactly the same states.
    is_padding = states.min(axis=(1, 2)) == states.max(axis=(1, 2))
    is_padding[1:] |= (states[1:] == states[:-1]).all(axis=(1, 2))
    if is_padding.any():
        raise DataError(
            f"{path}: {is_padding.sum()} of the {len(states)} rows of `hidden_states` are padding: constant, "
            f"or copies of the row before. {WITHOUT_PADDING}"
        )
    if logits is not None:
        if logits.shape[1] < 2 or not np.isfinite(logits.max(axis=1)).all():
            raise DataError(
                f"{path}: `logits` has a row that is no distribution over tokens. Save the raw logits."
            )
        if logits.min() >= 0 and np.allclose(logits.sum(axis=1, dtype=float), 1, _ROUNDING):
            raise DataError(f"{path}: `logits` holds probabilities. Save their logarithms, or raw logits.")
    if "top_logprobs" in arrays and not are_log_probabilities(arrays["top_logprobs"].astype(np.float64)):
        raise DataError(f"{path}: `top_logprobs` holds no log-probabilities. Save them as the API gave them.")
    for name in arrays.keys() & set(_IDS):
        ids, limit = arrays[name], logits.shape[1] if logits is not None and name == "token_ids" else np.inf
        if ids.dtype.kind == "f" or ids.min() < 0 or ids.max() >= limit:
            raise DataError(f"{path}: `{name}` must hold whole numbers within their range, and no padding.")
    if unknown := [name for name in BASELINE_NAMES if name in arrays and np.isnan(arrays[name]).any()]:
        raise DataError(f"{path}: `{unknown[0]}` has NaN. Save a value for every token, and no padding.")
