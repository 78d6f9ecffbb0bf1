"""Say why a model could not be fetched or loaded. Libraries wrap the real cause in errors of their own."""

import errno
from collections.abc import Iterator
from http import HTTPStatus
from traceback import walk_tb

from limen.errors import ModelError

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "bad_alloc",
    "alloc_failed",
    "paging file is too small",
)
_UNSUPPORTED = "Choose a causal language model such as openai-community/gpt2, or a text encoder-decoder."


def unsupported(name: str, reason: str) -> ModelError:
    return ModelError(f"{name} is unsupported: {reason}. {_UNSUPPORTED}")


def unreadable_attention(name: str, reason: str) -> ModelError:
    return ModelError(f"The attention of {name} cannot be read: {reason}. Leave those signals out.")


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError)
        or type(cause).__name__ == "OutOfMemoryError"
        or any(phrase in str(cause).lower() for phrase in _OUT_OF_MEMORY)
        for cause in _causes(error)
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def hub_refusal(name: str, error: BaseException) -> ModelError | None:
    """The error to raise if the Hub has the model but would not serve it now."""
    from huggingface_hub.errors import GatedRepoError

    for cause in _causes(error):
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, GatedRepoError):
            return ModelError(
                f"The model {name} is gated. Accept its terms at https://huggingface.co/{name}, "
                "then run `hf auth login` or set HF_TOKEN."
            )
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return ModelError(
                f"The Hugging Face Hub did not serve {name}: the rate limit was reached (429, too many "
                "requests). Wait and try again. `hf auth login` raises the limit."
            )
        if isinstance(status, int) and status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return ModelError(
                f"The Hugging Face Hub did not serve {name}: its server failed ({status}). Try again later."
            )
    return None


def loading_failure(name: str, part: str, error: BaseException) -> ModelError:
    """`part` is what was being loaded: config, tokenizer, weights or adapter."""
    causes, summary = list(_causes(error)), first_line(error)
    if refusal := hub_refusal(name, error):
        return refusal
    if is_out_of_memory(error):
        problem = (
            "does not fit: loading it ran out of memory. Set dtype to bfloat16, spread it with device_map, "
            "or choose a smaller model"
        )
    elif "trust_remote_code" in str(error):
        problem = "needs remote code. Read that code, and set trust_remote_code to true if you trust it"
    elif "Unrecognized" in summary or "does not recognize" in summary:
        return unsupported(name, summary.rstrip("."))
    elif isinstance(error, ImportError) or "pip install" in str(error):
        problem = f"needs a package that is not installed, or not in this version: {_one_line(error)}"
    elif any(getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) for cause in causes):
        problem = "could not be downloaded: the disk is full. Free some space, or move HF_HOME"
    elif any(map(_is_lost_connection, causes)):
        problem = f"could not be downloaded ({summary}). Check the connection and HF_HUB_OFFLINE"
    elif "size mismatch" in str(error) or "ignore_mismatched_sizes" in str(error):
        problem = (
            f"has {part} of other sizes than its config gives. If tokens were added in training, save the "
            "whole model with save_pretrained, after merging any adapter"
        )
    elif _raised_by_quantiser(error):
        problem = f"cannot run here as it is quantised: {_one_line(error)}. Choose another version of it"
    else:
        problem = f"has missing or unreadable {part} ({summary}). Download or save it again"
    return ModelError(f"{name} {problem}.")


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split()).rstrip(".")


def _raised_by_quantiser(error: BaseException) -> bool:
    return any(frame.f_code.co_name == "get_hf_quantizer" for frame, _ in walk_tb(error.__traceback__))


def _is_lost_connection(error: BaseException) -> bool:
    # By name, because the Hub's client has changed its HTTP library between releases.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & {"ConnectionError", "TimeoutError", "TransportError", "LocalEntryNotFoundError"})


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
